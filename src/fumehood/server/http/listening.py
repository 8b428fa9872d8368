"""The daemon's socket."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fumehood._base.errors import FumehoodError
from fumehood.sandbox.policy.hosts import authority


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
