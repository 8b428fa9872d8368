"""JSON written a piece at a time.

`json.dumps` would stop every other thread until it is done, and turns 16 MiB of control characters
into 96 MiB. It is ASCII, since a guest's text may hold a lone surrogate, which UTF-8 cannot.
"""

import binascii
import codecs
import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from json.encoder import encode_basestring_ascii as quote
from typing import Any

from fumehood.sandbox import values
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import LARGEST, Program
from fumehood.server import users
from fumehood.server.pacing import Pace, ThreadMeter

_SLICE = 3 << 14  # Base64 can be cut at multiples of three.
_MOST_PARTS = 1024
_Entries = Iterator[tuple[str | None, Any]]


@dataclass
class _Text:
    """A string that is never in memory whole."""

    slices: Iterable[str]


@dataclass(frozen=True)
class Encoded:
    """A client's data, as `values.encode` would write it. Parsed, it could be far larger."""

    json: bytes


class ClientProgram(Program):
    """Its inputs may be large, and the daemon has others to serve while they are written."""

    def _write(self, request: dict[str, object]) -> bytes:
        return encode_up_to(LARGEST, request | {"inputs": self.inputs}, users.current().pace)


def encode_up_to(limit: int, value: object, pace: Pace) -> bytes:
    """As `values.encode`, for a thread. It stops soon after `limit` bytes, so check the length."""
    meter, written = ThreadMeter(pace), io.BytesIO()
    for piece in pieces(value, exact=True):
        if written.tell():
            meter.rest()
        written.write(piece)
        if written.tell() > limit:
            break
    return written.getvalue()


def pieces(value: object, *, exact: bool = False) -> Iterator[bytes]:
    """As `json.dumps(values.to_json(value))`, or if `exact`, as `values.encode(value)`.

    A `Result` stands for its `to_dict()`. Each piece takes about a millisecond.
    """
    parts, size = [], 0
    for part in _parts(value, *((_exact, ",", ":") if exact else (_strict, ", ", ": "))):
        parts.append(part)
        if (size := size + len(part)) >= _SLICE or len(parts) >= _MOST_PARTS:
            yield "".join(parts).encode()
            parts, size = [], 0
    if parts:
        yield "".join(parts).encode()


def _parts(top: object, simple: Callable[[object], str], comma: str, colon: str) -> Iterator[str]:
    """With a stack of its own: nested generators would pass each part up through every level."""
    open_ones: list[tuple[_Entries, str]] = [(iter([(None, top)]), "")]
    separator = ""
    while open_ones:
        entries, closing = open_ones[-1]
        for key, value in entries:
            yield separator if key is None else f"{separator}{quote(key)}{colon}"
            separator = comma
            if type(value) is int and value.bit_length() < 64:
                yield repr(value)
            elif isinstance(value, str) and len(value) <= _SLICE:
                yield quote(value)
            elif isinstance(value, str | _Text):
                yield '"'
                for each in _slices(value) if isinstance(value, str) else value.slices:
                    yield quote(each)[1:-1]
                yield '"'
            elif isinstance(value, Encoded):
                yield from (each.decode() for each in _slices(value.json))
            elif inner := _opened(value):
                if len(open_ones) > values.DEEPEST_SENT + 2:  # The top, and the request itself.
                    raise ValueError("it is nested too deeply")
                open_ones.append((inner[0], inner[1][1]))
                separator = ""
                yield inner[1][0]
                break
            else:
                yield simple(value)
        else:
            open_ones.pop()
            separator = comma
            yield closing


def _opened(value: object) -> tuple[_Entries, str] | None:
    """A container's entries, and its brackets."""
    if isinstance(value, list | tuple):
        return ((None, each) for each in value), "[]"
    if isinstance(value, dict):
        return ((str(key), each) for key, each in value.items()), "{}"
    if isinstance(value, bytes):
        return iter([("$bytes", _base64(value))]), "{}"
    return (_fields(value), "{}") if isinstance(value, Result) else None


def _fields(result: Result) -> _Entries:
    emptied = result._with(stdout_bytes=b"", stderr_bytes=b"", value=None, displays=[])
    for name, small in emptied.to_dict().items():
        if name in ("stdout", "stderr"):
            data = getattr(result, f"{name}_bytes")
            decoder = _Decoder(data)
            yield name, _Text(decoder)
            if decoder.lossy:  # It has been written by now.
                yield f"{name}_base64", _base64(data)
        else:
            yield name, getattr(result, name) if name in ("value", "displays") else small


class _Decoder:
    """Slices of text, after which it knows whether the bytes were UTF-8."""

    def __init__(self, data: bytes) -> None:
        self._data, self.lossy = data, False

    def __iter__(self) -> Iterator[str]:
        position = 0
        for text in codecs.iterdecode(_slices(self._data), "utf-8", "replace"):
            again = text.encode()
            self.lossy = self.lossy or not self._data.startswith(again, position)
            position += len(again)
            yield text


def _base64(data: bytes) -> _Text:
    return _Text(binascii.b2a_base64(each, newline=False).decode() for each in _slices(data))


def _slices(whole: str | bytes) -> Iterator[Any]:
    return (whole[start : start + _SLICE] for start in range(0, len(whole), _SLICE))


def _strict(value: object) -> str:
    return json.dumps(values.to_json(value))


def _exact(value: object) -> str:
    finite = type(value) is float and value - value == 0
    return repr(value) if finite else values.encode(value).decode()
