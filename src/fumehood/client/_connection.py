"""HTTP to a daemon, on connections that are kept between calls.

It uses `http.client`, since a request through httpx would take longer than the run.
"""

import http.client
import ipaddress
import json
import os
import select
import socket
import sys
import threading
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self
from urllib.parse import urlsplit

from fumehood._base.cache import cache_path
from fumehood._base.errors import FumehoodError
from fumehood._base.files import read_text
from fumehood.client._shapes import misfit
from fumehood.sandbox.errors import FileError, PolicyError, SandboxError

DEFAULT_PORT = 8765
# The daemon keeps a connection twice as long, so it never closes one that we are about to use.
KEEP_SECONDS = 30
# Input goes in pieces of this size, which a daemon takes however busy it is.
PIECE = 1 << 16
_MOST_KEPT = 64
_CONNECT_SECONDS = 10
# A silent connection is probed after 30 s, and given up a minute later.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
# The last three are what `http.client` raises when an answer announces an absurd length.
_BROKEN = (OSError, http.client.HTTPException, ValueError, OverflowError, MemoryError)
_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_kept: dict[str, deque[tuple[http.client.HTTPConnection, float]]] = defaultdict(deque)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_kept.clear)


def token_file() -> str:
    """Where a daemon keeps the token that it made."""
    return cache_path("daemon", "token")


def checked_token(token: str, source: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()) or " " in token:
        raise SandboxError(f"{source} must be one word of printable ASCII")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Full(SandboxError):
    """The daemon has no room for this now."""


class Conflict(SandboxError):
    """What was asked does not fit the state that a session is in."""


_ERRORS: dict[str, type[FumehoodError]] = {
    "policy": PolicyError,
    "full": Full,
    "conflict": Conflict,
}


def error_from(error: dict[str, Any]) -> FumehoodError:
    """The exception that the sandbox would have raised here, from the daemon's account of it."""
    if not (isinstance(error["message"], str) and error["message"]):
        raise ValueError("an error without a message")
    if error["type"] == "file":
        return FileError(error["message"], error.get("errno"))
    return _ERRORS.get(error["type"], SandboxError)(error["message"])


