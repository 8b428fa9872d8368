"""An approximate disk quota, for host folders, where the kernel offers us none."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from fumehood.sandbox import tree
from fumehood.sandbox.errors import SandboxError

_INTERVAL = 0.01
# On a large folder, spend at most a fifth of the time on looking.
_IDLE_PER_BUSY = 4
_MAY_LOOK_INSIDE = stat.S_IRUSR | stat.S_IXUSR


class Quota:
    """Watches by how much the guest's writable host folders grow during a session's runs."""

    def __init__(
        self, folders: list[str], processes: Callable[[], list[str]], *, disk: int, files: int
    ) -> None:
        """`processes` gives the folder in /proc of each of the guest's processes."""
        self._folders, self._processes = folders, processes
        # Native code could hide any amount in a folder that it has made unreadable to us.
        self._limits = {"disk": disk, "files": files, "hidden": 0}
        self._used = dict.fromkeys(self._limits, 0)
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
        passed = next(
            (name for name, most in self._limits.items() if self._used[name] > most), None
        )
        return "files" if passed == "hidden" else passed

    def _measure(self) -> dict[str, int]:
        sizes = self._unlinked()
        entries, hidden = len(sizes), 0
        for path in self._folders:
            try:
                folder = os.open(path, tree.OPEN_FOLDER)
                try:
                    hidden += _hides(os.fstat(folder))
                    for _, status in tree.walk(folder):
                        entries += 1
                        hidden += _hides(status)
                        if stat.S_ISREG(status.st_mode):  # A sparse file counts in full.
                            sizes[status.st_dev, status.st_ino] = status.st_size
                finally:
                    os.close(folder)
            except FileNotFoundError:
                pass  # The host has removed it.
            except PermissionError:
                hidden += 1
            except OSError as error:
                raise SandboxError(f"cannot measure {path}: {error.strerror}") from None
        return {"disk": sum(sizes.values()), "files": entries, "hidden": hidden}

    def _unlinked(self) -> dict[tuple[int, int], int]:
        """The sizes of files that the guest holds open, and that no walk would find."""
        sizes = {}
        for process in self._processes():
            with suppress(OSError), os.scandir(f"{process}/fd") as descriptors:
                for descriptor in descriptors:
                    with suppress(OSError):
                        status = descriptor.stat()
                        if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                            sizes[status.st_dev, status.st_ino] = status.st_size
        return sizes

    def _bytes_written(self) -> int:
        written = 0
        for process in self._processes():
            with suppress(OSError, IndexError), open(f"{process}/io") as counters:
                written += int(counters.read().partition("wchar:")[2].split()[0])
        return written


def _hides(status: os.stat_result) -> bool:
    """Whether it is a folder that its owner may not look into."""
    return stat.S_ISDIR(status.st_mode) and status.st_mode & _MAY_LOOK_INSIDE != _MAY_LOOK_INSIDE
