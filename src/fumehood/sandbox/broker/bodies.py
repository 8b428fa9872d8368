"""What is done to a body on its way through the broker, a piece at a time."""

import re
import zlib
from collections.abc import Iterable, Iterator

from fumehood.sandbox.broker.secrets import LONGEST_SPELLING, Scrubber
from fumehood.sandbox.broker.task import Failed, over
from fumehood.sandbox.broker.transport import CHUNK
from fumehood.sandbox.policy.model import Policy

# Every spelling of a secret is printable ASCII, so none can span any other byte.
_PRINTABLE = bytes(range(0x20, 0x7F))
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_MOST_ENCODINGS = 3


def limited(pieces: Iterable[bytes], policy: Policy, limit: str, used: int = 0) -> Iterator[bytes]:
    for piece in pieces:
        if (used := used + len(piece)) > getattr(policy, limit):
            raise over(policy, limit)
        yield piece


def scrubbed(pieces: Iterable[bytes], scrubber: Scrubber) -> Iterator[bytes]:
    """Passes each line on when it ends, and of a very long line all but a tail of fixed size.

    To hold back only what looks like the start of a secret would tell the guest that it is one.
    So where we cut depends on no value, nor on its length, nor on whether `scrubber` has any. If
    `pieces` raises, the tail is dropped: it may end in half a secret.
    """
    held = bytearray()
    for piece in pieces:
        whole_lines = piece.rstrip(_PRINTABLE)
        if whole_lines:
            yield scrubber.scrub(bytes(held) + whole_lines)
            held.clear()
        held += piece[len(whole_lines) :]
        if len(held) >= 2 * LONGEST_SPELLING:
            _, cut = scrubber.value_across(bytes(held), len(held) - LONGEST_SPELLING)
            yield scrubber.scrub(bytes(held[:cut]))
            del held[:cut]
    yield scrubber.scrub(bytes(held))


def decompressed(pieces: Iterable[bytes], encodings: str) -> Iterable[bytes]:
    """`encodings` is the Content-Encoding header. What we cannot read, we cannot scrub."""
    names = [name for name in re.findall(r"[^,\s]+", encodings.lower()) if name != "identity"]
    if len(names) > _MOST_ENCODINGS or set(names) - {"gzip", "x-gzip", "deflate"}:
        raise Failed(
            f"this host is named under secrets, and its response cannot be scrubbed: it ignored "
            f"Accept-Encoding, and used {encodings}"
        )
    for _ in names:
        pieces = _inflated(pieces)
    return pieces


def _inflated(pieces: Iterable[bytes]) -> Iterator[bytes]:
    inflater = None
    try:
        for data in pieces:
            more = bool(data)
            while more:
                if inflater is None or inflater.eof:  # gzip may have several members.
                    # Some servers leave zlib's header off "deflate". Its low bits are always 8.
                    has_header = data[0] == 0x1F or data[0] & 0x0F == 8
                    inflater = zlib.decompressobj(_ZLIB_OR_GZIP if has_header else -zlib.MAX_WBITS)
                yield (piece := inflater.decompress(data, CHUNK))
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                more = bool(data) or (len(piece) == CHUNK and not inflater.eof)
    except zlib.error as error:
        raise Failed(f"a compressed response is damaged: {error}") from None
    if inflater and not inflater.eof:
        raise Failed("a compressed response is cut short")
