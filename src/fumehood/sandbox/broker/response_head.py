"""Reads the head of a server's response, as leniently as curl does.

`http.client` drops every header after a sloppy one. If that loses Content-Encoding or
Transfer-Encoding, the guest gets a damaged body, in which no secret could be found to scrub.
"""

import re
from collections.abc import Iterator
from http.client import BadStatusLine, HTTPException, HTTPResponse, RemoteDisconnected

from fumehood.sandbox.policy.secrets import HEADER_NAME

_LONGEST_HEAD = 1 << 18
_STATUS_LINE = re.compile(r"HTTP/1\.[0-9][ \t]+([1-9][0-9][0-9])(?:[ \t]+(.*))?")
_LENGTH = re.compile(r"[0-9]{1,19}")
_SWITCHING_PROTOCOLS = 101
_BODILESS = (_SWITCHING_PROTOCOLS, 204, 304)


def read_head(response: HTTPResponse, method: str) -> list[tuple[str, str]]:
    """In place of `response.begin()`. Returns the headers, and leaves it ready to read the body."""
    while True:
        lines = _lines(response)
        if not (found := _STATUS_LINE.fullmatch(first := next(lines, ""))):
            raise BadStatusLine(first)
        response.status, response.reason, headers = int(found[1]), found[2] or "", _headers(lines)
        # The real response follows an interim one, such as 103 Early Hints.
        if response.status >= 200 or response.status == _SWITCHING_PROTOCOLS:
            break
    response.chunk_left = None
    bodiless = method == "HEAD" or response.status in _BODILESS
    response.chunked, response.length = (False, 0) if bodiless else _framing(headers)
    return headers


def _lines(response: HTTPResponse) -> Iterator[str]:
    """Up to the empty one."""
    room = _LONGEST_HEAD
    while (line := response.fp.readline(room)) not in (b"\r\n", b"\n"):
        if not (room := room - len(line)):
            raise HTTPException("the response's headers are too long")
        if not line.endswith(b"\n"):
            raise RemoteDisconnected("the server hung up before the end of its response's headers")
        yield re.sub(rb"[\r\0]", b" ", line).rstrip().decode("latin-1")


def _headers(lines: Iterator[str]) -> list[tuple[str, str]]:
    unfolded: list[str] = []
    for line in lines:
        if line.startswith((" ", "\t")) and unfolded:
            unfolded[-1] += " " + line.lstrip(" \t")
        else:
            unfolded.append(line)
    parts = ([part.strip(" \t") for part in line.partition(":")] for line in unfolded)
    return [(name, value) for name, colon, value in parts if colon and HEADER_NAME.fullmatch(name)]


def _framing(headers: list[tuple[str, str]]) -> tuple[bool, int | None]:
    """Whether the body comes in chunks, and otherwise its length if that is given."""

    def words(wanted: str) -> set[str]:
        values = ",".join(value for name, value in headers if name.lower() == wanted)
        return set(re.findall(r"[^,\s]+", values.lower()))

    if codings := words("transfer-encoding") - {"identity"}:
        if codings != {"chunked"}:
            raise HTTPException("the response has a Transfer-Encoding that was not asked for")
        return True, None
    lengths = {int(each) for each in words("content-length") if _LENGTH.fullmatch(each)}
    if len(lengths) > 1:
        raise HTTPException("the response has more than one Content-Length")
    return False, lengths.pop() if lengths else None
