"""Contests inside a process that is already running."""

import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.timing import Contest, Target, Turn, output_of, process, timed
from fumehood import Pool, Sandbox, client, run
from fumehood.backends.ours.daemon import Daemon

ECHO = "print(1)"
BARE = [sys.executable, "-c", ECHO]
ABSENT = "not installed"
# It prints the milliseconds that it took, by its own clock, so no start-up is counted.
WORK = """
import time
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def work():
    total, words = fib(27), {}
    for i in range(400_000):
        total += i * i % 7
        key = str(i * 7919 % 10007)
        words[key] = words.get(key, 0) + 1
    return total + len(sorted(f"{k}:{v / 3:.2f}" for k, v in words.items()))
start = time.perf_counter()
assert work() == 1006426
print((time.perf_counter() - start) * 1000)
"""


def contests(stack: ExitStack, *, seconds: float) -> Iterator[Contest]:
    eryx = importlib.util.find_spec("eryx") and importlib.import_module("eryx")
    peer = eryx and eryx.Sandbox()  # Each `execute` has a fresh state.
    pool = stack.enter_context(Pool(size=4))
    reusing = stack.enter_context(Pool(size=4, reuse=1000))

    def in_eryx(code: str) -> str:
        printed = peer.execute(code).stdout
        return (printed.decode() if isinstance(printed, bytes) else printed).strip()

    yield Contest(
        "a fresh sandbox in a live process, from request to result",
        "ms",
        {
            "fumehood, reuse": timed(lambda: reusing.run(ECHO).stdout, "1\n"),
            "fumehood, warm pool": timed(lambda: pool.run(ECHO).stdout, "1\n"),
            "fumehood, no pool": timed(lambda: run(ECHO).stdout, "1\n"),
            "pyeryx": timed(lambda: in_eryx(ECHO), "1") if eryx else ABSENT,
            "pydantic-monty": _monty(stack),
        },
        rounds=200,
        targets=[Target("fumehood, reuse", "pyeryx", 1)],
    )
    yield Contest(
        f"fresh sandboxes a second, from {_processors()} threads",
        "a second",
        {
            "fumehood, reuse": _rate(lambda: reusing.run(ECHO).stdout, seconds),
            "fumehood": _rate(lambda: pool.run(ECHO).stdout, seconds),
            "bare Python": _rate(lambda: output_of(*BARE), seconds),
        },
        rounds=5,
        targets=[
            Target("fumehood, reuse", "bare Python", 5, at_least=True),
            Target("fumehood", "bare Python", 2, at_least=True),
        ],
        pause=0.5,
    )
    yield Contest(
        "through the daemon, on a kept connection",
        "ms",
        {"fumehood": _daemon(stack), "bare Python": process([*BARE])},
        rounds=200,
        targets=[Target("fumehood", "bare Python", 0.25)],
    )
    yield Contest(
        "CPU-bound Python",
        "ms",
        {
            "fumehood": lambda: float(pool.run(WORK).stdout),
            "pyeryx": (lambda: float(in_eryx(WORK))) if eryx else ABSENT,
            "bare Python": lambda: float(output_of(sys.executable, "-c", WORK)),
        },
        rounds=15,
        targets=[Target("fumehood", "bare Python", 3.5), Target("fumehood", "pyeryx", 1)],
    )
    yield Contest(
        "private memory of an idle sandbox that has run a program",
        "MB",
        {"fumehood": _idle_memory},
        rounds=5,
        targets=[Target("fumehood", None, 4)],
    )


def _processors() -> int:
    return len(os.sched_getaffinity(0))


def _monty(stack: ExitStack) -> Turn | str:
    if not importlib.util.find_spec("pydantic_monty"):
        return ABSENT
    pool = stack.enter_context(importlib.import_module("pydantic_monty").Monty())

    def work() -> object:
        with pool.checkout() as session:
            return session.feed_run("1")

    return timed(work, 1)


def _daemon(stack: ExitStack) -> Turn | str:
    if not importlib.util.find_spec("fastapi"):
        return ABSENT
    daemon = stack.enter_context(Daemon(["serve", "--port", "0"]))
    return timed(lambda: client.run(ECHO, url=daemon.url, token=daemon.token).stdout, "1\n")


def _rate(work: Callable[[], str], seconds: float) -> Turn:
    once = timed(work, "1\n")

    def count(deadline: float) -> int:
        done = 0
        while time.perf_counter() < deadline:
            once()
            done += 1
        return done

    def turn() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(_processors()) as threads:
            done = sum(threads.map(count, [start + seconds] * _processors()))
        return done / (time.perf_counter() - start)

    return turn


def _idle_memory() -> float:
    """With several alive, since a page counts as private while only one process maps it."""
    with ExitStack() as stack:
        boxes = [stack.enter_context(Sandbox()) for _ in range(8)]
        for box in boxes:
            timed(lambda box=box: box.run(ECHO).stdout, "1\n")()
        lines = Path(f"/proc/{boxes[-1]._session.worker.pid}/smaps_rollup").read_text().splitlines()
        return (
            sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) * 1024 / 1e6
        )
