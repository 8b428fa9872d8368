"""Large JSON, read a slice at a time.

Parsed, `[],` takes twenty times its size, and `json.loads` stops every other thread until it is
done. So the patterns here only find where to cut. `json` still checks each slice, which is then
written again as `values.encode` would write it, and its objects are dropped.
"""

import json
import re
from collections.abc import Callable, Iterator
from json.encoder import encode_basestring_ascii as quote
from typing import Any

from fumehood.sandbox import values

_SLICE = 1 << 13  # More than the digits of any integer that `json` takes.
_SMALLEST_PART = 64  # What even one bracket counts as, towards the next rest.
_BYTES_PER_NUMBER = 16  # A longer one is slow to convert, so counts as several items.
_CLOSERS = {"[": "]", "{": "}"}
_STRING = rb'"(?>(?:[^"\\]+|\\.)*)"'


def _container(depth: int) -> bytes:
    inner = b"|" + _container(depth - 1) if depth > 1 else b""
    return rb'[\[{](?>(?:[^"\[\]{}]+|%b%b)*)[\]}]' % (_STRING, inner)


# Whole entries of a list or an object, each with its comma. A deeper one is opened by hand.
_ENTRIES = re.compile(rb'(?s)(?>(?>(?:[^"\[\]{},]+|%b|%b)*),)*' % (_STRING, _container(6)))
# Up to a string's end, or else the last whole escape.
_CHARACTERS = re.compile(rb'(?:[^"\\]+|\\[^u]|\\u[0-9a-fA-F]{4})*')
_STRINGS = re.compile(_STRING, re.DOTALL)
_WORD = re.compile(rb"[-+.\w]*")
_SPACE = re.compile(rb"[ \t\r\n]*")


class TooDeep(ValueError):
    pass


class JsonReader:
    """For a thread. Like `json.loads`, it raises `ValueError` for what is not JSON."""

    def __init__(self, body: bytes, rest: Callable[[], None]) -> None:
        """`rest` is called every millisecond or so."""
        if (coding := json.detect_encoding(body)) != "utf-8":
            body = body.decode(coding, "surrogatepass").encode(errors="surrogatepass")
        self._body, self._at = body, 0
        self._rest, self._unrested = rest, 0
        self.items = 0
        """About how many have been read."""

    def peek(self) -> str:
        """The next character that is not white space. It is empty at the end."""
        self._at = self._end_of(_SPACE, len(self._body))
        return self._body[self._at : self._at + 1].decode("latin-1")

    def keys(self) -> Iterator[str]:
        """Those of the object that comes next. The caller reads each one's value."""
        self._expect("{")
        more = not self._take("}")
        while more:
            key = self.text()
            self._expect(":")
            self.items += 1
            yield key
            if more := not self._take("}"):
                self._expect(",")

    def text(self) -> str:
        """The string that comes next."""
        return "".join(self._slices_of_text())

    def parts(self) -> Iterator[str]:
        """The value that comes next, as compact ASCII."""
        closers: list[str] = []
        while True:
            self._count_work(0)
            self.items += 1
            if closer := _CLOSERS.get(first := self.peek()):
                if len(closers) >= values.DEEPEST_SENT:
                    raise TooDeep("it is nested too deeply")
                self._at += 1
                closers.append(closer)
                yield first
                if self.peek() != closer:
                    yield from self._up_to_a_value(closer)
                    continue
            elif first == '"':
                yield from self._quoted()
            else:
                yield self._word()
            while closers and self._take(closers[-1]):
                yield closers.pop()
            if not closers:
                return
            self._expect(",")
            yield ","
            yield from self._up_to_a_value(closers[-1])

    def finish(self) -> None:
        if self.peek():
            raise _malformed("Extra data")

    def _up_to_a_value(self, closer: str) -> Iterator[str]:
        """The small entries that come next, many at a time, and then the key of the one after."""
        while entries := self._read(self._end_of(_ENTRIES, _SLICE)):
            parsed = _parse(b"[%b]" if closer == "]" else b"{%b}", entries[:-1])
            if not parsed:
                raise _malformed("Expecting value")
            written = values.encode(parsed)
            bare = _STRINGS.sub(b"", written)
            self.items += max(sum(map(bare.count, b",[{")), len(bare) // _BYTES_PER_NUMBER)
            yield f"{written[1:-1].decode()},"
        if closer == "}":
            yield from self._quoted()
            self._expect(":")
            yield ":"

    def _word(self) -> str:
        """A number, or a word such as `null`."""
        if len(word := self._read(self._end_of(_WORD, _SLICE))) == _SLICE:
            raise ValueError("a number has too many digits")
        self.items += len(word) // _BYTES_PER_NUMBER
        return values.encode(_parse(b"%b", word)).decode()

    def _quoted(self) -> Iterator[str]:
        yield '"'
        for text in self._slices_of_text():
            yield quote(text)[1:-1]
        yield '"'

    def _slices_of_text(self) -> Iterator[str]:
        self._expect('"')
        while True:
            end = self._end_of(_CHARACTERS, _SLICE)
            if self._body.startswith(b'"', end):
                yield _parse(b'"%b"', self._read(end))
                self._at += 1
                return
            if end == len(self._body):
                raise _malformed("Unterminated string")
            while end > self._at and self._body[end] & 0xC0 == 0x80:  # Inside a UTF-8 character.
                end -= 1
            text = _parse(b'"%b"', self._read(end))
            if "\ud800" <= text[-1:] <= "\udbff" and self._body[end - 1] < 0x80 and text[:-1]:
                text, self._at = text[:-1], end - len(r"\ud800")  # It may be half of a pair.
            if not text:
                raise _malformed("Invalid escape or character in a string")
            yield text

    def _end_of(self, pattern: re.Pattern[bytes], most: int) -> int:
        match = pattern.match(self._body, self._at, self._at + most)
        assert match  # Each can match nothing.
        return match.end()

    def _read(self, end: int) -> bytes:
        data, self._at = self._body[self._at : end], end
        self._count_work(len(data))
        return data

    def _count_work(self, size: int) -> None:
        self._unrested += size + _SMALLEST_PART
        if self._unrested >= _SLICE:
            self._unrested = 0
            self._rest()

    def _take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise _malformed(f"Expecting {mark!r}")


def _parse(frame: bytes, data: bytes) -> Any:
    return json.loads((frame % data).decode(errors="surrogatepass"))


def _malformed(problem: str) -> ValueError:
    return json.JSONDecodeError(problem, "", 0)
