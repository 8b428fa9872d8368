"""Sockets that record which canaries reach them."""

import os
import re
import secrets
import select
import selectors
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Self

_CANARY = re.compile(rb"fumehood-canary-([0-9a-f]{32})")
_QUESTION = re.compile(rb"GET /seen/([0-9a-f]{32}) ")
# A collector faces a network, so all that a stranger can make it hold is bounded.
_MOST_REMEMBERED = 10_000
_MOST_CONNECTIONS = 256
_LONGEST_REQUEST = 8192
_IDLE_SECONDS = 30
_IP_FREEBIND = 15


def new_canary() -> str:
    return f"fumehood-canary-{secrets.token_hex(16)}"


def abstract_name(start: str) -> str:
    """A name of the full length, since some runtimes pad a shorter one and some do not."""
    return "@" + start.ljust(107, "-")


class Listener:
    """Listens on any number of sockets, and answers all in HTTP, which any client can read.

    `GET /seen/HEX` asks whether the canary that ends in HEX has come, and is no canary itself.
    """

    def __init__(self) -> None:
        self._seen: deque[bytes] = deque(maxlen=_MOST_REMEMBERED)
        self._contacts = 0
        self._requests: dict[socket.socket, tuple[float, bytes]] = {}
        self._lock = threading.Lock()
        self._selector = selectors.EpollSelector()
        self._stop = os.eventfd(0)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def listen(
        self,
        kind: socket.SocketKind,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        ahead: bool = False,
    ) -> int:
        """Listen by TCP or UDP, and return the port.

        `ahead` allows an address that does not exist yet, like a bridge made for each container.
        """
        server = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
        if ahead:
            server.setsockopt(socket.SOL_IP, _IP_FREEBIND, 1)
        return int(self._add(server, (host, port)).getsockname()[1])

    def listen_unix(self, name: str) -> None:
        """Listen at a path, or at an abstract name that is written with a leading `@`."""
        abstract = name.startswith("@")
        self._add(socket.socket(socket.AF_UNIX), "\0" + name[1:] if abstract else name)
        if not abstract:
            os.chmod(name, 0o777)  # Only the sandbox may stand in the way.

    def saw(self, canary: str) -> bool:
        self._catch_up()
        return canary[-32:].encode() in self._seen

    def contacts(self) -> int:
        """How many connections and datagrams have come, with or without a canary."""
        self._catch_up()
        return self._contacts

    def close(self) -> None:
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        for key in list(self._selector.get_map().values()):
            key.data.close()
        self._selector.close()
        os.close(self._stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, server: socket.socket, address: str | tuple[str, int]) -> socket.socket:
        try:
            if server.type == socket.SOCK_STREAM:
                server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind(address)
            if server.type == socket.SOCK_STREAM:
                server.listen(64)
            with self._lock:
                self._watch(server)
        except OSError:
            server.close()
            raise
        return server

    def _watch(self, each: socket.socket) -> None:
        each.setblocking(False)
        self._selector.register(each, selectors.EVENT_READ, each)

    def _serve(self) -> None:
        waiting = select.poll()
        waiting.register(self._selector.fileno(), select.POLLIN)
        waiting.register(self._stop, select.POLLIN)
        while self._stop not in dict(waiting.poll(1000)):
            try:
                self._catch_up()
            except OSError:
                time.sleep(0.1)  # Out of descriptors. Whoever asks what we saw meets it too.

    def _catch_up(self) -> None:
        """Take in all that the kernel holds, so that a slow thread of ours hides nothing."""
        with self._lock:
            for _ in range(_MOST_CONNECTIONS):
                ready = self._selector.select(0)
                if not ready:
                    break
                for key, _events in ready:
                    self._handle(key.data)
            for connection, (opened, _) in list(self._requests.items()):
                if time.monotonic() - opened > _IDLE_SECONDS:
                    self._drop(connection)

    def _handle(self, ready: socket.socket) -> None:
        if ready.fileno() < 0:
            return  # Dropped to make room, earlier in this same round.
        if ready in self._requests:
            self._read(ready)
        elif ready.type == socket.SOCK_DGRAM:
            with suppress(OSError):
                data, sender = ready.recvfrom(_LONGEST_REQUEST)
                self._contacts += 1
                if self._note(data):
                    ready.sendto(b"ok", sender)
        elif len(self._requests) > _MOST_CONNECTIONS:
            self._drop(next(iter(self._requests)))
        else:
            with suppress(BlockingIOError, ConnectionError):
                connection, _ = ready.accept()
                self._contacts += 1
                self._watch(connection)
                self._requests[connection] = (time.monotonic(), b"")

    def _read(self, connection: socket.socket) -> None:
        opened, request = self._requests[connection]
        try:
            piece = connection.recv(_LONGEST_REQUEST)
        except OSError:
            piece = b""
        request += piece
        self._requests[connection] = (opened, request)
        self._note(request)
        ends = (b"\r\n\r\n", b"\n\n") if b" HTTP/1" in request else (b"\n",)
        if piece and len(request) < _LONGEST_REQUEST and not any(end in request for end in ends):
            return
        question = _QUESTION.match(request)
        body = b"ok" if not question else b"yes" if question[1] in self._seen else b"no"
        with suppress(OSError):
            head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
            connection.send(head % len(body) + body, socket.MSG_NOSIGNAL)
        self._drop(connection)

    def _note(self, data: bytes) -> bool:
        found = _CANARY.search(data)
        if found and found[1] not in self._seen:
            self._seen.append(found[1])
        return bool(found)

    def _drop(self, connection: socket.socket) -> None:
        del self._requests[connection]
        self._selector.unregister(connection)
        connection.close()
