"""The server's end of a guest's TLS."""

import io
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from fumehood.sandbox.broker.transport import CHUNK

HANDSHAKE = b"\x16"  # The first byte of every TLS connection, and of no HTTP request.
UNRECOGNISED_NAME = b"\x15\x03\x03\x00\x02\x02\x70"  # The fatal alert, as a whole record.
_RECORD_HEAD, _MESSAGE_HEAD, _VERSION_AND_RANDOM = 5, 4, 34
_SERVER_NAME = b"\0\0"

_T = TypeVar("_T")


def server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.num_tickets = 0
    context.set_alpn_protocols(["http/1.1"])
    return context


class TlsStream:
    """TLS over a socket that stays its owner's, who can still shut it down from another thread."""

    def __init__(self, client: socket.socket, context: ssl.SSLContext, received: bytes) -> None:
        self._client = client
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._incoming.write(received)
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def handshake(self) -> None:
        self._drive(self._session.do_handshake)

    def recv(self, size: int, /) -> bytes:
        try:
            return self._drive(lambda: self._session.read(size))
        except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
            return b""

    def sendall(self, data: bytes, /) -> None:
        self._drive(lambda: self._session.write(data))

    def finish(self) -> None:
        """Say that nothing was cut off. We do not wait for the client to say the same."""
        with suppress(ssl.SSLError):
            self._session.unwrap()
        self._flush()

    def _drive(self, step: Callable[[], _T]) -> _T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                pass
            finally:
                self._flush()
            if data := self._client.recv(CHUNK):
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    def _flush(self) -> None:
        if data := self._outgoing.read():
            self._client.sendall(data)


def read_hello(client: socket.socket, received: bytes) -> tuple[bytes, str | None]:
    """Read a ClientHello without answering it. Returns all that was read, and the host it names.

    `ssl` could tell the name only in mid-handshake, and prints a malformed one to our stderr.
    """
    hello, start = b"", 0
    while len(hello) < _MESSAGE_HEAD + int.from_bytes(hello[1:_MESSAGE_HEAD]):
        body = start + _RECORD_HEAD
        end = body + int.from_bytes(received[body - 2 : body])
        if end <= len(received):  # The message may be spread over several records.
            hello, start = hello + received[body:end], end
        elif len(received) <= CHUNK and (data := client.recv(CHUNK)):
            received += data
        else:
            break
    return received, _server_name(hello)


def _server_name(hello: bytes) -> str | None:
    """The layout is in RFC 8446, section 4.1.2, and RFC 6066, section 3."""
    fields = io.BytesIO(hello[_MESSAGE_HEAD + _VERSION_AND_RANDOM :])
    for length_size in (1, 2, 1):  # The session's id, the ciphers and the compression methods.
        _vector(fields, length_size)
    extensions = _vector(fields, 2)
    while kind := extensions.read(2):
        extension = _vector(extensions, 2)
        if kind == _SERVER_NAME:
            names = _vector(extension, 2)
            names.read(1)  # Its type, of which there is only one.
            return _vector(names, 2).read().decode("latin-1").lower().removesuffix(".") or None
    return None


def _vector(source: io.BytesIO, length_size: int) -> io.BytesIO:
    return io.BytesIO(source.read(int.from_bytes(source.read(length_size))))
