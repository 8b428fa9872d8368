"""System calls that the standard library lacks."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

# Calls added since Linux 5.1 have the same number on every architecture.
_NUMBERS = {
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsconfig": 431,
    "fsmount": 432,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}


def call(name: str, *arguments: object) -> int:
    """Call the kernel by name. Raises `OSError`, with the call's name as its file name."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if name in _NUMBERS:
        result: int = libc.syscall(ctypes.c_long(_NUMBERS[name]), *words)
    else:
        result = getattr(libc, name)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name)
    return result


def prctl(option: int, *arguments: object) -> int:
    # The kernel insists that unused arguments are zero.
    return call("prctl", option, *arguments, *[0] * (4 - len(arguments)))
