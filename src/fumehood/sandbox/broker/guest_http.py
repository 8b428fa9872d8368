"""Reads one HTTP request from a native guest, and writes its response.

The guest writes every byte of the request, so each read is bounded.
"""

import re
from collections.abc import Iterator
from typing import Protocol

import h11

from fumehood.sandbox.broker.messages import Refusal
from fumehood.sandbox.broker.transport import CHUNK, Headers, Response, header, in_chunks, without

LONGEST_HEAD = 1 << 16
_BODILESS = (204, 304)


class Stream(Protocol):
    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...


class GuestHttp:
    """A request that is not HTTP raises `h11.RemoteProtocolError`."""

    def __init__(self, stream: Stream, received: bytes = b"") -> None:
        self._stream, self._received = stream, received
        self._parser = h11.Connection(h11.SERVER, max_incomplete_event_size=LONGEST_HEAD)
        self.method = self.target = ""
        self.version = "1.1"
        self.headers: Headers = []
        self.answered = False  # Whether a response has begun, so that no other can be sent.
        self.complete = False  # Whether it has also ended.
        self.bytes_sent = 0
        self._body_ended = self._told_to_continue = False

    def read_head(self) -> bool:
        """False if the guest hung up without a request."""
        data = self._received
        while not (end := re.search(rb"\n\r?\n", data)) and len(data) <= LONGEST_HEAD:
            data += (more := self._stream.recv(CHUNK))
            if not more:
                break
        # h11 insists on a Host header, which some clients leave out.
        if end and b"\nhost:" not in data[: end.end()].lower():
            data = data.replace(b"\n", b"\nHost:\r\n", 1)
        # It also refuses a query that is not ASCII, which curl sends as it was typed.
        line, newline, rest = data.partition(b"\n")
        line = re.sub(rb"[\x80-\xff]", lambda byte: b"%%%02X" % byte[0][0], line)
        self._parser.receive_data(line + newline + rest)
        if not isinstance(head := self._next_event(), h11.Request):
            return False
        self.method, self.target = head.method.decode(), head.target.decode("latin-1")
        self.version = head.http_version.decode()
        self.headers = [(n.decode(), v.decode("latin-1")) for n, v in head.headers.raw_items()]
        return True

    @property
    def length(self) -> int | None:
        """Of the request's body, unless that comes in chunks. h11 has checked both headers."""
        if header(self.headers, "transfer-encoding"):
            return None
        return int(header(self.headers, "content-length") or 0)

    @property
    def unparsed(self) -> bytes:
        return self._parser.trailing_data[0]

    def read_piece(self) -> bytes:
        """The next piece of the body, and none at its end."""
        if self._parser.they_are_waiting_for_100_continue and not self._told_to_continue:
            self._told_to_continue = True
            self._stream.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        if not self._body_ended and isinstance(event := self._next_event(), h11.Data):
            return bytes(event.data)
        self._body_ended = True
        return b""

    def pieces(self) -> Iterator[bytes]:
        return iter(self.read_piece, b"")

    def read_body(self, limit: int) -> bytes | None:
        """None if it is over the limit."""
        body = bytearray()
        for piece in self.pieces():
            body += piece
            if len(body) > limit:
                return None
        return bytes(body)

    def accept_tunnel(self) -> None:
        self.answered = True
        self._stream.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")

    def respond(self, response: Response) -> None:
        """Each piece of the body goes out as it comes."""
        headers = without(response.headers, "connection", "keep-alive")
        body = response.body
        if self.method == "HEAD" or response.status in _BODILESS:
            body = ()
        elif response.length is None and self.version == "1.1":
            headers, body = [*headers, ("Transfer-Encoding", "chunked")], in_chunks(body)
        # Written as the server sent it, which h11 would refuse to do for a sloppy header.
        lines = [f"HTTP/1.1 {response.status} {response.reason}"]
        lines += [f"{name}: {value}" for name, value in headers]
        self.answered = True
        self._stream.sendall("\r\n".join([*lines, "Connection: close", "", ""]).encode("latin-1"))
        for piece in filter(None, body):
            self._stream.sendall(piece)
            self.bytes_sent += len(piece)
        self.complete = True

    def say(self, status: int, reason: str, body: bytes) -> None:
        # git shows the body of an error only if it is plain text.
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body)))]
        self.respond(Response(status, reason, headers, [body], len(body)))

    def refuse(self, refusal: Refusal) -> None:
        # Many clients show only the status line.
        reason = "fumehood: " + printable(refusal.error)
        self.say(403 if refusal.denied else 502, reason, f"{reason}\n".encode())

    def _next_event(self) -> object:
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(self._stream.recv(CHUNK))
        return event


def printable(text: str) -> str:
    return re.sub(r"[^ -~]", "?", text)
