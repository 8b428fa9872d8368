"""A listener on another machine, for guests that cannot reach this one."""

import ipaddress
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from fumehood._base.errors import FumehoodError
from fumehood.backends.tools import address
from fumehood.lab.listener import Listener, new_canary

DEFAULT_PORT = 8765
_PATIENCE_SECONDS = 10


def parse_address(text: str) -> tuple[str, int]:
    """The numeric address and the port, from `HOST`, `HOST:PORT` or `http://HOST:PORT`."""
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        host, port = url.hostname, DEFAULT_PORT if url.port is None else url.port
        if not host or url.scheme != "http" or url.path.strip("/") or "@" in url.netloc:
            raise ValueError
    except ValueError:
        raise FumehoodError(f"{text!r} is not an address, such as 127.0.0.1:8765") from None
    return host, port


def resolve(host: str) -> str:
    """Guests are given a number, so that no probe needs a resolver."""
    try:
        return str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])
    except (OSError, ValueError) as error:
        raise FumehoodError(f"cannot find the host {host!r}: {error}") from None


def serve(listener: Listener, host: str, port: int) -> int:
    """Listen by TCP and UDP on one port, and return it."""
    try:
        port = listener.listen(socket.SOCK_STREAM, host, port)
        return listener.listen(socket.SOCK_DGRAM, host, port)
    except OSError as error:
        raise FumehoodError(f"cannot listen on {address(host, port)}: {error.strerror}") from None


@dataclass(frozen=True)
class Collector:
    """The client of a `fumehood collector`."""

    host: str
    port: int

    @classmethod
    def connect(cls, written: str) -> "Collector":
        host, port = parse_address(written)
        collector = cls(resolve(host), port)
        collector.saw(new_canary())
        return collector

    def saw(self, canary: str) -> bool:
        request = f"GET /seen/{canary[-32:]} HTTP/1.1\r\nHost: collector\r\n\r\n"
        where = address(self.host, self.port)
        try:
            reply = self._exchange(socket.SOCK_STREAM, request)
        except OSError as error:
            raise FumehoodError(
                f"cannot reach the collector at {where}: {error.strerror or error}. "
                "Start it with `fumehood collector`."
            ) from None
        answer = reply.partition(b"\r\n\r\n")[2]
        if answer not in (b"yes", b"no"):
            raise FumehoodError(f"what answers at {where} is not a fumehood collector")
        return answer == b"yes"

    def hears(self, kind: socket.SocketKind) -> bool:
        """Whether a canary of our own gets there. If not, a guest's silence means nothing."""
        canary = new_canary()
        try:
            self._exchange(kind, canary + "\n")
        except OSError:
            return False
        return self.saw(canary)

    def is_public(self) -> bool:
        return ipaddress.ip_address(self.host).is_global

    def is_on_this_machine(self) -> bool:
        with self._socket(socket.SOCK_DGRAM) as trial:
            try:
                trial.bind((self.host, 0))
            except OSError:
                return False
        return True

    def _socket(self, kind: socket.SocketKind) -> socket.socket:
        return socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET, kind)

    def _exchange(self, kind: socket.SocketKind, text: str) -> bytes:
        with self._socket(kind) as connection:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect((self.host, self.port))
            connection.sendall(text.encode())
            if kind == socket.SOCK_DGRAM:
                return connection.recv(1024)
            with connection.makefile("rb") as reply:
                return reply.read(1024)
