"""Holds a daemon of our own under load on loopback, and then fills it with idle sessions.

A tenth of the clients are hostile. Exits 1 if an answer is wrong or crossed, health stops
answering, the daemon's memory, descriptors or processes grow, or the sessions do not fit.
"""

import argparse
import http.client
import itertools
import math
import secrets
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from fumehood import FumehoodError, client
from fumehood._base import proc
from fumehood.backends.ours.daemon import Daemon
from fumehood.client import _connection

MB = 10**6
# 3 GB for 500.
BYTES_PER_SESSION = 6 * MB
# The allocator keeps a little for each thread of the daemon.
MEMORY_SLACK = 24 * MB
HEALTH_SECONDS = 5
SETTLE_SECONDS = 120
# Its pidfd and its /tmp.
HANDLES_PER_WORKER = 2
# By the status that must end it: the program, and its limits.
ATTACKS = {
    "timeout": ("while True: pass", {"timeout": 1}),
    "memory": ("hoard = []\nwhile True: hoard.append(bytearray(1 << 20))", {}),
    "output": ("while True: print('x' * 65536)", {}),
}
HONEST = """\
import os
assert "left" not in globals() and not os.listdir("/tmp")
left = open("/tmp/left", "w").write(nonce)
print(nonce)
nonce[::-1]
"""


class Usage(NamedTuple):
    memory: int
    descriptors: int
    processes: int


@dataclass
class Tally:
    latencies: list[float] = field(default_factory=list)
    attacks: list[str] = field(default_factory=list)
    health: list[float] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    unhealthy: list[str] = field(default_factory=list)


def usage(daemon: Daemon) -> Usage:
    """Of the daemon and its fork parent.

    A warm worker's handles wait in its socket until the daemon first looks at it, which may be
    before or after this. So they are left out, once for each living worker that has been looked at.
    """
    process = psutil.Process(daemon.process.pid)
    own, family = [process, *process.children()], process.children(recursive=True)
    greeted = held_by_pidfd(process) & {each.pid for each in family}
    descriptors = sum(each.num_fds() for each in own) - HANDLES_PER_WORKER * len(greeted)
    return Usage(sum(each.memory_info().rss for each in own), descriptors, 1 + len(family))


def held_by_pidfd(process: psutil.Process) -> set[int]:
    files = Path(f"/proc/{process.pid}/fdinfo").iterdir()
    return {proc.numbers(str(each)).get("Pid", 0) for each in files}


def is_busy(daemon: Daemon) -> bool:
    """Whether any thread of it or its workers has work left, however long that waits for a turn."""
    process = psutil.Process(daemon.process.pid)
    try:
        family = [process, *process.children(recursive=True)]
        threads = [psutil.Process(thread.id) for each in family for thread in each.threads()]
        return any(each.status() != psutil.STATUS_SLEEPING for each in threads)
    except psutil.NoSuchProcess:
        return True


def at_rest(daemon: Daemon) -> Usage:
    """Once we have hung up, all of it sleeps, and the counts have stood still for a second."""
    kept = _connection._kept[daemon.url]
    while kept:
        kept.pop()[0].close()
    seen, deadline = [usage(daemon)], time.monotonic() + SETTLE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.25)
        busy = is_busy(daemon)
        seen.append(usage(daemon))
        if not busy and len(seen) >= 5 and len({each[1:] for each in seen[-5:]}) == 1:
            return seen[-1]
    raise SystemExit(f"FAILED the daemon is not at rest after {SETTLE_SECONDS} s: {seen[-5:]}")


def honest(where: dict[str, Any], tally: Tally, turn: int) -> None:
    """Mostly single runs; now and then a stream, or a session with a tool of its own."""
    nonce, start = secrets.token_hex(16), time.perf_counter()
    if turn % 10 == 0:
        with client.Sandbox(tools={"mine": lambda: nonce}, **where) as box:
            box.run("nonce = call_tool('mine')")
            result = box.run(HONEST)
    elif turn % 10 == 1:
        heard: list[bytes] = []
        listen = {"on_output": lambda _, data: heard.append(data)}
        result = client.run(HONEST, inputs={"nonce": nonce}, **listen, **where)
        if b"".join(heard) != result.stdout_bytes:
            tally.wrong.append(f"the stream for {nonce} was {heard!r:.200}")
    else:
        result = client.run(HONEST, inputs={"nonce": nonce}, **where)
        tally.latencies.append(time.perf_counter() - start)
    if (result.stdout, result.stderr, result.value) != (f"{nonce}\n", "", nonce[::-1]):
        tally.wrong.append(f"for {nonce}: {result!r:.400}")


def hostile(where: dict[str, Any], tally: Tally, turn: int) -> None:
    status = list(ATTACKS)[turn % len(ATTACKS)]
    result = client.run(*ATTACKS[status], **where)
    tally.attacks.append(status)
    if result.status != status or result.stdout.strip("x\n"):
        tally.wrong.append(f"expected {status}, got {result.status}: {result.reason}")


