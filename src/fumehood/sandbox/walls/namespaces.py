"""Namespaces, and the mounts that a process can make for itself inside them.

The mounts are never attached to a tree, so `..` at the top of one leads nowhere.
"""

import os
import struct

from fumehood.sandbox.walls.libc import call

FLAGS = {
    "user": 0x10000000,
    "network": 0x40000000,
    "ipc": 0x08000000,
    "mount": 0x00020000,
    "uts": 0x04000000,
}
_INNER_ID = 1000
_CLOEXEC = 1
_FSCONFIG_SET_STRING = 1
_FSCONFIG_CMD_CREATE = 6
_OPEN_TREE_CLONE = 1
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_READ_ONLY = 0x1
_NO_SUID_DEV_EXEC = 0x2 | 0x4 | 0x8


def enter() -> None:
    """Leave the host's namespaces. The process must have a single thread."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", sum(FLAGS.values()))
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{_INNER_ID} {user} 1"),
        ("gid_map", f"{_INNER_ID} {group} 1"),
    ):
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def new_tmpfs(*, size: int, files: int) -> int:
    """An empty file system in memory that holds at most `size` bytes and `files` entries."""
    context = call("fsopen", b"tmpfs", _CLOEXEC)
    try:
        # Zero would mean no limit, and the top folder takes one inode.
        for key, value in (("size", max(size, 1)), ("nr_inodes", files + 1), ("mode", 700)):
            call("fsconfig", context, _FSCONFIG_SET_STRING, key.encode(), b"%d" % value, 0)
        call("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return call("fsmount", context, _CLOEXEC, _NO_SUID_DEV_EXEC)
    finally:
        os.close(context)


def bind(folder: int, *, writable: bool) -> int:
    """A mount of the open `folder` alone, with whatever is mounted below it."""
    whole = _AT_EMPTY_PATH | _AT_RECURSIVE
    tree = call("open_tree", folder, b"", _OPEN_TREE_CLONE | os.O_CLOEXEC | whole)
    attributes = struct.pack("QQQQ", _NO_SUID_DEV_EXEC | (0 if writable else _READ_ONLY), 0, 0, 0)
    call("mount_setattr", tree, b"", whole, attributes, len(attributes))
    return tree


def change_root(folder: int) -> None:
    """Make `folder` the root, so that no host path can even be looked up."""
    os.fchdir(folder)
    os.chroot(".")
