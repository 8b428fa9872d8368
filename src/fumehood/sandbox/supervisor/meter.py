"""What a run has used of the processor and of memory, as the kernel counts it."""

from __future__ import annotations

import os
import time

_RESET_PEAK = b"5"  # To /proc/PID/clear_refs.
_LONGEST_STATUS = 1 << 15  # It lists the user's groups before the sizes.


class Meter:
    """A guest that is killed can no longer be read, so the last reading stands."""

    cpu_time = 0.0
    peak_memory = 0
    _cpu_before = 0.0

    def begin(self) -> None:
        self._cpu_before, self.cpu_time, self.peak_memory = self._cpu_so_far(), 0.0, 0
        self._reset_peak()

    def read(self) -> None:
        self.cpu_time = max(self.cpu_time, self._cpu_so_far() - self._cpu_before)
        self.peak_memory = max(self.peak_memory, self._peak())

    def _cpu_so_far(self) -> float:
        raise NotImplementedError

    def _reset_peak(self) -> None:
        raise NotImplementedError

    def _peak(self) -> int:
        raise NotImplementedError


class ProcessMeter(Meter):
    """Of one process, with all its threads. It is read for every run, so it keeps its file open."""

    def __init__(self, pid: int, *, is_new: bool) -> None:
        self._folder = f"/proc/{pid}"
        self._clock = ~pid << 3 | 2  # As `clock_getcpuclockid` makes it.
        self._peak_is_past = False  # Whether the process has shrunk since its peak.
        if not is_new:
            reset_peak(self._folder)
        try:
            self._status = os.open(f"{self._folder}/status", os.O_RDONLY)
        except OSError:
            self._status = -1

    def close(self) -> None:
        status, self._status = self._status, -1
        if status >= 0:
            os.close(status)

    def _cpu_so_far(self) -> float:
        try:
            return time.clock_gettime(self._clock)
        except OSError:
            return 0.0

    def _reset_peak(self) -> None:
        if self._peak_is_past:
            reset_peak(self._folder)

    def _peak(self) -> int:
        try:
            status = os.pread(self._status, _LONGEST_STATUS, 0).decode("latin-1")
        except OSError:
            return 0
        peak = peak_of(status)
        self._peak_is_past = peak > _size_in(status, "\nVmRSS:")
        return peak


def reset_peak(process: str) -> None:
    write_if_possible(f"{process}/clear_refs", _RESET_PEAK)


def peak_of(status: str) -> int:
    """The most resident memory, from the text of /proc/PID/status. A dead process has none."""
    return _size_in(status, "\nVmHWM:")


def _size_in(status: str, label: str) -> int:
    return 1024 * int(status.partition(label)[2].partition(" kB")[0] or 0)


def write_if_possible(path: str, data: bytes) -> None:
    try:
        file = os.open(path, os.O_WRONLY)
        try:
            os.write(file, data)
        finally:
            os.close(file)
    except OSError:
        pass
