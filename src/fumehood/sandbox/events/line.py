"""The format of one line. Its hash covers its exact bytes, so nothing is left to interpretation."""

import hashlib
import json
from typing import Any, NamedTuple

SCHEMA = 1
LONGEST = 1 << 20
# Unfinished lines in a row. One `recovered` event must have room to list their hashes.
MOST_FRAGMENTS = 10_000
# How every line starts, and so how one that was cut short starts too.
START = b'{"schema":'

_HASH_KEY = b',"hash":"'
_ENDING_SIZE = len(_HASH_KEY) + 64 + len(b'"}')


class Link(NamedTuple):
    """An event's number and hash: all that the next event needs of it."""

    seq: int
    hash: str


ORIGIN = Link(0, "0" * 64)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write(previous: Link, event: dict[str, Any]) -> tuple[bytes, Link]:
    """The line that records `event` after `previous`, and its own link."""
    seq = previous.seq + 1
    fields = {"schema": SCHEMA, "seq": seq, **event, "prev": previous.hash}
    body = json.dumps(fields, separators=(",", ":")).encode()
    own = digest(body)
    return body[:-1] + _HASH_KEY + own.encode() + b'"}\n', Link(seq, own)


def read(line: bytes) -> dict[str, Any] | None:
    """The event on a line, or None unless the line is whole and matches its hash."""
    body = line[:-_ENDING_SIZE] + b"}"
    if line[-_ENDING_SIZE:] != _HASH_KEY + digest(body).encode() + b'"}':
        return None
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    seq = event.get("seq") if isinstance(event, dict) else None
    return event if type(seq) is int and abs(seq) < 2**63 else None


def is_fragment(line: bytes, start: bytes = START) -> bool:
    """Whether `line` could be what a write of JSON that begins with `start` left when cut short."""
    if not line or not (line.startswith(start) or start.startswith(line)):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False
