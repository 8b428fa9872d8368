"""Stand-ins for protected paths that do not exist, since only what exists can be covered.

Removing one would lift its cover in every sandbox. So each session holds a shared lock on the
folder that holds it, and the last one out removes it. A time stamp marks it as ours, and so a later
session also clears up after one that was killed.
"""

import fcntl
import os
import stat
import time
from contextlib import suppress

from fumehood._base import tree
from fumehood.sandbox.workspace.paths import parent_of, read_settings
from fumehood.sandbox.workspace.rules import EMPTY_FILE, SAME_FOLDER

MARK = 315_705_600 * 10**9  # Early in 1980, which every file system can record.
_LOCK_SECONDS = 5


def is_placeholder(path: str) -> bool:
    """Whether it has our mark and no content. A guest gains nothing by making such a thing."""
    try:
        if (status := os.lstat(path)).st_mtime_ns != MARK:
            return False
        if stat.S_ISDIR(status.st_mode):
            return not os.listdir(path)
        return stat.S_ISREG(status.st_mode) and read_settings(path) in (EMPTY_FILE, SAME_FOLDER)
    except OSError:
        return False


class Placeholders:
    def __init__(self) -> None:
        self._folders: dict[str, int] = {}  # Open and locked.
        self.paths: set[str] = set()

    def ensure(self, path: str, text: str | None) -> str:
        """Returns the path to cover: this one, or else the nearest folder above that can be had."""
        while not os.path.lexists(parent := os.path.dirname(path)) or is_placeholder(parent):
            path, text = parent, None
        if os.path.lexists(path) and not is_placeholder(path):
            return path
        try:
            folder, name = self._lock(parent), os.path.basename(path)
            with suppress(FileExistsError):
                _make(folder, name, text)
        except OSError:
            return parent
        self.paths.add(path)
        return path

    def remove(self) -> None:
        while self._folders:
            parent, folder = self._folders.popitem()
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for name in os.listdir(folder):
                    if is_placeholder(path := f"{parent}/{name}"):
                        (os.rmdir if os.path.isdir(path) else os.unlink)(name, dir_fd=folder)
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_UN)  # A fork of ours may share the descriptor.
            os.close(folder)

    def _lock(self, path: str) -> int:
        if path in self._folders and not os.path.samestat(
            os.fstat(self._folders[path]), os.stat(path)
        ):
            os.close(self._folders.pop(path))
        if path not in self._folders:
            with parent_of(path) as (outer, name):
                self._folders[path] = os.open(name, tree.OPEN_FOLDER, dir_fd=outer)
            # Another sandbox's guest could hold the lock for ever. We can do without it, since a
            # cover that is lifted is noticed.
            deadline = time.monotonic() + _LOCK_SECONDS
            while not _try_lock(self._folders[path]) and time.monotonic() < deadline:
                time.sleep(0.005)
        return self._folders[path]


def _try_lock(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _make(folder: int, name: str, text: str | None) -> None:
    if text is None:
        os.mkdir(name, dir_fd=folder)
        os.utime(name, ns=(MARK, MARK), dir_fd=folder, follow_symlinks=False)
        return
    # git dies of an empty `commondir`, so it must appear whole.
    scratch = f".fumehood-{os.urandom(8).hex()}"
    file = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
    try:
        os.write(file, text.encode())
        os.utime(file, ns=(MARK, MARK))
        if not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
            os.rename(scratch, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        os.close(file)
        with suppress(FileNotFoundError):
            os.unlink(scratch, dir_fd=folder)
