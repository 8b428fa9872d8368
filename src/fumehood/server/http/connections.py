"""What the daemon bears from a connection, mostly before any token has been checked."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from fumehood.server.users import User

_HEAD_SECONDS = 30
_STALL_SECONDS = 60
# For the results of the runs that a revocation stopped.
_REVOKED_SECONDS = 10
_LARGEST_HEAD = 1 << 16
_MOST_HEADERS = 128
_MOST_PIPELINED = 16
# Each chunk of a body costs a call, and one read from the socket could hold 40,000.
_MOST_CHUNKS_PER_READ = 4096


class Connections:
    """At the limit, a new connection replaces the oldest of whoever has the most."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # By user, or None until a token has been shown. Each group is ordered by its last request.
        self._groups: dict[User | None, dict[BoundedProtocol, None]] = {}
        self._owners: dict[BoundedProtocol, User | None] = {}
        self._known: set[User] = set()

    def __len__(self) -> int:
        return len(self._owners)

    def put(self, connection: "BoundedProtocol", user: User | None) -> None:
        self.remove(connection)
        if len(self) >= self._limit:
            largest = max(self._groups.values(), key=len)
            victim = next((each for each in largest if each.idle), None) or next(iter(largest))
            self.remove(victim)
            victim.transport.abort()
        self._owners[connection] = user
        self._groups.setdefault(user, {})[connection] = None
        if user and user not in self._known:
            self._known.add(user)
            later = connection.loop.call_later
            user.on_revoke.append(lambda: later(_REVOKED_SECONDS, self._hang_up_on, user))

    def remove(self, connection: "BoundedProtocol") -> None:
        if connection in self._owners:
            user = self._owners.pop(connection)
            del self._groups[user][connection]
            if not self._groups[user]:
                del self._groups[user]

    def _hang_up_on(self, user: User) -> None:
        """Whatever route it was, no stream outlives its token for long."""
        self._known.discard(user)
        for connection in list(self._groups.get(user, ())):
            connection.transport.abort()


class BoundedProtocol(HttpToolsProtocol):
    """Uvicorn's own would wait for ever for a client, and keep whatever it sends.

    An error in one of the parser's `on_` callbacks ends the connection with a 400.
    """

    def __init__(self, everyone: Connections, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._everyone = everyone
        self._deadline: asyncio.TimerHandle | None = None
        self._stall: asyncio.TimerHandle | None = None
        self._unanswered: list[RequestResponseCycle] = []
        self._head_size = self._chunks = 0

    @property
    def idle(self) -> bool:
        return not self._unanswered

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._everyone.put(self, None)
        self._allow(_HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.remove(self)
        for timer in filter(None, (self._deadline, self._stall)):
            timer.cancel()
        for cycle in self._unanswered:  # Uvicorn tells only the last of pipelined requests.
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # What has come since the last whole head or piece of a body, which the parser may keep.
        self._head_size, self._chunks = self._head_size + len(data), 0
        super().data_received(data)
        if self._head_size > _LARGEST_HEAD:
            self.transport.close()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        extra: Any = self.scope
        extra["fumehood.identified"] = self._identified
        if self.idle:
            self._allow(_HEAD_SECONDS)

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= _MOST_HEADERS:
            raise ValueError("too many headers")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if len(self._unanswered) >= _MOST_PIPELINED:
            self.transport.abort()  # A 400 would be taken for the answer to the first of them.
            raise ValueError("too many requests at once")
        self._head_size = 0
        super().on_headers_complete()
        self._unanswered.append(self.cycle)
        self._allow(None)

    def on_body(self, body: bytes) -> None:
        self._head_size, self._chunks = 0, self._chunks + 1
        if self._chunks > _MOST_CHUNKS_PER_READ:
            raise ValueError("the chunks are too small")
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._unanswered = [each for each in self._unanswered if not each.response_complete]
        if self.idle and not self.transport.is_closing():
            # Uvicorn's own timer is stopped by any byte, such as one of a body that we refused.
            self._allow(self.timeout_keep_alive + _HEAD_SECONDS)
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def pause_writing(self) -> None:
        self._stall = self.loop.call_later(_STALL_SECONDS, self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        if self._stall:
            self._stall.cancel()
        super().resume_writing()

    def _identified(self, user: User) -> None:
        if not self.transport.is_closing():
            self._everyone.put(self, user)

    def _allow(self, seconds: float | None) -> None:
        """For the next request's head to be complete."""
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(seconds, self.transport.abort) if seconds else None
