"""Reading files as people save them, and writing ours whole or not at all."""

from __future__ import annotations

import codecs
import errno
import os

from fumehood._base.errors import FumehoodError
from fumehood._base.startup import TYPE_CHECKING
from fumehood._base.units import format_size

if TYPE_CHECKING:
    from collections.abc import Iterator

    StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath, *, limit: int) -> bytes:
    """The file's content, refused if it is longer than `limit` bytes."""
    try:
        with open(path, "rb") as file:
            chunks = []
            left = limit + 1
            while left and (chunk := file.read(min(left, 1 << 20))):
                chunks.append(chunk)
                left -= len(chunk)
    except OSError as error:
        raise FumehoodError(f"cannot read {path or 'an empty path'}: {error.strerror}") from None
    if not left:
        raise FumehoodError(f"{path} is larger than the limit of {format_size(limit)}")
    return b"".join(chunks)


def decode_text(data: bytes, name: StrPath) -> str:
    """Text from UTF-8, or from UTF-16 with its mark, with every line ending as `\\n`."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FumehoodError(f"{name}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: StrPath, *, limit: int = 1 << 20) -> str:
    return decode_text(read_bytes(path, limit=limit), path)


def filled_parts(file: int, size: int, longest: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each part that is no hole, in pieces of at most `longest`."""
    end = 0
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Only a hole is left.
                return
            raise
        end = max(min(os.lseek(file, start, os.SEEK_HOLE), start + longest), start + 1)
        yield start, end - start


def write_atomic(path: StrPath, data: bytes, *, mode: int = 0o666) -> None:
    """Replace `path` in one step, so that a reader or a crash never sees half of it."""
    scratch = f"{os.fspath(path)}.{os.urandom(6).hex()}.tmp"
    try:
        try:
            with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(scratch, path)
        finally:
            if os.path.lexists(scratch):
                os.unlink(scratch)
    except OSError as error:
        raise FumehoodError(f"cannot write {path}: {error.strerror}") from None
