"""Landlock: which files a process may open, whatever their permissions say."""

import errno
import os
import struct

from fumehood.sandbox.worker.walls.libc import call

EXECUTE = 1 << 0
WRITE_FILE = 1 << 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
REMOVE_DIR = 1 << 4
REMOVE_FILE = 1 << 5
MAKE_DIR = 1 << 7
MAKE_REG = 1 << 8
MAKE_SOCK = 1 << 9
MAKE_FIFO = 1 << 10
MAKE_SYM = 1 << 12
REFER = 1 << 13
TRUNCATE = 1 << 14
IOCTL_DEVICE = 1 << 15

READ = READ_FILE | READ_DIR
# Plain files and folders only: no links, devices, sockets or FIFOs.
WRITE = READ | WRITE_FILE | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_REG | REFER | TRUNCATE
MAKE_SPECIAL = MAKE_SOCK | MAKE_FIFO | MAKE_SYM

# From this version on, a process can connect only to sockets that were made behind the same wall.
GUARDS_SOCKETS = 9

# By the version that added the last of them: how many kinds of file access Landlock knows.
_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 5: 16, GUARDS_SOCKETS: 17}
_TCP_BIND_AND_CONNECT = 0b11  # ABI 4
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11  # ABI 6
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1


def abi() -> int:
    """The kernel's version of Landlock. Raises `OSError` where it has none."""
    return call("landlock_create_ruleset", None, 0, _CREATE_RULESET_VERSION)


def apply(grants: dict[int, int], *, tcp: bool = False, closed: str = "/") -> None:
    """Deny all that this kernel can, except the rights given beneath each open folder.

    Binds the calling thread and those that it starts later. `closed` is a path that is not
    granted, on which the wall is then tried.
    """
    version = abi()
    handled = (1 << max(count for since, count in _FILE_RIGHTS.items() if since <= version)) - 1
    attributes = struct.pack(
        "QQQ",
        handled,
        _TCP_BIND_AND_CONNECT if version >= 4 and not tcp else 0,
        _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if version >= 6 else 0,
    )
    ruleset = call("landlock_create_ruleset", attributes, len(attributes), 0)
    try:
        for folder, rights in grants.items():
            if not rights & handled:  # This kernel denies none of them, and refuses an empty rule.
                continue
            rule = struct.pack("=Qi", rights & handled, folder)
            call("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0)
        call("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)
    _check(closed)


def _check(closed: str) -> None:
    try:
        os.close(os.open(closed, os.O_RDONLY))
    except PermissionError:
        return
    raise OSError(errno.ENOTSUP, f"{closed} still opens", "landlock_restrict_self")
