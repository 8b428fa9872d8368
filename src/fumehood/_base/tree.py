"""Walking and removing folders that a guest controls, without ever following a link."""

from __future__ import annotations

import errno
import os
import stat

from fumehood._base.startup import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator

# Each level of a walk holds descriptors, so a guest must not choose the depth.
DEEPEST = 64
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class TooDeep(Exception):
    """Folders are nested deeper than `DEEPEST`."""


def open_real_folder(path: str) -> int:
    """Open a folder whose path had no link in it when the policy was checked, and has none now."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise OSError(errno.EXDEV, "it has become a link since the policy was read")
    return descriptor


def walk(
    folder: int, prefix: str = "", depth: int = 0, *, device: int | None = None
) -> Iterator[tuple[str, os.stat_result]]:
    """Every entry below the open `folder`, but those that vanish or that we may not open.

    With `device`, it also leaves out whatever is on another file system.
    """
    if depth > DEEPEST:
        raise TooDeep
    try:
        opened = os.open(prefix.rstrip("/").rpartition("/")[2] or ".", OPEN_FOLDER, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        with os.scandir(opened) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    continue
                if device not in (None, status.st_dev):
                    continue
                yield prefix + entry.name, status
                if stat.S_ISDIR(status.st_mode):
                    yield from walk(opened, f"{prefix}{entry.name}/", depth + 1, device=device)
    finally:
        os.close(opened)


def remove_tree(path: str) -> None:
    """Remove a folder of any depth."""
    try:
        top = os.open(path, OPEN_FOLDER)
    except FileNotFoundError:
        return
    try:
        empty(top)
    finally:
        os.close(top)
    os.rmdir(path)


def empty(folder: int) -> None:
    """Remove all that the open folder holds, by lifting each subfolder to the top first."""
    while names := os.listdir(folder):
        for name in names:
            _remove_entry(folder, name)


def _remove_entry(top: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=top)
    except IsADirectoryError:
        # Its maker chose its mode. The guest is dead, so no link can take its place.
        os.chmod(name, 0o700, dir_fd=top)
        folder = os.open(name, OPEN_FOLDER, dir_fd=top)
        try:
            for child in os.listdir(folder):
                if stat.S_ISDIR(os.lstat(child, dir_fd=folder).st_mode):
                    os.chmod(child, 0o700, dir_fd=folder)  # Moving a folder rewrites its `..`.
                os.rename(child, os.urandom(12).hex(), src_dir_fd=folder, dst_dir_fd=top)
        finally:
            os.close(folder)
        os.rmdir(name, dir_fd=top)
