"""The server's end of a guest's TLS."""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from fumehood.sandbox.broker.transport import CHUNK

HANDSHAKE = b"\x16"  # The first byte of every TLS connection, and of no HTTP request.

_T = TypeVar("_T")


class _Session(ssl.SSLObject):
    named: str | None = None  # The host that the client asked for, by SNI.


def server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.num_tickets = 0  # So that each connection names its host anew.
    context.set_alpn_protocols(["http/1.1"])
    context.sslobject_class = _Session
    context.sni_callback = lambda session, name, _: setattr(session, "named", name)
    return context


class TlsStream:
    """TLS over a socket that stays its owner's, who can still shut it down from another thread."""

    def __init__(self, client: socket.socket, context: ssl.SSLContext, received: bytes) -> None:
        self._client = client
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._incoming.write(received)
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    @property
    def named(self) -> str | None:
        return _name_in(self._session)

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
    """Read a ClientHello without answering it. Returns its bytes, and the host that it names."""
    context, incoming = server_context(), ssl.MemoryBIO()
    session = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    data = received
    while data and len(received) <= CHUNK:
        incoming.write(data)
        try:
            session.do_handshake()
        except ssl.SSLWantReadError:
            if _name_in(session):
                break
            received += (data := client.recv(CHUNK))
        except ssl.SSLError:  # As it must, once it has the whole: this context has no certificate.
            break
    return received, _name_in(session)


def _name_in(session: ssl.SSLObject) -> str | None:
    assert isinstance(session, _Session)
    return session.named.lower().removesuffix(".") if session.named else None
