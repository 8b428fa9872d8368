"""Connections from the host to a port on the sandbox's own loopback.

The executor makes a socket in the sandbox's network and sends it out, and we connect it. No socket
of the host's network ever goes in, since its holder could connect it anew.
"""

import os
import socket
import threading
from contextlib import suppress

from fumehood._base import proc, sockets
from fumehood.sandbox import protocol
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.supervisor.supervisor import Supervisor
from fumehood.sandbox.supervisor.worker import CHUNK, readable

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_MOST_CONNECTIONS = 128  # At once. The rest wait their turn.
_PATIENCE = 30.0
_OVER = "this session is over"


def check_port(port: object, name: str = "port", least: int = 1) -> None:
    if type(port) is not int or not least <= port <= 65535:
        raise SandboxError(f"{name} is a number from {least} to 65535, not {port!r:.40}")
    if name == "port" and port == protocol.PROXY_PORT:
        raise SandboxError(f"port {port} is the sandbox's proxy, which only the guest may use")


class Ports:
    """Safe from any thread. The bytes pass through threads of its own, and never hold up limits."""

    def __init__(self, supervisor: Supervisor, worker_pidfd: int) -> None:
        proc.fill_standard_streams()
        self._supervisor, self._pidfd = supervisor, worker_pidfd
        self._ours, self._theirs = sockets.pair(packets=True)
        self._asking = threading.Lock()
        self._places = threading.Semaphore(_MOST_CONNECTIONS)
        self._lock = threading.RLock()  # Guards the next two.
        self._open: set[socket.socket] = set()
        self._over = False
        supervisor.loop.at_close(self._close)
        supervisor.detach()
        supervisor.loop.submit(lambda: supervisor.loop.watch(worker_pidfd, self._hang_up))

    def connect(self, port: int) -> socket.socket:
        """Raises `ConnectionRefusedError` if nothing listens there."""
        candidates = self._new_sockets()
        try:
            for each in candidates:
                with suppress(OSError, KeyError):
                    each.settimeout(_PATIENCE)
                    each.connect((_LOOPBACK[each.family], port))
                    each.settimeout(None)
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    candidates.remove(each)
                    return each
        finally:
            for each in candidates:
                each.close()
        raise ConnectionRefusedError(f"nothing listens on port {port} of the sandbox")

    def listen(self, host_port: int) -> socket.socket:
        try:
            listener = socket.create_server(("127.0.0.1", host_port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise SandboxError(f"cannot listen on 127.0.0.1:{host_port}: {cause}") from None
        listener.settimeout(None)
        return listener

    def forward(self, listener: socket.socket, port: int) -> None:
        """Until the session ends."""
        self._track(listener)
        threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()

    def _new_sockets(self) -> list[socket.socket]:
        supervisor = self._supervisor
        with self._asking:
            if self._over:
                raise SandboxError(_OVER)
            order = protocol.SendSockets()
            supervisor.loop.submit(lambda: supervisor.send(order, self._theirs.fileno()))
            if not readable(self._ours.fileno(), _PATIENCE):
                raise SandboxError(f"the sandbox did not answer within {_PATIENCE:g} s")
            data, descriptors = sockets.receive(self._ours, 1)
        if not data:
            raise SandboxError(_OVER)
        return [socket.socket(fileno=each) for each in descriptors]

    def _accept(self, listener: socket.socket, port: int) -> None:
        while self._places.acquire() and not self._over:
            try:
                client = listener.accept()[0]
            except OSError:  # The session has ended, or we are short of descriptors for now.
                self._places.release()
                threading.Event().wait(0 if self._over else 0.1)
            else:
                threading.Thread(target=self._relay, args=(client, port), daemon=True).start()
        self._places.release()
        self._forget(listener)

    def _relay(self, client: socket.socket, port: int) -> None:
        ends = [self._track(client)]
        with suppress(OSError, SandboxError):  # The client sees its connection closed.
            client.settimeout(None)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ends.append(server := self._track(self.connect(port)))
            inward = threading.Thread(target=_pump, args=(client, server), daemon=True)
            inward.start()
            _pump(server, client)
            inward.join()
        for each in ends:
            self._forget(each)
        self._places.release()

    def _track(self, connection: socket.socket) -> socket.socket:
        with self._lock:
            self._open.add(connection)
            if self._over:
                _shut_down(connection)
        return connection

    def _forget(self, connection: socket.socket) -> None:
        with self._lock:
            self._open.discard(connection)
            connection.close()

    def _hang_up(self) -> None:
        """Each thread then closes its own sockets."""
        self._supervisor.loop.unwatch(self._pidfd)
        with self._lock:
            self._over = True
            for each in self._open:
                _shut_down(each)
        sockets.stop_sending(self._theirs)

    def _close(self) -> None:
        self._hang_up()
        with self._asking:
            self._ours.close()
            self._theirs.close()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(CHUNK):
            sink.sendall(data, socket.MSG_NOSIGNAL)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        _shut_down(source)
        _shut_down(sink)


def _shut_down(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
