"""An approximate disk quota, for host folders, where the kernel offers us none."""

import os
import stat
import time

from fumehood.sandbox import tree

_INTERVAL = 0.01
# On a large folder, spend at most a fifth of the time on looking.
_IDLE_PER_BUSY = 4


class Quota:
    """Watches by how much the guest's writable host folders grow during a session's runs."""

    def __init__(self, folders: list[str], pid: int, *, disk: int, files: int) -> None:
        self._folders, self._pid = folders, pid
        self._limits = {"disk": disk, "files": files}
        self._used = {"disk": 0, "files": 0}
        self._baseline = dict(self._used)
        self._written = 0
        self._next_walk = 0.0
        self.due = 0.0

    def begin(self) -> None:
        """Start a run. What the host changed since the last one is not the guest's doing."""
        self._written = self._bytes_written()
        try:
            now = self._measure()
        except tree.TooDeep:
            now = dict(self._used)  # The first look will find it again, and stop the run.
        self._baseline = {name: now[name] - self._used[name] for name in now}
        self.due = self._next_walk = time.monotonic() + _INTERVAL

    def exceeded(self, *, final: bool = False) -> str | None:
        """The name of a limit that has been passed."""
        start, written = time.monotonic(), self._bytes_written()
        could_be_full = self._used["disk"] + written - self._written > self._limits["disk"]
        if final or could_be_full or start >= self._next_walk:
            try:
                now = self._measure()
            except tree.TooDeep:
                return "files"
            self._used = {name: now[name] - self._baseline[name] for name in now}
            self._written = written
            self._next_walk = start + (time.monotonic() - start) * (1 + _IDLE_PER_BUSY)
        self.due = time.monotonic() + _INTERVAL
        return next((name for name, used in self._used.items() if used > self._limits[name]), None)

    def _measure(self) -> dict[str, int]:
        sizes = self._unlinked()
        entries = len(sizes)
        for path in self._folders:
            try:
                folder = os.open(path, tree.OPEN_FOLDER)
            except OSError:
                continue  # The host has removed it.
            try:
                for _, status in tree.walk(folder):
                    entries += 1
                    if stat.S_ISREG(status.st_mode):  # A sparse file counts in full.
                        sizes[status.st_dev, status.st_ino] = status.st_size
            finally:
                os.close(folder)
        return {"disk": sum(sizes.values()), "files": entries}

    def _unlinked(self) -> dict[tuple[int, int], int]:
        """The sizes of files that the worker holds open, and that no walk would find."""
        sizes = {}
        folder = f"/proc/{self._pid}/fd"
        try:
            names = os.listdir(folder)
        except OSError:
            return {}
        for name in names:
            try:
                status = os.stat(f"{folder}/{name}")
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                sizes[status.st_dev, status.st_ino] = status.st_size
        return sizes

    def _bytes_written(self) -> int:
        try:
            with open(f"/proc/{self._pid}/io") as counters:
                return int(counters.read().partition("wchar:")[2].split()[0])
        except (OSError, IndexError):
            return self._written
