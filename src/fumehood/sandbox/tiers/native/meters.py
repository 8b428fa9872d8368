"""What a native guest's processes use together: exactly in a cgroup, and by sampling without."""

from __future__ import annotations

import os

from fumehood._base import proc
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.supervisor import meter

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
# Fields of /proc/PID/stat, counted from the one after the name.
_OWN_TIMES, _CHILDREN_TIMES, _START = slice(11, 13), slice(13, 15), 19
_QUOTA_PERIOD = 100_000  # Microseconds.


class CgroupMeter(meter.Meter):
    def __init__(self, cgroup: dict[str, str]) -> None:
        """In version 1, `cgroup` must have the controller cpuacct."""
        self._cpuacct, self._folder = cgroup.get("cpuacct"), cgroup["memory"]
        names = ("usage_in_bytes", "max_usage_in_bytes") if self._cpuacct else ("current", "peak")
        self._now, self._most = (f"{self._folder}/memory.{name}" for name in names)
        self._most_before = 0

    def _cpu_so_far(self) -> float:
        if self._cpuacct:
            return counter(f"{self._cpuacct}/cpuacct.usage") / 1e9
        return counter(f"{self._folder}/cpu.stat", "usage_usec") / 1e6

    def _reset_peak(self) -> None:
        if self._cpuacct:
            meter.write_if_possible(self._most, b"0")
        self._most_before = counter(self._most)

    def _peak(self) -> int:
        # Where the peak cannot be reset, it is this run's only if it has risen.
        most = counter(self._most)
        return max(counter(self._now), most if most > self._most_before else 0)


class SampledMeter(meter.Meter):
    """A process adds its time to its parent's as it is reaped, so even a short one counts.

    A parent that ignores SIGCHLD reaps nothing. Its children count for as long as we saw them.
    """

    def __init__(self, proc_folder: str) -> None:
        self._proc = proc_folder
        self._own: dict[tuple[str, str], int] = {}  # The ticks of each living process.
        self._total = 0  # Those, and the ticks of all that they have reaped.
        # Two counts of this run's ticks, neither of which can be too high.
        self._by_total = self._by_sight = 0

    def _folders(self) -> list[str]:
        try:
            return [f"{self._proc}/{name}" for name in os.listdir(self._proc) if name.isdigit()]
        except OSError:
            return []

    def _cpu_so_far(self) -> float:
        own: dict[tuple[str, str], int] = {}
        total = 0
        # Parents come first, so a child that is reaped meanwhile is missed and not counted twice.
        for folder in self._folders():
            if fields := proc.stat(folder):
                own[folder, fields[_START]] = ticks = sum(map(int, fields[_OWN_TIMES]))
                total += ticks + sum(map(int, fields[_CHILDREN_TIMES]))
        self._by_sight += sum(ticks - self._own.get(key, 0) for key, ticks in own.items())
        self._by_total += total - self._total
        self._own, self._total = own, total
        return max(self._by_total, self._by_sight) / _TICKS_A_SECOND

    def begin(self) -> None:
        super().begin()
        self._cpu_before = self._by_total = self._by_sight = 0

    def _reset_peak(self) -> None:
        for folder in self._folders():
            meter.reset_peak(folder)

    def _peak(self) -> int:
        """The greater of one process's own peak, and what all of them hold now."""
        statuses = [proc.numbers(f"{folder}/status") for folder in self._folders()]
        together = sum(each.get(key, 0) for each in statuses for key in ("RssAnon", "RssShmem"))
        return 1024 * max([together, *(each.get("VmHWM", 0) for each in statuses)])


def meter_for(cgroup: dict[str, str], proc_folder: str) -> meter.Meter:
    is_version_2 = cgroup and os.path.exists(f"{cgroup['memory']}/cgroup.controllers")
    return CgroupMeter(cgroup) if is_version_2 or "cpuacct" in cgroup else SampledMeter(proc_folder)


def limit_share(folder: str, cpus: float) -> None:
    """Let the cgroup in `folder` keep that many processors busy, and no more."""
    quota = round(cpus * _QUOTA_PERIOD)
    if os.path.exists(f"{folder}/cpu.max"):
        settings = {"cpu.max": f"{quota} {_QUOTA_PERIOD}"}
    else:
        settings = {"cpu.cfs_period_us": f"{_QUOTA_PERIOD}", "cpu.cfs_quota_us": f"{quota}"}
    for name, text in settings.items():
        with open(f"{folder}/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def counter(path: str, key: str = "") -> int:
    """The number in a cgroup's file, or on its line that starts with `key`.

    A cgroup that has been removed counts 0. Any other text without the number is refused, since
    a 0 in its place would say that no limit was met.
    """
    if not (text := proc.read(path)):
        return 0
    lines = (line.rpartition(" ") for line in text.split("\n"))
    digits = next((number for name, _, number in lines if name == key), "")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 20):
        raise SandboxError(f"cannot read {key or 'a number'} in the kernel's file {path}")
    return int(digits)
