"""Episodes in which one process is killed at a random moment of ordinary work."""

import json
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.soak import family, honest
from benchmarks.soak.judge import Casualty
from benchmarks.soak.leftovers import cgroup_prefixes, watched_cgroups
from benchmarks.soak.stage import Stage
from fumehood import SandboxError
from fumehood.sandbox.supervisor.launcher import launcher

Work = tuple[Callable[[Stage], None], ...]

_WASM: Work = (
    partial(honest.session, runs=40),
    partial(honest.session, runs=20, language="javascript"),
    partial(honest.pooled, runs=30, reuse=10),
    partial(honest.forks, runs=4),
    partial(honest.paused_readers, runs=1),
)
_NATIVE: Work = (
    partial(honest.session, runs=40, tier="native"),
    partial(honest.commands, runs=15),
    partial(honest.jobs, runs=6),
)
_LATEST = 0.06  # Seconds, from when there is a victim.


def _workers(name: str) -> list[int]:
    return [pid for pid in family.children(launcher.pid) if family.name_of(pid) == name]


# By victim: how to find those that there are now, and the work that has some.
VICTIMS: dict[str, tuple[Callable[[], list[int]], Work]] = {
    "worker": (lambda: _workers("fumehood-worker"), _WASM),
    "bubblewrap": (lambda: _workers("bwrap"), _NATIVE),
    "executor": (
        lambda: [pid for each in _workers("bwrap") for pid in family.children(each)],
        _NATIVE,
    ),
    "fork parent": (lambda: [launcher.pid] * bool(family.children(launcher.pid)), _WASM + _NATIVE),
}


class _Killer(threading.Thread):
    def __init__(self, find: Callable[[], list[int]], seed: float) -> None:
        super().__init__(daemon=True)
        self._find, self._dice = find, random.Random(seed)
        self.struck = math.inf  # From just before the signal.

    def run(self) -> None:
        while True:
            while not self._find():
                time.sleep(0.005)
            time.sleep(self._dice.uniform(0, _LATEST))
            if found := self._find():
                self.struck = time.monotonic()
                if family.kill(self._dice.choice(found)):
                    return
                self.struck = math.inf


def killing(stage: Stage, runs: int, victim: str) -> None:
    """Work may fail only if the kill came while it ran. It may never give a wrong result."""
    find, work = VICTIMS[victim]
    (killer := _Killer(find, stage.dice.random())).start()
    while killer.is_alive():
        try:
            stage.dice.choice(work)(stage)
        except (Casualty, SandboxError) as error:
            if killer.struck > time.monotonic():
                stage.judge.fault("lost", f"before the kill of a {victim}: {error}")
            else:
                killer.join(1)
    stage.judge.kills[victim] += 1
    work[0](stage)  # All is well again.


def killing_a_caller(stage: Stage, runs: int) -> None:
    """Another process does the work, and is killed. The round's end shows what it has left."""
    with tempfile.TemporaryDirectory(dir=stage.folder) as folder:
        argv = [sys.executable, "-m", __name__, folder, str(stage.dice.randrange(10**6))]
        root = Path(__file__).parents[2]
        with subprocess.Popen(argv, cwd=root, stdout=subprocess.PIPE, text=True) as caller:
            assert caller.stdout
            watched_cgroups.update(json.loads(caller.stdout.readline()))
            time.sleep(stage.dice.uniform(0, 5 * _LATEST))
            if stage.dice.random() < 0.3:  # As if in a debugger, while its guests go on.
                caller.send_signal(signal.SIGSTOP)
                time.sleep(stage.dice.uniform(0, _LATEST))
            caller.kill()
            for line in caller.stdout:
                name, _, detail = line.partition(": ")
                stage.judge.fault(name.lower(), f"in a caller: {detail}")
    stage.judge.expect("a caller's end", caller.returncode, -signal.SIGKILL)
    stage.judge.kills["caller"] += 1


def _work_until_killed(folder: str, seed: str) -> None:
    """Its runs are judged, and not counted."""
    stage, parent = Stage(Path(folder), int(seed)), os.getppid()
    print(json.dumps(cgroup_prefixes()), flush=True)
    while os.getppid() == parent:
        stage.dice.choice(_WASM + _NATIVE)(stage)


if __name__ == "__main__":
    _work_until_killed(*sys.argv[1:])
