"""The daemon's socket, and what it bears from a stranger before the token has been checked."""

import asyncio
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fumehood._base.errors import FumehoodError
from fumehood.sandbox.policy.hosts import authority

_HEAD_SECONDS = 30
_LARGEST_HEAD = 1 << 16


@contextmanager
def on_port(host: str, port: int) -> Iterator[tuple[socket.socket, str]]:
    """The listening socket and its URL."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "it is not an address of this machine"
        raise FumehoodError(
            f"cannot listen on {authority(host, port)}: {cause}. Choose another --port or --host."
        ) from None
    with listener:
        yield listener, f"http://{authority(host, listener.getsockname()[1])}"


@contextmanager
def on_path(path: str) -> Iterator[tuple[socket.socket, str]]:
    """The same, for a Unix socket that only this user can open."""
    path = os.path.abspath(path)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_if_abandoned(path)
            os.fchmod(listener.fileno(), 0o600)
            listener.bind(path)
            listener.listen()
        except OSError as error:
            raise FumehoodError(f"cannot listen on {path}: {error.strerror or error}") from None
        try:
            yield listener, f"unix:{path}"
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)


def _remove_if_abandoned(path: str) -> None:
    """A daemon that was killed leaves its socket behind."""
    if os.path.exists(path) and stat.S_ISSOCK(os.lstat(path).st_mode):
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(path)
            except ConnectionRefusedError:
                os.unlink(path)


class BoundedProtocol(HttpToolsProtocol):
    """Uvicorn's own would wait for ever for a request's headers, and keep any amount of them."""

    _head_timer: asyncio.TimerHandle | None = None
    _head_size = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._have_head()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_timer:
            self._head_size += len(data)
            if self._head_size > _LARGEST_HEAD:
                self.transport.close()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_head()

    def on_headers_complete(self) -> None:
        self._have_head()
        super().on_headers_complete()

    def _await_head(self) -> None:
        if not self._head_timer:
            self._head_timer = self.loop.call_later(_HEAD_SECONDS, self.transport.close)

    def _have_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer, self._head_size = None, 0
