"""Episodes of ordinary work. Each takes the stage and about how many runs to make."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.soak.judge import Casualty
from benchmarks.soak.stage import LONG, Stage
from fumehood import Pool, Sandbox, run
from fumehood.sandbox.api.sandbox import session_of

# Gives the token of the session's last run, and keeps this one's.
_STEP = {
    "python": "print(token); last, kept = globals().get('kept'), token; last",
    "javascript": "console.log(token); var last = globalThis.kept ?? null; "
    "globalThis.kept = token; last",
}
_CALL = "print(call_tool('echo', text=token)); last, kept = globals().get('kept'), token; last"
# Looks for what an earlier sandbox has left, and then leaves the same.
_FILES = {
    "python": "import os; print(*os.listdir('/tmp'), end=''); open(token, 'w').write(token)\n",
    "javascript": "var fs = require('fs'); process.stdout.write(fs.readdirSync('/tmp').join()); "
    "fs.writeFileSync(token, token);\n",
}
_THREADS = 3
_TURNS_TO_COME_BACK = 10 * _THREADS  # A pool keeps up to twice its size, and takes them in turn.
_CHUNKS = 200  # Of 1 KB or so: more than a pipe holds.


def with_files(language: str) -> str:
    return _FILES[language] + _STEP[language]


def session(stage: Stage, runs: int, language: str = "python", tier: str = "wasm") -> None:
    kind, last = f"session, {tier} {language}", None
    with Sandbox(stage.policy, tools=stage.tools, language=language, tier=tier) as box:
        for number in range(runs):
            token = stage.judge.token()
            code = _CALL if language == "python" and number % 16 == 1 else _STEP[language]
            stage.judge.echoed(
                kind, box.run(code, inputs={"token": token}), token, last, last or ""
            )
            last = token


def commands(stage: Stage, runs: int) -> None:
    with Sandbox(stage.policy, tier="native") as box:
        for _ in range(runs):
            token = stage.judge.token()
            result = box.exec(["cat"], stdin=f"{token}\n")
            stage.judge.echoed("command, native", result, token, None)


def one_off(stage: Stage, runs: int) -> None:
    for _ in range(runs):
        token, language = stage.judge.token(), stage.dice.choice(list(_STEP))
        code = with_files(language)
        result = run(code, stage.policy, inputs={"token": token}, language=language)
        stage.judge.echoed("one-off sandbox", result, token, None)


def pooled(stage: Stage, runs: int, language: str = "python", reuse: int = 1) -> None:
    """From several threads at once, so that neighbours have a chance to cross."""
    kind = f"pool{' with reuse' * (reuse > 1)}, {language}"

    def one(number: int) -> None:
        token = stage.judge.token()
        code = _FILES[language] * (number % 16 < 2) + _STEP[language]
        stage.judge.echoed(kind, pool.run(code, inputs={"token": token}), token, None)

    def share(first: int) -> None:
        for number in range(first, runs, _THREADS):
            one(number)

    with (
        Pool(stage.policy, size=_THREADS, language=language, reuse=reuse) as pool,
        ThreadPoolExecutor(_THREADS) as threads,
    ):
        list(threads.map(share, range(_THREADS)))
        if reuse > 1 and not any(_has_served(pool) for _ in range(_TURNS_TO_COME_BACK)):
            stage.judge.fault("lost", f"{kind}: no worker serves a second sandbox")


def _has_served(pool: Pool) -> bool:
    """A worker that cannot be made fresh is replaced, so the results alone would not tell."""
    with pool.sandbox() as box:
        return session_of(box).worker.served > 0


def forks(stage: Stage, runs: int, language: str = "python") -> None:
    """Neither a fork nor a restored session may see what happened after its snapshot."""
    kind = f"fork or restore, {language}"

    def step(box: Sandbox, last: str | None) -> str:
        token = stage.judge.token()
        result = box.run(_STEP[language], inputs={"token": token})
        stage.judge.echoed(kind, result, token, last, last or "")
        stage.judge.expect(kind, box.get_file("last") if last else None, last and last.encode())
        box.put_file("last", token)
        return token

    with Sandbox(stage.policy, language=language) as box:
        last = first = step(box, None)
        point = box.snapshot()
        for _ in range(0, runs, 4):
            with box.fork() as twin:
                twins = step(twin, last)
                last = step(box, last)
                step(twin, twins)
            if stage.dice.random() < 0.5:
                box.restore(point)
                last = first
            last = step(box, last)


def jobs(stage: Stage, runs: int) -> None:
    """Three at once: one that talks, one that nobody reads, and one that is left running."""
    judge = stage.judge
    with Sandbox(stage.policy, tier="native") as box:
        for _ in range(0, runs, 3):
            said, unread, left = judge.token(), judge.token(), judge.token()
            talker = box.start(["cat"])
            loud = box.start(["sh", "-c", f"yes {unread} | head -n 20000"])
            idle = box.start(["sh", "-c", f"echo {left}; setsid sleep {LONG} & sleep {LONG}"])
            talker.write(f"{said}\n")
            talker.close_input()
            judge.echoed("job", talker.wait(), said, None)
            judge.ended("job", result := loud.wait(), unread)
            judge.expect("job", result.stdout, f"{unread}\n" * 20000)
            if not (heard := idle.read(timeout=None).decode()):
                raise Casualty("job: it ended before it had spoken")
            judge.runs["job"] += 1
            judge.see("job", heard, left)
            judge.expect("job", heard, f"{left}\n")
            if stage.dice.random() < 0.5:
                idle.kill()


def paused_readers(stage: Stage, runs: int, tier: str = "wasm") -> None:
    """The reader takes nothing until the guest has printed everything."""
    kind, chunks, token = f"paused reader, {tier}", [], ""
    code = f"for n in range({_CHUNKS}): print(n, token * 80, flush=True)\nopen(token, 'w').close()"

    def read(stream: str, chunk: bytes) -> None:
        while not chunks and f"/tmp/{token}" not in box.list_files() and box.alive:
            time.sleep(0.01)
        chunks.append(chunk)

    with Sandbox(stage.policy, tier=tier) as box:
        for _ in range(runs):
            token = stage.judge.token()
            stage.judge.ended(kind, box.run(code, inputs={"token": token}, on_output=read), token)
            wanted = "".join(f"{n} {token * 80}\n" for n in range(_CHUNKS))
            stage.judge.expect(kind, b"".join(chunks).decode(), wanted)
            chunks.clear()


def abandoned(stage: Stage, runs: int) -> None:
    """Sandboxes that nobody closes, with someone listening to their events."""
    for _ in range(runs):
        token = stage.judge.token()
        result = Sandbox(stage.policy, on_event=len).run(_STEP["python"], inputs={"token": token})
        stage.judge.echoed("sandbox never closed", result, token, None)
