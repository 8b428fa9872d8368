"""The sandbox's processes as the executor sees them: whose each is, and how to stop them.

A process can leave its parent, its group and its session, so none of those says which job it
belongs to. Hard resource limits do: they are inherited, and can only be lowered. We use two that
Linux no longer enforces, and move one up and the other down by the job's number. Lowering either
gives a pair that is no job's. The processes of a run have the number 0.
"""

from __future__ import annotations

import os
import resource
import time

from fumehood._base import proc
from fumehood._base.startup import TYPE_CHECKING, signal

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

EVERYONE = -1  # To `kill`, every process of the sandbox but this one.
RUN, _NOBODY = 0, -1
STOPPED_OR_DEAD, _DEAD = "TZX", "ZX"
MOMENT = 0.0005  # A signal takes effect about this long after it is sent.
_RLIMIT_LOCKS = 10
_ROUNDS_BEFORE_FREEZING = 2
_MOST_MOMENTS = 100
# Fields of /proc/PID/stat, counted from the one after the name.
_GROUP, _FOREGROUND, _STARTED = 2, 5, 19


def _top(limit: int) -> int:
    hard = resource.getrlimit(limit)[1]
    return 1 << 62 if hard == resource.RLIM_INFINITY else hard


_LOW, _HIGH = _top(_RLIMIT_LOCKS) // 2, _top(resource.RLIMIT_RSS)


def mark(pid: int, job: int) -> None:
    try:
        resource.prlimit(pid, _RLIMIT_LOCKS, (_LOW + job,) * 2)
        if job:
            resource.prlimit(pid, resource.RLIMIT_RSS, (_HIGH - job,) * 2)
    except (ProcessLookupError, PermissionError):
        pass  # It has ended, or has lowered them further.


def owner(pid: int) -> int:
    try:
        job = resource.prlimit(pid, _RLIMIT_LOCKS)[1] - _LOW
        intact = resource.prlimit(pid, resource.RLIMIT_RSS)[1] == _HIGH - job
    except ProcessLookupError:
        return _NOBODY
    return RUN if job <= 0 else job if intact else _NOBODY


def guests() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def living(pids: list[int]) -> set[int]:
    return {pid for pid in pids if proc.state(pid) not in _DEAD}


def signal_to(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        pass


def stop(pid: int, moments: int = _MOST_MOMENTS) -> int:
    """Waits only briefly, since another may keep on waking it. Returns the moments left."""
    signal_to(pid, signal.SIGSTOP)
    while moments and proc.state(pid) not in STOPPED_OR_DEAD:
        time.sleep(MOMENT)
        moments -= 1
    return moments


def kill_all_but(owners: Collection[int], spared: int, reap: Callable[[], None]) -> set[int]:
    """Returns, once they are dead, the processes that are neither those owners' nor `spared`.

    One that forks and exits over and over cannot hide from the listing: its dead ancestors stay
    there until we reap them. It can outrun the signal, and then all are frozen for a moment.
    """
    killed: set[int] = set()
    before: list[int] = []
    pause, rounds = None, 0
    while strays := [pid for pid in guests() if pid != spared and owner(pid) not in owners]:
        alive = living(strays)
        if not alive and strays == before:
            break  # They are for another parent to reap.
        rounds += not {*strays} <= {*before}
        if rounds > _ROUNDS_BEFORE_FREEZING:
            pause = pause or Pause(gently=True)
            pause.hold()
        for pid in strays:
            signal_to(pid, signal.SIGKILL)
        killed, before = killed | alive, strays
        time.sleep(MOMENT)
        reap()
    if pause:
        pause.end()
    return killed


class Pause:
    """Of every process. Done `gently`, it goes unseen by a shell on a terminal.

    Such a shell takes a stopped child for Ctrl-Z, so it stops first and goes on last. It must have
    stopped before its child gets the signal: on its way there it looks at its children once more.
    And what the guest has stopped itself stays so.
    """

    def __init__(self, *, gently: bool) -> None:
        self._shells: list[int] = []
        moments = _MOST_MOMENTS  # For all together, so that many shells cannot delay a pause.
        for pid in _possible_shells() if gently else ():
            if not _was_told_to_stop(pid):
                self._shells.append(pid)
                moments = stop(pid, moments)
        others = {*guests()} - {*self._shells} if gently else ()
        self._stopped_before = {*filter(_was_told_to_stop, others)}

    def hold(self) -> None:
        signal_to(EVERYONE, signal.SIGSTOP)

    def end(self) -> None:
        if not (self._shells or self._stopped_before):
            return signal_to(EVERYONE, signal.SIGCONT)
        others = {*guests()} - self._stopped_before - {*self._shells}
        for pid in (*others, *reversed(self._shells)):
            signal_to(pid, signal.SIGCONT)
        return None


def _possible_shells() -> list[int]:
    """Those that lead a process group on a terminal. Each comes before its children."""
    found = []
    for pid in guests():
        fields = proc.stat(f"/proc/{pid}")
        if fields and fields[_FOREGROUND] != "-1" and fields[_GROUP] == str(pid):
            found.append((int(fields[_STARTED]), pid))
    return [pid for _, pid in sorted(found)]


def _was_told_to_stop(pid: int) -> bool:
    """The signal counts while it is still pending too, since our SIGCONT would discard it."""
    pending = proc.read(f"/proc/{pid}/status").rpartition("\nShdPnd:")[2].split()[:1] or ["0"]
    return bool(int(pending[0], 16) >> signal.SIGSTOP - 1 & 1) or proc.state(pid) == "T"
