"""A run's answer: one document, or a stream of lines. A client that hangs up stops the run."""

import asyncio
import binascii
import json
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fumehood.sandbox.result import Result
from fumehood.server import encoding
from fumehood.server.http.answers import document, send_last_line
from fumehood.server.refusal import Refusal

MEDIA_TYPE = "application/x-ndjson"
START = {
    "type": "http.response.start",
    "status": 200,
    "headers": ((b"content-type", MEDIA_TYPE.encode()), (b"x-accel-buffering", b"no")),
}
_MOST_UNSENT = 64
_STALL_SECONDS = 30


class Stream:
    """Carries lines from a run's threads to the event loop. A slow reader slows the guest."""

    def __init__(self, nonfinite: bool = False) -> None:
        self.nonfinite = nonfinite  # Whether its reader takes NaN and the infinities as numbers.
        self._loop = asyncio.get_running_loop()
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._room = threading.Semaphore(_MOST_UNSENT)
        self._closed = False

    def put(self, kind: str, **fields: object) -> None:
        """From any thread but the loop's."""
        if self._closed:
            return
        if not self._room.acquire(timeout=_STALL_SECONDS):
            self._closed = True
            raise Refusal("too_slow", f"the client read nothing for {_STALL_SECONDS} s")
        self._loop.call_soon_threadsafe(self._lines.put_nowait, line_of(kind, fields))

    def output(self, name: str, data: bytes) -> None:
        self.put(name, **printed(data))

    async def take(self) -> bytes | None:
        """The next line, or None after `close`."""
        line = await self._lines.get()
        self._room.release()
        return line

    def close(self) -> None:
        self._closed = True
        self._room.release(_MOST_UNSENT)
        self._lines.put_nowait(None)


class RunResponse(Response):
    """Does the run while it answers, so that it can watch the connection meanwhile."""

    def __init__(
        self, run: Callable[[], Coroutine[Any, Any, Result]], stream: Stream | None, nonfinite: bool
    ) -> None:
        self._run, self._stream, self._nonfinite = run, stream, nonfinite
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def whole() -> None:
            await document(await self._run(), exact=self._nonfinite)(scope, receive, send)

        answer = self._in_lines(self._stream, send) if self._stream else whole()
        await until_hang_up(answer, receive)

    async def _in_lines(self, stream: Stream, send: Send) -> None:
        run = asyncio.create_task(self._run())
        run.add_done_callback(lambda _: stream.close())
        try:
            line = await stream.take()
            if line is None:
                run.result()  # Nothing has been sent, so a refusal can still have its own status.
            await send(dict(START))
            while line is not None:
                await send({"type": "http.response.body", "body": line, "more_body": True})
                line = await stream.take()
            try:
                last = {"type": "result", "result": run.result()}
            except Refusal as refusal:
                last = {"type": "error", "error": refusal.to_dict()}
            await send_last_line(
                encoding.pieces(last, exact=self._nonfinite), last.get("result"), send
            )
        finally:
            run.cancel()


async def until_hang_up(work: Awaitable[None], receive: Receive) -> None:
    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        patience.reschedule(0)

    try:
        async with asyncio.timeout(None) as patience:
            watcher = asyncio.create_task(watch())
            try:
                await work
            finally:
                watcher.cancel()
    except TimeoutError:
        if not patience.expired():
            raise


def printed(data: bytes) -> dict[str, str]:
    """A guest's output as JSON: text, and the exact bytes too if they are not UTF-8."""
    text = data.decode(errors="replace")
    if text.encode() == data:
        return {"text": text}
    return {"text": text, "base64": binascii.b2a_base64(data, newline=False).decode()}


def line_of(kind: str, fields: Mapping[str, object]) -> bytes:
    return json.dumps({"type": kind, **fields}).encode() + b"\n"
