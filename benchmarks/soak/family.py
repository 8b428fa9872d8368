"""The processes below this one. Nothing else is ever looked at, or signalled."""

import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fumehood._base import proc
from fumehood.sandbox.supervisor.launcher import launcher
from fumehood.sandbox.worker.walls.libc import pidfd_open


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    listed = (proc.read(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(word) for text in listed for word in text.split()]


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]


def name_of(pid: int) -> str:
    return proc.read(f"/proc/{pid}/comm").strip()


def reap_adopted() -> None:
    """We stand in for process 1, so that no orphan can leave our sight."""
    for pid in set(children(os.getpid())) - {launcher.pid}:
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


@contextmanager
def _held(pid: int) -> Iterator[int]:
    pidfd = pidfd_open(pid)
    try:
        yield pidfd
    finally:
        os.close(pidfd)


def kill(pid: int) -> bool:
    """Kill a living descendant and wait for its end. False if it is none, or no longer."""
    try:
        with _held(pid) as pidfd:
            # Only now that it is held can the id not come to mean another process.
            if pid not in descendants(os.getpid()) or proc.state(pid) in "ZX":
                return False
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            select.select([pidfd], [], [])
    except ProcessLookupError:
        return False
    return True
