"""Watches a reused worker's own growth, which is over by the time that a round ends."""

import os
from contextlib import suppress

from benchmarks.soak import honest
from benchmarks.soak.stage import Stage
from fumehood import Pool
from fumehood._base import proc
from fumehood.sandbox.api.sandbox import session_of
from fumehood.sandbox.supervisor.reuse import MOST_SANDBOXES

# wasmtime starts a thread for file calls whenever none is idle just then, so a busy machine has a
# few more, each with its stack. A JavaScript worker gains 4 KiB in each early sandbox.
ALLOWED_GROWTH = {"descriptors": 8, "threads": 24, "mappings": 100, "KiB": 4096}
_LOOK_EVERY = 10  # Sandboxes of one worker. The first ten warm it up.


def long_served(stage: Stage, runs: int, language: str = "python") -> None:
    """The two workers of a small pool share the runs. Each is measured before a guest has run."""
    kind, first, grown = f"pool with reuse, {language}", dict[int, dict[str, int]](), {}
    with Pool(stage.policy, size=1, language=language, reuse=MOST_SANDBOXES) as pool:
        for _ in range(runs):
            with pool.sandbox() as box:
                worker, token = session_of(box).worker, stage.judge.token()
                if worker.served == _LOOK_EVERY:
                    first[worker.pid] = figures_of(worker.pid)
                elif worker.served and worker.served % _LOOK_EVERY == 0:
                    for name, now in figures_of(worker.pid).items():
                        if now > (was := first[worker.pid][name]) + ALLOWED_GROWTH[name]:
                            grown[name] = f"from {was} to {now} in {worker.served} sandboxes"
                result = box.run(honest.with_files(language), inputs={"token": token})
            stage.judge.echoed(kind, result, token, None)
    for name, how in grown.items():
        stage.judge.fault("leaked", f"reused worker {name}: {how}")


def figures_of(pid: int) -> dict[str, int]:
    status = proc.numbers(f"/proc/{pid}/status")
    figures = {"KiB": status["RssAnon"] + status["VmSwap"], "threads": status["Threads"]}
    with suppress(PermissionError):  # Some hosts keep these two from an ordinary user.
        figures["descriptors"] = len(os.listdir(f"/proc/{pid}/fd"))
        figures["mappings"] = proc.read(f"/proc/{pid}/maps").count("\n")
    return figures
