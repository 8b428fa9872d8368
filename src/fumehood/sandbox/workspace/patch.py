"""A review's changes in the form that `git apply` reads."""

import base64
import difflib
import hashlib
import io
import os
import stat
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_LARGEST_TEXT = 1 << 20  # difflib's time grows with the square of the length.
_BYTES_A_LINE = 52


class Side(NamedTuple):
    mode: int
    data: bytes


def is_text(*sides: Side | None) -> bool:
    return all(len(e.data) <= _LARGEST_TEXT and b"\0" not in e.data for e in sides if e)


def diff(path: str, old: Side | None, new: Side | None, hash_name: str = "sha1") -> bytes:
    """None stands for no file. git takes a binary change only with its repository's hash."""
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return diff(path, old, None, hash_name) + diff(path, None, new, hash_name)
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    before, after = (each.data if each else b"" for each in (old, new))
    lines = [b"diff --git %s %s\n" % (a, b)]
    if new and not old:
        lines.append(b"new file mode %o\n" % _mode(new))
    elif old and not new:
        lines.append(b"deleted file mode %o\n" % _mode(old))
    elif old and new and _mode(old) != _mode(new):
        lines.append(b"old mode %o\nnew mode %o\n" % (_mode(old), _mode(new)))
    elif before == after:
        return b""  # git records no other part of a mode.
    if before != after and is_text(old, new):
        names = a if old else b"/dev/null", b if new else b"/dev/null"
        texts = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
        for line in difflib.diff_bytes(difflib.unified_diff, *texts, *names):
            lines.append(
                line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            )
    elif before != after:
        blobs = _blob(old, hash_name), _blob(new, hash_name)
        lines += [b"index %s..%s\nGIT binary patch\n" % blobs, *_literal(after)]
    return b"".join(lines)


def _mode(side: Side) -> int:
    return 0o120000 if stat.S_ISLNK(side.mode) else 0o100755 if side.mode & 0o100 else 0o100644


def _blob(side: Side | None, hash_name: str) -> bytes:
    data = b"blob %d\0" % len(side.data) + side.data if side else b""
    digest = hashlib.new(hash_name, data, usedforsecurity=False).hexdigest().encode()
    return digest if side else b"0" * len(digest)


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), _BYTES_A_LINE):
        piece = packed[start : start + _BYTES_A_LINE]
        length = ord("A") + len(piece) - 1 if len(piece) <= 26 else ord("a") + len(piece) - 27
        yield bytes([length]) + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = b"".join(
        bytes([each]) if 32 <= each < 127 and each not in b'"\\' else b"\\%03o" % each
        for each in raw
    )
    return raw if escaped == raw and b" " not in raw else b'"%s"' % escaped
