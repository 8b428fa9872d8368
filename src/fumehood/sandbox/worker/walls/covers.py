"""Mounts over single paths of a workspace, which make them read-only, hidden or immovable."""

import os
import stat

from fumehood.sandbox.protocol import HIDDEN, PINNED, StartFailure
from fumehood.sandbox.worker.walls import namespaces
from fumehood.sandbox.worker.walls.libc import call

# A file's bytes, or what a folder holds.
Content = bytes | dict[str, "Content"]

_DETACH = 2
_LARGEST_COPY, _PAGE = 1 << 20, 1 << 12


def apply(folders: tuple[str, ...], covers: dict[str, str], *, copying: bool = False) -> None:
    """Before any guest runs. `covers` says what to do with each path below `folders`.

    The kernel refuses to rename or remove what is a mount point anywhere in the namespace. But
    nothing can be renamed across a mount either, so a pin in the guest's sight would break
    `git mv`. The pins are therefore buried under a second mount of the same folder.
    """
    pins = {path: kind for path, kind in covers.items() if kind == PINNED}
    if pins:
        unpinned = [namespaces.bind_open(_open(folder), writable=True) for folder in folders]
        add(pins)
        for folder, mount in zip(folders, unpinned, strict=True):
            namespaces.attach(mount, folder)
    add({path: kind for path, kind in covers.items() if kind != PINNED}, copying=copying)


def add(covers: dict[str, str], *, copying: bool = False) -> None:
    """`copying` is for wasmtime, which reports a write to a read-only mount as an I/O error.

    A small path is then covered by a copy without write permission, so that the guest is told no.
    """
    for path, kind in sorted(covers.items()):  # A folder comes before what it holds.
        try:
            if kind == HIDDEN:
                mount = _in_memory(path, {} if os.path.isdir(path) else b"", writable=copying)
            elif copying and kind != PINNED and (copy := _read_if_small(path)) is not None:
                mount = _in_memory(path, copy, writable=True)
            else:
                mount = namespaces.bind_open(_open(path), writable=kind == PINNED)
            namespaces.attach_to_open(mount, _open(path))
        except OSError as error:
            raise StartFailure("mount", f"cannot protect {path}: {error.strerror}") from None


def _open(path: str) -> int:
    """Follows no link, which another sandbox's guest could have put there. It may be one."""
    found = os.open("/", os.O_PATH)
    for name in path.split("/")[1:]:
        try:
            inner = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=found)
        finally:
            os.close(found)
        found = inner
    return found


def _in_memory(path: str, content: Content, *, writable: bool) -> int:
    """A mount of that content, to put at `path`. Nothing that is done to it reaches the host."""
    parent = os.path.dirname(path)
    # Only a mount that is attached can be copied, so it covers the parent for a moment.
    room = namespaces.new_tmpfs(size=2 * _LARGEST_COPY, files=_LARGEST_COPY // _PAGE + 1)
    namespaces.attach_to_open(room, _open(parent))
    try:
        _write(path, content)
        return namespaces.bind_open(_open(path), writable=writable)
    finally:
        call("umount2", os.fsencode(parent), _DETACH)


def _write(path: str, content: Content) -> None:
    if isinstance(content, bytes):
        with open(path, "xb") as file:
            file.write(content)
    else:
        os.mkdir(path)
        for name, inner in content.items():
            _write(f"{path}/{name}", inner)
    os.chmod(path, 0o444 if isinstance(content, bytes) else 0o555)


def _read_if_small(path: str) -> Content | None:
    """None too if it holds anything but plain files and folders."""
    room = _LARGEST_COPY

    def read(path: str) -> Content:
        nonlocal room
        status = os.fstat(opened := _open(path))
        try:
            if (room := room - _PAGE - status.st_size) >= 0 and stat.S_ISREG(status.st_mode):
                with open(f"/proc/self/fd/{opened}", "rb") as file:
                    return file.read(status.st_size)
            if room < 0 or not stat.S_ISDIR(status.st_mode):
                raise OSError
            return {name: read(f"{path}/{name}") for name in os.listdir(f"/proc/self/fd/{opened}")}
        finally:
            os.close(opened)

    try:
        return read(path)
    except OSError:
        return None
