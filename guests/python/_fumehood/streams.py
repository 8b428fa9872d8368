"""The standard streams. Output goes to real descriptors; input comes from the supervisor."""

import _io
import builtins
import functools
import io
import os
import posix
import sys
from collections.abc import Callable

from _fumehood import wire

_CHUNK = 1 << 16
_DEVICES = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
_DEVICES |= {f"/dev/fd/{number}": number for number in range(3)}
_READ_AND_APPEND = ("a+", "+a", "a+b", "ab+", "a+t", "at+")

_open, _read = io.open, os.read


class _BuiltIn(staticmethod):
    """Like a built-in function, it does not bind when a class holds it."""

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__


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

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: memoryview) -> int:
        space = memoryview(buffer).cast("B")
        data = read(0, len(space))
        space[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: read(0, _CHUNK), b""))


class _Null(io.RawIOBase):
    name = os.devnull

    def readable(self) -> bool:
        return True

    writable = readable

    def readinto(self, buffer: memoryview) -> int:
        return 0

    def write(self, data: bytes) -> int:
        return memoryview(data).nbytes


@functools.wraps(_read)
def read(fd, length, /):
    if fd == 0 and length > 0:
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
    device = _DEVICES.get(name, name) if type(name) is str else name
    if type(device) is int and device in (1, 2):
        # These descriptors serve the session's later runs too, and cannot be opened again.
        name, closefd = device, False
    if device == os.devnull:
        stream = _Null() if buffering == 0 or "r" not in mode else io.BufferedReader(_Null())
    elif type(device) is int and device == 0 and "r" in mode:
        stream = _Input() if buffering == 0 else io.BufferedReader(_Input(), _CHUNK)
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
    builtins.open = io.open = _io.open = _BuiltIn(open)
    os.read = posix.read = _BuiltIn(read)
    for number, name, errors in (
        (1, "stdout", "surrogateescape"),
        (2, "stderr", "backslashreplace"),
    ):
        raw = io.FileIO(number, "w", closefd=False)
        raw.name = f"<{name}>"
        stream = io.TextIOWrapper(raw, "utf-8", errors, newline="\n", write_through=True)
        stream.mode = "w"
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    reset_input()


def reset_input() -> None:
    """Each run has its own standard input."""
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