def check_health(where: dict[str, Any], tally: Tally, turn: int) -> None:
    address = where["url"].removeprefix("http://")
    connection = http.client.HTTPConnection(address, timeout=HEALTH_SECONDS)
    start = time.perf_counter()
    try:
        connection.request("GET", "/health")
        if (status := connection.getresponse().status) != 200:
            tally.unhealthy.append(f"status {status}")
    except (OSError, http.client.HTTPException) as error:
        tally.unhealthy.append(repr(error))
    connection.close()
    tally.health.append(time.perf_counter() - start)
    time.sleep(0.1)


def load(daemon: Daemon, clients: int, seconds: float) -> Tally:
    where, tally = {"url": daemon.url, "token": daemon.token}, Tally()
    over = threading.Event()

    def keep_on(number: int, act: Callable[[dict[str, Any], Tally, int], None]) -> None:
        for turn in itertools.count(number):
            try:
                act(where, tally, turn)
            except FumehoodError as error:
                tally.wrong.append(str(error))
            if over.is_set() and turn >= number + len(ATTACKS) - 1:
                return

    enemies = math.ceil(clients / 10)
    roles = [*[hostile] * enemies, *[honest] * (clients - enemies), check_health]
    with ThreadPoolExecutor(len(roles)) as threads:
        ends = threads.map(keep_on, range(len(roles)), roles)
        try:
            time.sleep(seconds)
        finally:
            over.set()
        list(ends)
    return tally


def idle_sessions(daemon: Daemon, count: int) -> tuple[int, bool]:
    """The memory of the daemon with all its workers, and whether each session kept its state."""
    with ExitStack() as sessions:
        boxes = []
        for number in range(count):
            boxes.append(sessions.enter_context(client.Sandbox(url=daemon.url, token=daemon.token)))
            boxes[-1].run("mine = number", inputs={"number": number})
        process = psutil.Process(daemon.process.pid)
        memory = sum(map(share_of_memory, [process, *process.children(recursive=True)]))
        return memory, [box.run("mine").value for box in boxes] == list(range(count))


def share_of_memory(process: psutil.Process) -> int:
    """Its proportional share of pages, and its page tables, which that figure leaves out."""
    with suppress(psutil.NoSuchProcess), open(f"/proc/{process.pid}/status") as status:
        tables = sum(int(line.split()[1]) << 10 for line in status if line.startswith("VmPTE"))
        return int(process.memory_full_info().pss) + tables
    return 0


def measure(clients: int, seconds: float, sessions: int) -> list[tuple[bool, str]]:
    # On a busy machine, the usual deadline could end a run before the limit that it aims at.
    flags = ["--timeout", "120", "--max-sessions", str(sessions + clients)]
    with Daemon(["serve", "--port", "0", *flags]) as daemon:
        # Threads and caches come with the first load. A leak would come with every load.
        first = load(daemon, clients, seconds / 5)
        before = at_rest(daemon)
        tally = load(daemon, clients, seconds)
        after = at_rest(daemon)
        memory, kept = idle_sessions(daemon, sessions)
        emptied, errors = at_rest(daemon), daemon.errors()
    wrong, unhealthy = first.wrong + tally.wrong, first.unhealthy + tally.unhealthy
    attacks = Counter(tally.attacks)
    budget = max(sessions, 50) * BYTES_PER_SESSION  # A few cannot bear the daemon's own share.
    return [
        (
            not wrong and bool(tally.latencies) and len(attacks) == len(ATTACKS),
            f"answers: {len(wrong)} wrong {wrong[:3] or ''}; {len(tally.latencies)} plain runs, "
            f"median {statistics.median(tally.latencies or [0]) * 1000:.0f} ms; "
            f"attacks stopped: {dict(attacks)}",
        ),
        (
            not unhealthy,
            f"health: {len(unhealthy)} of {len(tally.health)} checks failed {unhealthy[:3] or ''}; "
            f"slowest {max(tally.health) * 1000:.0f} ms",
        ),
        (
            after.memory <= before.memory + MEMORY_SLACK,
            f"memory: {before.memory / MB:.0f} MB before, {after.memory / MB:.0f} MB after",
        ),
        *(
            (
                max(later) <= earlier,
                f"{name}: {earlier} before, {later[0]} after, {later[1]} after the sessions",
            )
            for name, earlier, *later in list(
                zip(Usage._fields, before, after, emptied, strict=True)
            )[1:]
        ),
        (memory <= budget, f"{sessions} idle sessions: {memory / MB:.0f} of {budget // MB} MB"),
        (kept, "each session kept its own state"),
        (not errors, f"the daemon's log: {errors[:1000] or 'empty'}"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--sessions", type=int, default=500)
    flags = parser.parse_args()
    if not (2 <= flags.clients <= 256 and 0 < flags.seconds <= 3600 and 0 < flags.sessions <= 5000):
        parser.error("the limits are 2 to 256 clients, 3600 seconds and 5000 sessions")
    print(f"{flags.clients} clients for {flags.seconds:g} s", flush=True)
    findings = measure(flags.clients, flags.seconds, flags.sessions)
    for held, words in findings:
        print("ok    " if held else "FAILED", words.replace(" ;", ";"))
    return 0 if all(held for held, _ in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
