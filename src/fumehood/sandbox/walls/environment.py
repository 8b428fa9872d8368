"""Erasing the environment that a process was started with."""

import ctypes
import os

from fumehood.sandbox.walls.libc import libc

# In /proc/PID/stat, counted from the field after the name.
_ENV_START, _ENV_END = 47, 48


def erase() -> None:
    """Overwrite the kernel's copy and Python's. Clearing `os.environ` would only free them."""
    libc.clearenv()
    with open("/proc/self/stat", "rb", buffering=0) as stat:
        fields = stat.read().rpartition(b")")[2].split()
    start, end = int(fields[_ENV_START]), int(fields[_ENV_END])
    if not start:
        raise OSError("the kernel does not say where the environment is")
    ctypes.memset(start, 0, end - start)
    values = list(os.environb.values())
    os.environb.clear()
    for value in values:
        if len(value) > 1:  # Python shares its shorter ones.
            ctypes.memset(ctypes.c_char_p(value), 0, len(value))
