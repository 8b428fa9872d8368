"""Reads git's index. We do not ask git, since it would act on the repository's configuration."""

import struct
from contextlib import suppress
from typing import NamedTuple

_HASH_SIZES = (20, 32)  # SHA-1's and SHA-256's. The file does not say which it has.
_MODE, _HASH = 24, 40  # Where they begin in an entry. All else before the hash is from `stat`.
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF  # In the first flags.
_SKIP_WORKTREE = 0x4000  # In the extended ones.


class Entry(NamedTuple):
    name: bytes
    staged: bytes  # Its mode, its hash and its flags.
    skips_worktree: bool


def entries(index: bytes) -> list[Entry]:
    """Empty if we cannot read them all, as in a split index, which keeps most in another file."""
    for hash_size in _HASH_SIZES:
        with suppress(struct.error, ValueError, IndexError):
            return _entries(index, hash_size)
    return []


def _entries(index: bytes, hash_size: int) -> list[Entry]:
    magic, version, count = struct.unpack_from(">4sII", index)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index that we know")
    found, start, name, named = [], 12, b"", 0
    for _ in range(count):
        flags, extended = struct.unpack_from(">HH", index, at := start + _HASH + hash_size)
        at, extended = (at + 4, extended) if flags & _EXTENDED else (at + 2, 0)
        staged = index[start + _MODE : start + _MODE + 4] + index[start + _HASH : at]
        kept, at = _shared_start(index, at, name) if version == 4 else (b"", at)
        name = kept + index[at : (end := index.index(b"\0", at))]
        if not name or min(len(name), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError("its hashes have another size")
        if (named := named + len(name)) > 8 * len(index):
            raise ValueError("its shortened names would fill our memory")
        found.append(Entry(name, staged, bool(extended & _SKIP_WORKTREE)))
        start = end + 1 if version == 4 else start + ((end - start + 8) & ~7)
    return [] if index[start : start + 4] == b"link" else found


def _shared_start(index: bytes, at: int, previous: bytes) -> tuple[bytes, int]:
    """Version 4 begins a name with how much of the previous one to drop, seven bits to a byte."""
    dropped = index[at] & 0x7F
    while index[at] & 0x80 and dropped <= len(previous):
        at += 1
        dropped = (dropped + 1) << 7 | index[at] & 0x7F
    if dropped > len(previous):
        raise ValueError("it drops more than there is")
    return previous[: len(previous) - dropped], at + 1
