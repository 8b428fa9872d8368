"""Finding the sessions that a token's user has on a daemon."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from fumehood.client._connection import Endpoint
from fumehood.client._shapes import SESSIONS
from fumehood.sandbox.errors import SandboxError


class SessionInfo(NamedTuple):
    id: str
    """For `Sandbox.attach`."""
    labels: dict[str, str]
    language: str
    tier: str
    alive: bool
    running: bool
    age: float
    idle: float
    """The seconds since its last use."""
    runs: int
    cpu_time: float
    """The seconds of processor time of all its runs."""


def sessions(
    labels: Mapping[str, str] | None = None, *, url: str | None = None, token: str | None = None
) -> list[SessionInfo]:
    """Your open sessions that have all these labels, oldest first. Looking is not a use of them."""
    wanted = [("label", f"{name}={text}") for name, text in checked_labels(labels).items()]
    query = urlencode(wanted, errors="replace")
    found = Endpoint(url, token).json("GET", f"/v1/sessions?{query}", shape=SESSIONS)["sessions"]
    return [SessionInfo(*(each[name] for name in SessionInfo._fields)) for each in found]


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if labels is None:
        return {}
    if isinstance(labels, Mapping) and all(isinstance(e, str) for e in (*labels, *labels.values())):
        return dict(labels)
    raise SandboxError('labels map text to text, as in {"chat": "42"}')
