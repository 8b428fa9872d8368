"""The two ways to reach the tools: standard input and output, or the daemon's /mcp."""

import asyncio
import signal
from contextlib import AbstractAsyncContextManager, closing

from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from fumehood.sandbox.policy.model import Policy
from fumehood.server.background import BackgroundJobs
from fumehood.server.capacity import Capacity
from fumehood.server.http import bodies
from fumehood.server.mcp.server import TEXTS, make_server
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service
from fumehood.server.users import User, acting_as

# Stands for a long body that cannot be parsed, so that the SDK gives JSON-RPC's own error for it.
_NOT_JSON = b"{"


def serve_stdio(policy: Policy, capacity: Capacity) -> None:
    """Returns when the client closes our standard input."""
    # The SDK's read of standard input cannot be interrupted. Workers end with us anyway.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    async def serve() -> None:
        with closing(Service(policy, capacity)) as service:
            server = make_server(service, BackgroundJobs(service))
            async with stdio_server() as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())

    with acting_as(User(None, policy, capacity)):
        asyncio.run(serve())


class HttpEndpoint:
    """The daemon's guard has seen to the token, Host and Origin, and has read the body whole."""

    def __init__(self, service: Service, jobs: BackgroundJobs) -> None:
        # State lies in sandbox sessions, which a call names, so the transport needs none.
        self._manager = StreamableHTTPSessionManager(
            make_server(service, jobs), stateless=True, max_request_body_size=service.capacity.body
        )

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body, texts = await bodies.take_out_texts(
                (await receive())["body"], scope["fumehood.patience"]
            )
        except Refusal as refusal:
            if refusal.kind != "request":
                raise
            body, texts = _NOT_JSON, {}
        headers = [each for each in scope["headers"] if each[0] != b"content-length"]
        try:
            await self._manager.handle_request(
                {**scope, "headers": headers, TEXTS: texts}, bodies.replay(body, receive), send
            )
        finally:
            texts.clear()  # The SDK leaves the request in a cycle, until the collector comes.