class Endpoint:
    """A daemon's address and token. Safe from any thread."""

    def __init__(self, url: str | None, token: str | None) -> None:
        self._url = url or os.environ.get("FUMEHOOD_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"
        try:
            self._parts = parts = urlsplit(self._url)
            if parts.scheme == "unix":
                sound = bool(parts.path) and not parts.netloc
            else:
                sound = parts.scheme in ("http", "https") and bool(parts.hostname)
                sound = sound and parts.port != 0 and "@" not in parts.netloc
        except ValueError:
            sound = False
        if not sound:
            raise SandboxError(
                f"a daemon's URL looks like http://127.0.0.1:{DEFAULT_PORT} or unix:/path/to/socket"
            )
        self._prefix = "" if parts.scheme == "unix" else parts.path.rstrip("/")
        token = token or os.environ.get("FUMEHOOD_TOKEN") or self._saved_token()
        self._headers = {"Authorization": f"Bearer {checked_token(token, 'the token')}"}

    def json(
        self, method: str, path: str, body: bytes | None = None, shape: object = object
    ) -> Any:
        with self.request(method, path, body) as response:
            return self.checked(self.decode(self.read(response) or b"null"), shape)

    def download(self, path: str) -> bytes:
        """A file may hold anything, so only its media type tells it from a proxy's page."""
        with self.request("GET", path) as response:
            if response.headers.get_content_type() != "application/octet-stream":
                raise self._misshapen("its answer is not a file")
            return self.read(response)

    def delete(self, path: str) -> None:
        with suppress(FumehoodError):  # It expired, or has gone with its daemon.
            self.json("DELETE", path)

    def delete_with(
        self, holder: object, path: str, unless: Callable[[], object] = bool
    ) -> "weakref.finalize[[], Any]":
        """Delete what is at `path` once `holder` is collected, or this process exits."""
        owner = os.getpid()

        def release() -> None:
            if os.getpid() != owner or unless():  # A fork must leave its parent's things alone.
                return
            if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
                threading.Thread(target=self.delete, args=(path,), daemon=False).start()
            else:
                self.delete(path)

        return weakref.finalize(holder, release)

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        connection: http.client.HTTPConnection | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """A successful response. Leaving it unread hangs up, which stops the daemon's work."""
        connection = connection or self._take()
        try:
            with self._reporting():
                try:
                    connection.request(method, self._prefix + path, body, self._headers)
                except (BrokenPipeError, ConnectionResetError):
                    if connection.sock is None:
                        raise
                    # It may have refused the request without waiting for the whole body.
                response = connection.getresponse()
            if response.status >= 300:
                raise self._refusal(response)
            yield response
        except BaseException:
            connection.close()
            raise
        if response.isclosed() and connection.sock and len(_kept[self._url]) < _MOST_KEPT:
            _kept[self._url].append((connection, time.monotonic()))
        else:
            connection.close()

    def read(self, response: http.client.HTTPResponse) -> bytes:
        with self._reporting():
            return response.read()

    def messages(self, response: http.client.HTTPResponse) -> Iterator[Any]:
        while True:
            with self._reporting():
                line = response.readline()
            if not line.endswith(b"\n") and line[:1] in (b"", b"{"):  # Anything else is no daemon.
                raise SandboxError(f"the daemon at {self._url} hung up before the run ended")
            yield self.checked(self.decode(line), {"type": str})

    def decode(self, data: bytes) -> Any:
        with self.parsing("its answer is not JSON"):
            return json.loads(data)

    def checked(self, answer: Any, shape: object) -> Any:
        if cause := misfit(answer, shape):
            raise self._misshapen(cause)
        return answer

    @contextmanager
    def parsing(self, cause: str = "a part of its answer is malformed") -> Iterator[None]:
        """Around taking an answer apart, and never around the caller's own code."""
        try:
            yield
        except _MISSHAPEN:
            raise self._misshapen(cause) from None

    def _misshapen(self, cause: str) -> SandboxError:
        return SandboxError(
            f"{self._url} does not answer as a fumehood daemon does: {cause}. "
            "Is it another program, or an older version?"
        )

    def _refusal(self, response: http.client.HTTPResponse) -> FumehoodError:
        body = self.read(response)
        try:
            return error_from(json.loads(body)["error"])
        except _MISSHAPEN:
            return SandboxError(f"{self._url} answered {response.status}. Is it a fumehood daemon?")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (ConnectionRefusedError, FileNotFoundError):
            raise SandboxError(
                f"no daemon listens at {self._url}. Start one with `fumehood serve`."
            ) from None
        except _BROKEN as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise SandboxError(f"cannot talk to the daemon at {self._url}: {cause}") from None

    def _take(self) -> http.client.HTTPConnection:
        while True:
            try:
                connection, since = _kept[self._url].pop()
            except IndexError:
                with self._reporting():
                    return self._connect()
            if time.monotonic() - since < KEEP_SECONDS and not readable(connection.sock, 0):
                return connection
            connection.close()

    def _connect(self) -> http.client.HTTPConnection:
        if self._parts.scheme == "unix":
            connection = http.client.HTTPConnection("localhost")
            connection.sock = socket.socket(socket.AF_UNIX)
            try:
                connection.sock.connect(self._parts.path)
            except OSError:
                connection.close()
                raise
            return connection
        secure = self._parts.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        connection = kind(self._parts.netloc, timeout=_CONNECT_SECONDS)
        connection.connect()
        # A run may be silent for as long as its policy allows, so only the kernel can tell.
        connection.sock.settimeout(None)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, amount in _KEEPALIVE.items():
            if hasattr(socket, option):
                connection.sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), amount)
        return connection

    def _saved_token(self) -> str:
        """The token of this user's own daemon, which must not be sent to another machine."""
        local = self._parts.scheme == "unix" or is_loopback(self._parts.hostname or "")
        if not (local and os.path.exists(token_file())):
            raise SandboxError(
                f"there is no token for {self._url}. Set FUMEHOOD_TOKEN to that daemon's, "
                "or start your own with `fumehood serve`."
            )
        return read_text(token_file())


class Lines:
    """A stream that lasts, and that another thread can hang up. Its end is a `SandboxError`."""

    def __init__(self, endpoint: Endpoint, path: str, body: bytes | None = None) -> None:
        self._connection = connection = endpoint._take()
        with ExitStack() as cleanup:
            response = cleanup.enter_context(endpoint.request("POST", path, body, connection))
            cleanup.callback(connection.close)  # Nobody else may get one that we might hang up.
            self._messages = endpoint.messages(response)
            self.first = next(self._messages)
            self._cleanup = cleanup.pop_all()

    def hang_up(self) -> None:
        if line := self._connection.sock:
            with suppress(OSError):
                socket.socket.shutdown(line, socket.SHUT_RDWR)  # Below any TLS, which is in use.

    def __iter__(self) -> Iterator[Any]:
        return self._messages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()


class Background:
    """Makes a request that nobody waits for, unless its last one is still under way."""

    def __init__(self) -> None:
        self._busy = threading.Lock()

    def __call__(self, request: Callable[[], object]) -> None:
        def send() -> None:
            try:
                with suppress(FumehoodError):  # The next call that is awaited reports it.
                    request()
            finally:
                self._busy.release()

        if self._busy.acquire(blocking=False):
            threading.Thread(target=send, daemon=True).start()


def readable(source: socket.socket | int, seconds: float) -> bool:
    if not hasattr(select, "poll"):  # Windows, where `select` has no limit on a number.
        return bool(select.select([source], [], [], seconds)[0])
    poll = select.poll()
    poll.register(source, select.POLLIN)
    return bool(poll.poll(seconds * 1000))
