"""Tunnels to a native guest's ports. Their docstrings are the OpenAPI page.

The daemon never listens on a guest's behalf. Anyone on its host could connect to such a port with
no token, and a client on another machine could not. So each connection is a request of its owner's.
"""

import asyncio
import binascii
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import FastAPI, Request
from pydantic import Field
from starlette.responses import Response

from fumehood.server.http import models
from fumehood.server.http.answers import NO_CONTENT
from fumehood.server.http.caller import caller_of
from fumehood.server.http.lasting import LINES, RAW_BODY, LastingResponse, piece_of_input
from fumehood.server.http.stream import line_of
from fumehood.server.owned import Owned
from fumehood.server.refusal import Refusal
from fumehood.server.service import ClientSession, Service

_CHUNK = 1 << 16
_TAGGED: dict[str, Any] = {"tags": ["ports"]}


class Port(models.Strict):
    port: int = Field(ge=1, le=65535, description="On the guest's own loopback.", examples=[8000])


@dataclass(eq=False)
class _Tunnel:
    session: ClientSession
    writer: asyncio.StreamWriter
    writing: bool = False
    input_over: asyncio.Event = field(default_factory=asyncio.Event)

    def abort(self) -> None:
        self.writer.transport.abort()
        self.input_over.set()


def add_port_routes(app: FastAPI, service: Service) -> None:
    tunnels: Owned[_Tunnel] = Owned("connections", lambda c: c.connections, _Tunnel.abort)
    service.metrics.watch("tunnels", "Connections to guests.", lambda: len(tunnels.of_everyone()))

    def find(id: str, connection: str) -> _Tunnel:
        session, tunnel = service.session(id), tunnels.mine.get(connection)
        if not tunnel or tunnel.session is not session:
            raise Refusal("not_found", "there is no such connection")
        if tunnel.writing or tunnel.input_over.is_set():
            raise Refusal("conflict", "its input has ended, or an earlier write is under way")
        return tunnel

    @app.post("/v1/sessions/{id}/ports", **_TAGGED, **NO_CONTENT)
    async def expose(id: str, request: Port) -> None:
        """Allow connections to a native guest's port. Nothing listens on the daemon's host."""
        caller_of(session := service.session(id))
        with tunnels.room():  # Better to learn now that there can be none.
            await service.on_files(session.box.announce_port, request.port)
        session.ports.add(request.port)

    @app.post("/v1/sessions/{id}/connections", **LINES, **_TAGGED)
    async def connect(id: str, request: Port) -> Response:
        """Lines of `open` with an `id`, `data` with `base64`, and `end`. Hanging up closes it."""
        if request.port not in (session := service.session(id)).ports:
            raise Refusal("not_found", f"port {request.port} of this session is not exposed")
        service.queue.check_open()
        return LastingResponse(_relay(service, tunnels, session, request.port), service, session)

    path = "/v1/sessions/{id}/connections/{connection}/input"

    @app.put(path, openapi_extra=RAW_BODY, **_TAGGED, **NO_CONTENT)
    async def write_connection(id: str, connection: str, request: Request) -> None:
        """Send the guest the body, of up to 1 MiB. It answers when there is room for more."""
        data = await piece_of_input(request)
        tunnel = find(id, connection)
        tunnel.writing = True
        try:
            if tunnel.writer.is_closing():
                raise ConnectionResetError
            tunnel.writer.write(data)
            await tunnel.writer.drain()
        except OSError:
            tunnel.input_over.set()
            raise Refusal("conflict", "the guest has closed this connection") from None
        finally:
            tunnel.writing = False

    @app.delete(path, **_TAGGED, **NO_CONTENT)
    async def close_connection_input(id: str, connection: str) -> None:
        """The guest reads to an end, and can still answer."""
        tunnel = find(id, connection)
        with suppress(OSError, RuntimeError):  # The guest has gone already.
            tunnel.writer.write_eof()
        tunnel.input_over.set()


async def _relay(
    service: Service, tunnels: Owned[_Tunnel], session: ClientSession, port: int
) -> AsyncGenerator[bytes]:
    name = secrets.token_hex(16)
    with tunnels.room():
        try:
            connection = await service.on_files(session.box.connect, port)
        except OSError:
            raise Refusal("conflict", f"nothing listens on port {port} of the sandbox") from None
        reader, writer = await asyncio.open_connection(sock=connection, limit=_CHUNK)
        # So that a write which has been answered is with the kernel, and survives our close.
        writer.transport.set_write_buffer_limits(0)
        tunnels.mine[name] = tunnel = _Tunnel(session, writer)
    try:
        yield line_of("open", {"id": name})
        with suppress(OSError):  # With no `end`, the client knows that it was cut off.
            while data := await reader.read(_CHUNK):
                session.touch()
                yield line_of("data", {"base64": binascii.b2a_base64(data, newline=False).decode()})
                await asyncio.sleep(0)
            yield line_of("end", {})
            await tunnel.input_over.wait()
    finally:
        tunnels.mine.pop(name, None)
        tunnel.abort()
