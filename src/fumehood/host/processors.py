"""How much processor time some processes take, and how much is left over, by the host's count."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from fumehood._base.proc import parse_stat
from fumehood.host import cgroups, procfs

_TICK = 1 / os.sysconf("SC_CLK_TCK") if hasattr(os, "sysconf") else 0.01


@dataclass(frozen=True)
class Reading:
    """Counters, in seconds. Two readings make a rate."""

    at: float
    used: dict[int, float]
    """By process id, with all its threads."""
    idle: float
    """Summed over the processors that we may use."""
    throttled: int
    """How often a quota on our own cgroups has held them back."""

    def used_since(self, earlier: "Reading") -> float:
        """In processors. A process that is missing from either reading counts for nothing."""
        both = self.used.keys() & earlier.used.keys()
        return sum(self.used[pid] - earlier.used[pid] for pid in both) / (self.at - earlier.at)

    def spare_since(self, earlier: "Reading") -> float:
        """The processors that were free to take. Idle ones are not, under a quota that binds us."""
        if self.throttled != earlier.throttled:
            return 0
        return (self.idle - earlier.idle) / (self.at - earlier.at)


def read(pids: Iterable[int]) -> Reading:
    used = {}
    for pid in pids:
        if fields := parse_stat(procfs.read(f"/proc/{pid}/stat") or ""):
            used[pid] = (int(fields[11]) + int(fields[12])) * _TICK
    at = time.monotonic()
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = (line.split() for line in (procfs.read("/proc/stat") or "").splitlines())
    idle = sum(int(row[4]) + int(row[5]) for row in rows if row and row[0] in ours) * _TICK
    return Reading(at, used, idle, cgroups.times_throttled())
