"""The standard streams. Output goes to real descriptors; input comes from the supervisor."""

import _io
import builtins
import functools
import io
import os
import posix
import sys
from collections.abc import Callable

from _fumehood_shared import outputs

from _fumehood import descriptors, wire
from _fumehood.built_in import BuiltIn

_CHUNK = 1 << 16
_OUTPUTS = ((1, "stdout", "surrogateescape"), (2, "stderr", "backslashreplace"))
_READ_AND_APPEND = ("a+", "+a", "a+b", "ab+", "a+t", "at+")

_open, _read = io.open, os.read


class _Appending(io.FileIO):
    """For "a+". With O_APPEND, the C library moves to the end when it is asked where it is."""

    def __init__(self, file: str, closefd: bool, opener: Callable[[str, int], int] | None) -> None:
        opener = opener or os.open
        super().__init__(
            file, "a+", closefd, lambda path, flags: opener(path, flags & ~os.O_APPEND)
        )

    def write(self, data: bytes) -> int:
        self.seek(0, os.SEEK_END)
        return super().write(data)


class _Input(io.RawIOBase):
    name, mode = "<stdin>", "rb"

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def readinto(self, buffer: memoryview) -> int:
        space = memoryview(buffer).cast("B")
        data = read(self._fd, len(space))
        space[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: read(self._fd, _CHUNK), b""))


@functools.wraps(_read)
def read(fd, length, /):
    if descriptors.target(fd) == 0 and length > 0:
        return wire.ask(op="stdin", size=min(length, _CHUNK))["data"]
    return _read(fd, length)


@functools.wraps(_open)
def open(
    file,
    mode="r",
    buffering=-1,
    encoding=None,
    errors=None,
    newline=None,
    closefd=True,
    opener=None,
):
    name = os.fspath(file) if getattr(type(file), "__fspath__", None) else file
    device = descriptors.DEVICES.get(name, name) if type(name) is str else name
    if type(device) is int and device in (1, 2):
        # `sys.stdout` and `sys.stderr` go on using these descriptors.
        name, closefd = device, False
    if device == os.devnull:
        # It cannot seek, which the modes "a" and "+" need.
        mode = mode.replace("a", "w").replace("+", "")
        return _open(name, mode, buffering, encoding, errors, newline, closefd, descriptors.open)
    if type(device) is int and 0 in (device, descriptors.target(device)) and "r" in mode:
        stream = _Input(device) if buffering == 0 else io.BufferedReader(_Input(device), _CHUNK)
    elif mode in _READ_AND_APPEND and not isinstance(name, int):
        stream = _Appending(name, closefd, opener)
        stream = stream if buffering == 0 else io.BufferedRandom(stream)
    else:
        return _open(name, mode, buffering, encoding, errors, newline, closefd, opener)
    if "b" not in mode:
        stream = io.TextIOWrapper(stream, encoding, errors, newline, buffering == 1)
        stream.mode = mode
    return stream


def install() -> None:
    builtins.open = io.open = _io.open = BuiltIn(open)
    os.read = posix.read = BuiltIn(read)
    for number, name, errors in _OUTPUTS:
        stream = _output(number, name, errors)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    _reset_input()


def begin_run() -> None:
    """Each run has its own standard input, and outputs that no earlier run has closed."""
    descriptors.restore_standard()
    _reset_input()
    for number, name, errors in _OUTPUTS:
        outputs.reopen(name, functools.partial(_output, number, name, errors))


def _output(number: int, name: str, errors: str) -> io.TextIOWrapper:
    raw = io.FileIO(number, "w", closefd=False)
    raw.name = f"<{name}>"
    stream = io.TextIOWrapper(raw, "utf-8", errors, newline="\n", write_through=True)
    stream.mode = "w"
    return stream


def _reset_input() -> None:
    stream = open(0, encoding="utf-8", errors="surrogateescape", newline="\n")
    sys.stdin = sys.__stdin__ = stream


def flush() -> bool:
    """Flush whatever the program has made its output, and say whether that went well."""
    well = True
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except Exception:
            well = False
    return well
