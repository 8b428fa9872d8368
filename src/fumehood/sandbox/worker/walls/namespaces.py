"""Namespaces, and the mounts that a process can make for itself inside them.

A new mount belongs to no tree until it is attached, so `..` at its top leads nowhere.
"""

import errno
import os
import struct

from fumehood._base import tree
from fumehood.sandbox.protocol import GUEST_ID, StartFailure
from fumehood.sandbox.worker.walls.libc import call

FLAGS = {
    "user": 0x10000000,
    "network": 0x40000000,
    "ipc": 0x08000000,
    "mount": 0x00020000,
    "uts": 0x04000000,
}
_CLOEXEC = 1
_FSCONFIG_SET_STRING = 1
_FSCONFIG_CMD_CREATE = 6
_OPEN_TREE_CLONE = 1
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_READ_ONLY = 0x1
_NO_SUID, _NO_DEVICES, _NO_EXEC = 0x2, 0x4, 0x8
_AT_WORKING_FOLDER = -100
_MOVE_FROM_DESCRIPTOR, _MOVE_TO_DESCRIPTOR = 0x4, 0x40
_AF_INET, _SOCK_DGRAM = 2, 2
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def enter(kinds: tuple[str, ...] = tuple(FLAGS), *, inner_id: int = GUEST_ID) -> None:
    """Leave the host's namespaces. The process must have a single thread."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", sum(FLAGS[kind] for kind in kinds))
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{inner_id} {user} 1"),
        ("gid_map", f"{inner_id} {group} 1"),
    ):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def enter_network() -> None:
    """Leave the host's network for one that has only a loopback."""
    call("unshare", FLAGS["network"])
    socket = call("socket", _AF_INET, _SOCK_DGRAM, 0)
    try:
        call("ioctl", socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    finally:
        os.close(socket)


def failure(error: OSError) -> StartFailure:
    """Tells a kernel that forbids namespaces from one that is only short of something."""
    short = error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
    return StartFailure("start" if short else "namespaces", f"{error.filename}: {error.strerror}")


def open_host_folder(path: str) -> int:
    try:
        return tree.open_real_folder(path)
    except OSError as error:
        raise StartFailure("mount", f"cannot open {path}: {error.strerror}") from None


def new_tmpfs(*, size: int, files: int, executable: bool = False) -> int:
    """An empty file system in memory that holds at most `size` bytes and `files` entries."""
    context = call("fsopen", b"tmpfs", _CLOEXEC)
    try:
        # Zero would mean no limit, and the top folder takes one inode.
        for key, value in (("size", max(size, 1)), ("nr_inodes", files + 1), ("mode", 700)):
            call("fsconfig", context, _FSCONFIG_SET_STRING, key.encode(), b"%d" % value, 0)
        call("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return call("fsmount", context, _CLOEXEC, _restrictions(executable))
    finally:
        os.close(context)


def new_devpts(*, most: int) -> int:
    """Terminals of a sandbox's own. None of the host's is among them."""
    context = call("fsopen", b"devpts", _CLOEXEC)
    try:
        for key, value in (("max", most), ("ptmxmode", 600), ("mode", 600)):
            call("fsconfig", context, _FSCONFIG_SET_STRING, key.encode(), b"%d" % value, 0)
        call("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return call("fsmount", context, _CLOEXEC, _NO_SUID | _NO_EXEC)
    finally:
        os.close(context)


def bind(path: str, *, writable: bool, executable: bool = False) -> int:
    """A mount of that host folder alone, with whatever is mounted below it."""
    restrictions = _restrictions(executable) | (0 if writable else _READ_ONLY)
    return _clone(open_host_folder(path), restrictions)


def bind_open(source: int, *, writable: bool) -> int:
    """A mount of an open path of any kind, with the restrictions it has. It closes `source`."""
    return _clone(source, 0 if writable else _READ_ONLY)


def bind_device(path: str) -> int:
    """A mount of one device, which can be read and written but not altered."""
    return _clone(os.open(path, os.O_PATH), _READ_ONLY | _NO_SUID | _NO_EXEC)


def attach(mount: int, path: str) -> None:
    call("move_mount", mount, b"", _AT_WORKING_FOLDER, os.fsencode(path), _MOVE_FROM_DESCRIPTOR)
    os.close(mount)


def attach_to_open(mount: int, target: int) -> None:
    """It closes both."""
    call("move_mount", mount, b"", target, b"", _MOVE_FROM_DESCRIPTOR | _MOVE_TO_DESCRIPTOR)
    os.close(mount)
    os.close(target)


def seal(path: str) -> None:
    """Make the mount at `path` read-only, but not those below it."""
    _restrict(_AT_WORKING_FOLDER, os.fsencode(path), 0, _READ_ONLY)


def cover(path: str, source: str) -> None:
    """Show `source`, with its restrictions and all that is mounted below it, in place of `path`."""
    call("mount", os.fsencode(source), os.fsencode(path), None, _BIND | _RECURSIVE, None)


def new_bare_proc() -> int:
    """A /proc with this namespace's processes alone. The kernel refuses once ours is covered."""
    context = call("fsopen", b"proc", _CLOEXEC)
    try:
        call("fsconfig", context, _FSCONFIG_SET_STRING, b"subset", b"pid", 0)
        call("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return call("fsmount", context, _CLOEXEC, _restrictions(executable=False))
    finally:
        os.close(context)


def _restrictions(executable: bool) -> int:
    return _NO_SUID | _NO_DEVICES | (0 if executable else _NO_EXEC)


def _clone(source: int, restrictions: int) -> int:
    whole = _AT_EMPTY_PATH | _AT_RECURSIVE
    mount = call("open_tree", source, b"", _OPEN_TREE_CLONE | os.O_CLOEXEC | whole)
    os.close(source)
    _restrict(mount, b"", whole, restrictions)
    return mount


def _restrict(start: int, path: bytes, flags: int, restrictions: int) -> None:
    # Private, so that what the host mounts there later does not appear without the restrictions.
    attributes = struct.pack("QQQQ", restrictions, 0, _PRIVATE, 0)
    call("mount_setattr", start, path, flags, attributes, len(attributes))


def change_root(folder: int) -> None:
    """Make `folder` the root, so that no host path can even be looked up."""
    os.fchdir(folder)
    try:
        os.chroot(".")
    except PermissionError:
        raise StartFailure(
            "start",
            "this host forbids chroot, even in a user namespace. "
            "In a container, keep the capability SYS_CHROOT (--cap-add SYS_CHROOT)",
        ) from None
