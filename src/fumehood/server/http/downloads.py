"""A guest's file as an answer. It can be as large as `disk`, so it is never in memory whole."""

import asyncio
from typing import BinaryIO

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fumehood.server import users
from fumehood.server.http.stream import until_hang_up
from fumehood.server.service import ClientSession, Service

_SLICE = 1 << 20
_MEDIA_TYPE = "application/octet-stream"


async def download(service: Service, session: ClientSession, path: str) -> Response:
    def begin() -> Response:
        file, size = session.box.files.open(path)
        if size > _SLICE:
            return _LargeFile(file, size)
        with file:
            return Response(file.read(size), media_type=_MEDIA_TYPE)

    return await service.on_files(begin)


class _LargeFile(Response):
    """It declares no length, since the guest can shorten the file meanwhile."""

    media_type = _MEDIA_TYPE

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self.status_code, self.background = 200, None
        self.init_headers()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        user = users.current()
        with self._file:
            user.check_room_for_answers()
            # All of it counts: while it is open, not even closing its session frees its memory.
            with user.sending(self._size):
                await until_hang_up(self._send_all(send), receive)

    async def _send_all(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        left = self._size
        while data := await asyncio.to_thread(self._file.read, min(left, _SLICE)):
            if users.current().revoked:
                return  # With no last piece, the client knows that it was cut off.
            left -= len(data)
            await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
