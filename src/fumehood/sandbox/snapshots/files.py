"""Copies a guest's /tmp into our memory, and out again into the /tmp of a new worker.

No guest runs meanwhile. A file that has not changed is shared with the copy before. Only a native
guest can make symbolic links, which are never followed, or FIFOs, or sockets, which are left out.
"""

import errno
import os
import stat
import time
from typing import NamedTuple

from fumehood._base import tree
from fumehood._base.files import filled_parts

_BLOCK = os.sysconf("SC_PAGESIZE")
_CHUNK = 1 << 24
# File times come from a clock that ticks this slowly, so a second change may leave no trace.
_TICK_NS = 20_000_000
_OWNER_MAY_LIST = stat.S_IRUSR | stat.S_IXUSR


class Content:
    """The data of one file, however many names it has."""

    def __init__(self, pieces: list[tuple[int, bytes]], stamp: tuple[int, ...] | None) -> None:
        self.pieces = pieces  # Each with its offset. Holes are left out.
        self.size = sum(-(-len(data) // _BLOCK) * _BLOCK for _, data in pieces)
        self.stamp = stamp  # While a file has this stamp, it has this data.


class Entry(NamedTuple):
    path: str
    status: os.stat_result
    content: Content | None  # Only a plain file has any.
    target: str | None = None  # Of a symbolic link.


class FolderImage(NamedTuple):
    entries: tuple[Entry, ...] = ()  # A folder comes before what it holds.

    @property
    def contents(self) -> set[Content]:
        return {entry.content for entry in self.entries if entry.content}


def capture(
    folder: int, earlier: FolderImage, *, disk: int, files: int, has_mounts: bool = False
) -> FolderImage:
    """Raises `OSError`, also if the folder holds more than `disk` bytes or `files` entries.

    `has_mounts` is for a native guest's /tmp. What is mounted in it is left out.
    """
    device = os.fstat(folder).st_dev if has_mounts else None
    unchanged = {content.stamp: content for content in earlier.contents}
    by_inode: dict[int, Content] = {}
    entries: list[Entry] = []
    room = disk + _BLOCK * files  # A host folder's quota counts bytes, and we count blocks.
    try:
        for path, status in tree.walk(folder, device=device):
            if stat.S_ISREG(status.st_mode) and status.st_ino not in by_inode:
                content = unchanged.get(_stamp(status)) or _read(folder, path, status, room)
                by_inode[status.st_ino] = content
                room -= content.size
            if stat.S_ISDIR(status.st_mode) and ~status.st_mode & _OWNER_MAY_LIST:
                # The walk would pass over what it holds.
                raise OSError(errno.EACCES, "/tmp has a folder that its owner may not read")
            if not stat.S_ISSOCK(status.st_mode):
                target = os.readlink(path, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else None
                entries.append(Entry(path, status, by_inode.get(status.st_ino), target))
            if len(entries) > files:
                raise OSError(errno.EDQUOT, "/tmp holds more files than the policy allows")
    except tree.TooDeep:
        raise OSError(errno.ELOOP, f"/tmp has folders over {tree.DEEPEST} deep") from None
    return FolderImage(tuple(entries))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    # A guest can set the other times, but not this one.
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def _read(folder: int, path: str, status: os.stat_result, room: int) -> Content:
    settled = time.time_ns() - status.st_ctime_ns > _TICK_NS
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if not os.path.samestat(os.fstat(file), status):
            raise OSError(errno.ESTALE, "/tmp changed while it was copied")
        pieces = []
        for at, size in filled_parts(file, status.st_size, _CHUNK):
            if (room := room - size) < 0:
                raise OSError(errno.EDQUOT, "/tmp holds more than the policy allows")
            pieces.append((at, os.pread(file, size, at)))
    finally:
        os.close(file)
    return Content(pieces, _stamp(status) if settled else None)


def restore(image: FolderImage, folder: int) -> None:
    """No guest code has run in this worker, so `folder` holds at most the way to its mounts."""
    names: dict[Content, str] = {}
    for path, status, content, target in image.entries:
        if stat.S_ISDIR(status.st_mode):
            _make_folder(folder, path)
        elif target is not None:
            os.symlink(target, path, dir_fd=folder)
        elif content is None:
            os.mkfifo(path, 0o600, dir_fd=folder)
        elif content in names:
            os.link(names[content], path, src_dir_fd=folder, dst_dir_fd=folder)
        else:
            names[content] = path
            _write(folder, path, status, content)
    # Last, since a new entry changes the time of its folder, and needs the right to write there.
    for path, status, _, target in image.entries:
        times = status.st_atime_ns, status.st_mtime_ns
        os.utime(path, ns=times, dir_fd=folder, follow_symlinks=False)
        if target is None:
            os.chmod(path, status.st_mode & 0o777, dir_fd=folder)


def _make_folder(folder: int, path: str) -> None:
    try:
        os.mkdir(path, 0o700, dir_fd=folder)
    except FileExistsError:
        there = os.lstat(path, dir_fd=folder)
        if not stat.S_ISDIR(there.st_mode) or there.st_dev != os.fstat(folder).st_dev:
            raise  # Never write through a link, or into a mount.


def _write(folder: int, path: str, status: os.stat_result, content: Content) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    file = os.open(path, flags, 0o600, dir_fd=folder)
    try:
        os.ftruncate(file, status.st_size)
        for at, data in content.pieces:
            done = 0
            while done < len(data):
                done += os.pwrite(file, memoryview(data)[done:], at + done)
    finally:
        os.close(file)
