"""The standard streams. Output goes to real descriptors; input comes from the supervisor."""

import io
import os
import sys

from _fumehood import wire

_CHUNK = 1 << 16


class _Output(io.FileIO):
    def write(self, data: bytes) -> int:
        # WASI takes 64 KiB at most, and a text stream ignores a short write.
        left = memoryview(data).cast("B")
        size = len(left)
        while left:
            left = left[os.write(self.fileno(), left[:_CHUNK]) :]
        return size


class _Input(io.RawIOBase):
    name = "<stdin>"

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: memoryview) -> int:
        data = wire.ask(op="stdin", size=len(buffer))["data"]
        buffer[: len(data)] = data
        return len(data)


def install() -> None:
    for number, name, errors in (
        (1, "stdout", "surrogateescape"),
        (2, "stderr", "backslashreplace"),
    ):
        raw = _Output(number, "w", closefd=False)
        raw.name = f"<{name}>"
        stream = io.TextIOWrapper(raw, "utf-8", errors, newline="\n", write_through=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def reset_input() -> None:
    """Each run has its own standard input."""
    reader = io.BufferedReader(_Input(), _CHUNK)
    sys.stdin = sys.__stdin__ = io.TextIOWrapper(reader, "utf-8", "surrogateescape", newline="\n")
