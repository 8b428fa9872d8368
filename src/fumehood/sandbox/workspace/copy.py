"""Copies a project for its guest, and notes what each file held.

An overlay would start sooner, but an ordinary user's cannot rename a folder.
"""

import os
import stat
from collections.abc import Container

from fumehood._base import tree
from fumehood._base.files import filled_parts
from fumehood.sandbox.workspace import placeholders
from fumehood.sandbox.workspace.paths import OPEN_FILE
from fumehood.sandbox.workspace.versions import Stamp, Version, digest_of, stamp_of

# A file up to this size is hashed on its way. A larger one is known by its stamp alone.
_SMALL = 1 << 16
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Copy:
    """Both tables go by the host's path."""

    def __init__(self, skip: Container[str]) -> None:
        self.originals: dict[str, Version] = {}
        self.stamps: dict[str, Stamp] = {}  # Of the copies.
        self.unreadable: list[str] = []
        self._skip = skip

    def add(self, root: str, destination: str) -> None:
        os.makedirs(destination)
        self._folder(root, tree.open_real_folder(root), os.open(destination, tree.OPEN_FOLDER), 0)

    def _folder(self, path: str, source: int, target: int, depth: int) -> None:
        """It closes both descriptors."""
        try:
            if depth > tree.DEEPEST:
                raise OSError(0, f"it is over {tree.DEEPEST} folders deep", path)
            with os.scandir(source) as entries:
                for entry in entries:
                    if (inner := f"{path}/{entry.name}") not in self._skip:
                        try:
                            self._entry(inner, entry, source, target, depth)
                        except FileNotFoundError:
                            continue
                        except PermissionError:
                            self.unreadable.append(inner)
        finally:
            os.close(source)
            os.close(target)

    def _entry(
        self, path: str, entry: os.DirEntry[str], source: int, target: int, depth: int
    ) -> None:
        name = entry.name
        if entry.is_file(follow_symlinks=False):
            return self._file(path, name, source, target)
        status = os.lstat(name, dir_fd=source)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(link := os.readlink(name, dir_fd=source), name, dir_fd=target)
            digest = digest_of(path, os.fsencode(link))
            self.originals[path] = Version(status.st_mode, stamp_of(status), digest)
            self.stamps[path] = stamp_of(os.lstat(name, dir_fd=target))
        elif stat.S_ISDIR(status.st_mode) and not placeholders.is_placeholder(path):
            inner = os.open(name, tree.OPEN_FOLDER, dir_fd=source)
            try:
                os.mkdir(name, status.st_mode & 0o777 | stat.S_IRWXU, dir_fd=target)
                made = os.open(name, tree.OPEN_FOLDER, dir_fd=target)
            except OSError:
                os.close(inner)
                raise
            self.originals[path] = Version(status.st_mode, stamp_of(status), None)
            self._folder(path, inner, made, depth + 1)
        return None

    def _file(self, path: str, name: str, source: int, target: int) -> None:
        original, copy, digest = os.open(name, OPEN_FILE, dir_fd=source), -1, None
        try:
            status = os.fstat(original)
            is_marked = status.st_mtime_ns == placeholders.MARK
            if not stat.S_ISREG(status.st_mode) or (
                is_marked and placeholders.is_placeholder(path)
            ):
                return
            copy = os.open(name, _CREATE, mode := status.st_mode & 0o777, dir_fd=target)
            if status.st_size <= _SMALL or name == "index":
                data = os.read(original, status.st_size)
                digest = digest_of(path, data)
                while data:
                    data = data[os.write(copy, data) :]
            else:
                send(original, copy)
            # With new times, `make` would build everything again.
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            if (made := os.fstat(copy)).st_mode & 0o777 != mode:  # The umask has had its way.
                os.fchmod(copy, mode)
                made = os.fstat(copy)
            self.originals[path] = Version(status.st_mode, stamp_of(status), digest)
            self.stamps[path] = stamp_of(made)
        finally:
            os.close(original)
            if copy >= 0:
                os.close(copy)


def send(source: int, target: int) -> None:
    """Copy a whole file in the kernel, which shares its blocks where the file system can."""
    status = os.fstat(source)
    if status.st_size - status.st_blocks * 512 > _SMALL:
        return _send_around_holes(source, target, status.st_size)
    try:
        while os.copy_file_range(source, target, 1 << 30):
            pass
    except (AttributeError, OSError):  # Some Pythons lack it, and some file systems refuse.
        while os.sendfile(target, source, None, 1 << 30):
            pass
    return None


def _send_around_holes(source: int, target: int, size: int) -> None:
    """A disk image or a database may be far larger than the disk that it takes."""
    os.ftruncate(target, size)
    for start, length in filled_parts(source, size, 1 << 30):
        os.lseek(target, start, os.SEEK_SET)
        done = 0
        while done < length:
            if not (sent := os.sendfile(target, source, start + done, length - done)):
                return
            done += sent
