"""The host's access to a guest's files. It follows no link, since the guest may have made it."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from fumehood._base import tree
from fumehood._base.startup import TYPE_CHECKING
from fumehood._base.tables import one_spelling
from fumehood._base.units import format_size
from fumehood.sandbox.errors import FileError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.protocol import NativeSpec
from fumehood.sandbox.supervisor.worker import Worker

if TYPE_CHECKING:
    from typing import BinaryIO

    from fumehood.sandbox.workspace.interface import Workspace

GuestPath = str | os.PathLike[str]

HOME = "/tmp"
_MOST_LISTED = 100_000
# Opening a FIFO would otherwise wait for the guest.
_OPEN_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Files:
    def __init__(self, policy: Policy, worker: Worker, workspace: Workspace | None = None) -> None:
        self._policy, self._worker, self._workspace = policy, worker, workspace
        # Where relative paths start, as they do for the guest.
        self.start = (isinstance(worker.spec, NativeSpec) and policy.workspace) or HOME

    def put(self, path: GuestPath, data: bytes | str) -> None:
        data = data.encode() if isinstance(data, str) else data
        in_use = self._workspace.in_use() if self._workspace else nullcontext()
        with in_use, self._locate(path, "write") as (folder, name):
            if len(data) > self._policy.disk:
                raise self._too_large()
            # A new file, so that nothing is written through a hard link or lost on failure.
            scratch = f".{os.urandom(8).hex()}.tmp"
            descriptor = os.open(
                scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder
            )
            try:
                with open(descriptor, "wb") as file:
                    _take_over_rights(descriptor, folder, name)
                    file.write(data)
                os.replace(scratch, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(scratch, dir_fd=folder)
                raise

    def get(self, path: GuestPath) -> bytes:
        file, size = self.open(path)
        try:
            with file:
                return file.read(size)
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}", error.errno) from None

    def open(self, path: GuestPath) -> tuple[BinaryIO, int]:
        """For reading, with its size. Read no more than that, since a guest can make it grow."""
        with self._locate(path, "read") as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | _OPEN_FILE, dir_fd=folder)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    number = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL
                    raise OSError(number, "it is not a regular file")
                if status.st_size > self._policy.disk:  # It may be sparse.
                    raise self._too_large()
            except BaseException:
                os.close(descriptor)
                raise
            return open(descriptor, "rb"), status.st_size

    def listing(self, path: GuestPath) -> list[str]:
        top = "/".join(["", *_parts(path, self.start)])
        found = []
        with self._locate(path, "list") as (parent, name):
            folder = os.open(name, tree.OPEN_FOLDER, dir_fd=parent)
            try:
                for relative, status in tree.walk(folder):
                    if stat.S_ISREG(status.st_mode):
                        found.append(f"{top}/{relative}")
                    if len(found) > _MOST_LISTED:
                        raise OSError(errno.E2BIG, f"it holds over {_MOST_LISTED} files")
            except tree.TooDeep:
                raise OSError(errno.E2BIG, f"it is over {tree.DEEPEST} folders deep") from None
            finally:
                os.close(folder)
        return sorted(filter(self._workspace.is_visible, found) if self._workspace else found)

    def _too_large(self) -> OSError:
        return OSError(errno.EFBIG, f"it is over the limit disk = {format_size(self._policy.disk)}")

    @contextmanager
    def _locate(self, path: GuestPath, verb: str) -> Iterator[tuple[int, str]]:
        """The open folder that holds `path`, and its name there."""
        folder = -1
        self._worker.tmp_users.add(user := object())
        try:
            folder, parts = self._open_top(_parts(path, self.start), verb == "write")
            for part in parts[:-1]:
                if verb == "write":
                    try:
                        os.mkdir(part, dir_fd=folder)
                    except FileExistsError:
                        pass
                outer, folder = folder, os.open(part, tree.OPEN_FOLDER, dir_fd=folder)
                os.close(outer)
            yield folder, parts[-1] if parts else "."
        except OSError as error:
            cause = "it is a link" if error.errno == errno.ELOOP else error.strerror
            raise FileError(f"cannot {verb} {path}: {cause}", error.errno) from None
        finally:
            if folder >= 0:
                os.close(folder)
            self._worker.tmp_users.remove(user)

    def _open_top(self, parts: list[str], writing: bool) -> tuple[int, list[str]]:
        path = "/".join(["", *parts])
        if self._workspace and within(path, top := self._workspace.rules.top):
            self._workspace.check_access(path, writing=writing)
            return tree.open_real_folder(self._workspace.on_disk(top)), parts[top.count("/") :]
        holders = [mount for mount in self._policy.mounts if within(path, mount.guest)]
        if not holders:
            if not within(path, HOME):
                raise OSError(errno.EACCES, f"it is outside {HOME} and the mounts")
            return self._worker.open_tmp(), parts[1:]
        mount = max(holders, key=lambda each: len(each.guest))
        if writing and not mount.writable:
            raise OSError(errno.EROFS, f"the mount at {mount.guest} is read-only")
        return tree.open_real_folder(mount.host), parts[mount.guest.count("/") :]


def _take_over_rights(descriptor: int, folder: int, name: str) -> None:
    """Give a new, empty file the mode and the owner of the one that it will replace."""
    with suppress(FileNotFoundError):
        if stat.S_ISREG((old := os.lstat(name, dir_fd=folder)).st_mode):
            with suppress(OSError):  # Only root can give a file away.
                os.fchown(descriptor, old.st_uid, old.st_gid)
            os.fchmod(descriptor, old.st_mode & 0o777)


def _parts(path: GuestPath, start: str) -> list[str]:
    try:
        whole = os.path.join(start, one_spelling(path))
    except UnicodeError:
        whole = ""
    parts = [part for part in whole.split("/") if part not in ("", ".")]
    if not whole or "\0" in whole or ".." in parts or len(parts) > tree.DEEPEST:
        raise FileError(f"{path!r} is not a plain path, without `..`", errno.EINVAL)
    return parts
