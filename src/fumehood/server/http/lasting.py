"""Streams of lines that last as long as their session, and the raw bodies that go the other way."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fumehood._base.units import format_size
from fumehood.server.http.stream import MEDIA_TYPE, START, until_hang_up
from fumehood.server.refusal import Refusal
from fumehood.server.service import ClientSession, Service

BINARY = {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}
RAW_BODY = {"requestBody": BINARY}
LINES: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {MEDIA_TYPE: {}}, "description": "The first line is `open`."}},
}
_LARGEST_INPUT = 1 << 20
_LOOK_EVERY = 0.5


class LastingResponse(Response):
    """Ends when its lines or its session do, its client hangs up, or the server has drained."""

    def __init__(
        self, lines: AsyncGenerator[bytes], service: Service, session: ClientSession
    ) -> None:
        self._lines, self._service, self._session = lines, service, session
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._lines):
            first = await anext(self._lines)  # Until now, a refusal can have its own status.
            await send(dict(START))
            await until_hang_up(self._while_needed(first, send), receive)

    async def _while_needed(self, first: bytes, send: Send) -> None:
        async def pass_on() -> None:
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for line in self._lines:
                await send({"type": "http.response.body", "body": line, "more_body": True})

        queue = self._service.queue
        async with asyncio.TaskGroup() as group:
            sending = group.create_task(pass_on())
            while not (
                sending.done() or self._session.ended or (queue.draining and not queue.running)
            ):
                await asyncio.wait([sending], timeout=_LOOK_EVERY)
            sending.cancel()
        await send({"type": "http.response.body", "body": b""})


async def piece_of_input(request: Request) -> bytes:
    """The body, which will be kept until a guest reads it."""
    if len(data := await request.body()) > _LARGEST_INPUT:
        raise Refusal("too_large", f"send at most {format_size(_LARGEST_INPUT)} at a time")
    return data
