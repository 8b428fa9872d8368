"""A port on this machine's loopback, whose connections go through the daemon to a guest's."""

import binascii
import os
import socket
import threading
import time
from contextlib import suppress

from fumehood._base.errors import FumehoodError
from fumehood.client._callbacks import encode
from fumehood.client._connection import PIECE, Conflict, Endpoint, Lines, readable
from fumehood.client._shapes import WITH_AN_ID
from fumehood.sandbox.errors import SandboxError

_LOOK_UP_EVERY = 0.5
_MOST_CONNECTIONS = 128  # At once. The rest wait their turn.


class ForwardedPort:
    def __init__(self, endpoint: Endpoint, session_path: str, port: int, host_port: int) -> None:
        for name, number, least in (("port", port, 1), ("host_port", host_port, 0)):
            if type(number) is not int or not least <= number <= 65535:
                raise SandboxError(f"{name} is a number from {least} to 65535, not {number!r:.40}")
        self._endpoint, self._path = endpoint, f"{session_path}/connections"
        self._request = encode({"port": port})
        try:
            self._listener = socket.create_server(("127.0.0.1", host_port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise SandboxError(f"cannot listen on 127.0.0.1:{host_port}: {cause}") from None
        try:
            endpoint.json("POST", f"{session_path}/ports", self._request)
        except BaseException:
            self._listener.close()
            raise
        self._listener.setblocking(False)
        self.number: int = self._listener.getsockname()[1]
        self._closed = False
        self._open: set[Lines] = set()
        self._places = threading.Semaphore(_MOST_CONNECTIONS)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        _shut_down(self._listener)
        self._listener.close()
        for lines in list(self._open):
            lines.hang_up()

    def _accept(self) -> None:
        while self._places.acquire() and not self._closed:
            try:
                readable(self._listener, _LOOK_UP_EVERY)  # Not every system wakes it at a close.
                near = self._listener.accept()[0]
            except (OSError, ValueError) as error:
                self._places.release()
                if not isinstance(error, BlockingIOError):  # Closed, or short of descriptors.
                    time.sleep(0.1)
            else:
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        """If the daemon refuses it, whoever has connected sees the connection closed."""
        with near, suppress(FumehoodError, OSError):
            near.setblocking(True)
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with Lines(self._endpoint, self._path, self._request) as lines:
                self._endpoint.checked(lines.first, WITH_AN_ID)
                self._open.add(lines)
                inward = threading.Thread(target=self._send, args=(near, lines), daemon=True)
                inward.start()
                try:
                    for line in () if self._closed else lines:
                        if line["type"] == "data":
                            with self._endpoint.parsing():
                                data = binascii.a2b_base64(line["base64"], strict_mode=True)
                            near.sendall(data)
                        elif line["type"] == "end":
                            near.shutdown(socket.SHUT_WR)
                finally:
                    self._open.discard(lines)
                    _shut_down(near)
                    inward.join()
        self._places.release()

    def _send(self, near: socket.socket, lines: Lines) -> None:
        path = f"{self._path}/{lines.first['id']}/input"
        try:
            while data := near.recv(PIECE):
                self._endpoint.json("PUT", path, data)
            self._endpoint.json("DELETE", path)
        except Conflict:
            pass  # The guest reads no more, and its last words may be on their way.
        except (FumehoodError, OSError):
            lines.hang_up()


def _shut_down(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
