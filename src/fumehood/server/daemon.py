"""The daemon's process: it starts, says where it listens, and drains when it is told to stop."""

import asyncio
import ctypes
import functools
import gc
import os
import resource
import socket
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from types import FrameType
from typing import Any

import uvicorn

from fumehood.client._connection import KEEP_SECONDS, is_loopback
from fumehood.sandbox.policy.model import Policy
from fumehood.server.capacity import Capacity
from fumehood.server.demo.links import invite
from fumehood.server.demo.stage import planted_variable
from fumehood.server.http.app import make_app
from fumehood.server.http.connections import BoundedProtocol, Connections
from fumehood.server.service import Service
from fumehood.server.team import Team
from fumehood.server.threads import ThreadsByUser
from fumehood.server.token import VARIABLE, OneToken, check_out_of_sight, load_token
from fumehood.server.users import User

# For the last answers to reach their clients, after every run has been stopped.
_FAREWELL_SECONDS = 5
_SHORTEST_GOOD_TOKEN = 16
# Python's 5 ms would be added to each of a request's many steps while another thread computes.
_SWITCH_SECONDS = 0.0005
_SPARE_CONNECTIONS = 1024
_M_MMAP_THRESHOLD, _LARGE_BLOCK = -3, 1 << 19


def serve(
    policy: Policy,
    capacity: Capacity,
    listening: AbstractContextManager[tuple[socket.socket, str]],
    *,
    names: Sequence[str],
    mcp: bool,
    open_demo: bool = False,
    tokens_path: str | None = None,
) -> None:
    tokens: OneToken | Team
    if tokens_path is None:
        token, token_path = load_token(policy)
        tokens = OneToken(token, User(None, policy, capacity))
    else:
        if os.environ.pop(VARIABLE, ""):
            print(f"fumehood: with --tokens, {VARIABLE} lets nobody in", file=sys.stderr)
        check_out_of_sight(tokens_path, policy, "move the file")
        token, token_path, tokens = None, tokens_path, Team(tokens_path, policy, capacity)
    sys.setswitchinterval(_SWITCH_SECONDS)
    _return_large_blocks()
    with (
        listening as (listener, url),
        planted_variable(),
        closing(Service(policy, capacity)) as service,
    ):
        connections = Connections(_most_connections(capacity))
        service.metrics.watch("connections", "Open connections.", lambda: len(connections))
        protocol: Any = functools.partial(BoundedProtocol, connections)
        config = uvicorn.Config(
            make_app(service, tokens, names, mcp=mcp),
            http=protocol,
            ws="none",
            log_level="error",  # Any stranger can cause a warning.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=2 * KEEP_SECONDS,
            timeout_graceful_shutdown=_FAREWELL_SECONDS,
        )
        _warn(listener, token)
        gc.freeze()  # Or each full collection would pause every request to walk our libraries.
        greeting = _greeting(url, token, token_path, mcp, open_demo)
        _Server(config, service, tokens, greeting).run([listener])


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, service: Service, tokens: OneToken | Team, greeting: str
    ) -> None:
        super().__init__(config)
        self._service, self._tokens, self._greeting = service, tokens, greeting
        self._hurry = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadsByUser())
        if isinstance(team := self._tokens, Team):
            team.watch()
            description = "1 while the tokens file is broken, and an older one is in force."
            self._service.metrics.watch("tokens_stale", description, lambda: team.stale)
        await super().startup(sockets)
        print(self._greeting, flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, it does not raise the signal again: a drain ends with status 0."""
        self._hurry, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Still listening, since a run may need its client's answers to finish.
        await self._service.queue.drain(lambda: self._hurry)
        await super().shutdown(sockets)
        await asyncio.to_thread(self._service.queue.close)


def _greeting(
    url: str, token: str | None, token_path: str | None, mcp: bool, open_demo: bool
) -> str:
    lines = [f"Listening on {url}", f"  token  in {token_path or VARIABLE}"]
    if url.startswith("http"):
        lines += [f"  demo   {invite(url, token, browser=open_demo)}", f"  API    {url}/docs"]
        lines += [f"  MCP    {url}/mcp"] if mcp else []
    return "\n".join(lines)


def _most_connections(capacity: Capacity) -> int:
    """At most half of the descriptors, so that a worker can always be started."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(capacity.requests + _SPARE_CONNECTIONS, descriptors // 2)


def _warn(listener: socket.socket, token: str | None) -> None:
    if token and len(token) < _SHORTEST_GOOD_TOKEN:
        print(f"fumehood: {VARIABLE} is short enough to guess", file=sys.stderr)
    if listener.family != socket.AF_UNIX and not is_loopback(listener.getsockname()[0]):
        print(
            "fumehood: other machines can connect, and the token travels unencrypted. "
            "Put a TLS proxy in front.",
            file=sys.stderr,
        )


def _return_large_blocks() -> None:
    """After one flood of output, glibc would keep that much in each thread's arena for good."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
