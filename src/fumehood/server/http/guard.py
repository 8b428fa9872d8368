"""What every request passes first: its Host and Origin, its token, its user's share, its size."""

import asyncio
import io
import ipaddress
import math
import re
import time
from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fumehood._base.units import format_size
from fumehood.server.http.answers import refuse
from fumehood.server.http.bodies import replay
from fumehood.server.pacing import SECONDS_PER_BYTE, UPLOAD_SECONDS, Patience
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service
from fumehood.server.token import Tokens
from fumehood.server.users import User, acting_as

# All else needs a token, so a new route is closed until it is listed here.
_OPEN_PATHS = frozenset({"/", "/health", "/docs", "/openapi.json", "/demo/sign-in"})
_OPEN_FOLDER = "/assets/"
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_BODY_SECONDS = 60
# Large bodies share a budget. Small ones, such as a cancellation, always get through.
_SMALL = 1 << 16
# A modest user has at most a run and an answer to it under way, and gets short lines.
_FEW_REQUESTS, _SHORT = 2, 1 << 12
# Of reading a request's head and writing its answer's, which happens outside its task.
_SECONDS_PER_REQUEST = 0.0003
_CONTENT_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SAFETY_HEADERS = [
    (b"content-security-policy", _CONTENT_POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(
        self, app: ASGIApp, service: Service, tokens: Tokens, names: Collection[str]
    ) -> None:
        """`names` are the host names that clients may know this server by, besides localhost."""
        self._app, self._metrics, self._tokens = app, service.metrics, tokens
        self._names = {"localhost", *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SAFETY_HEADERS]
            await send(message)

        try:
            user = self._identify(scope)
            # Even for a stranger, since a connection's task can inherit its last request's user.
            with acting_as(user):
                if user:
                    exchange = _Exchange(user, scope, receive, send_safely)
                    await user.pace.timed(exchange.serve(self._app))
                else:
                    await self._app(scope, replay(b"", receive), send_safely)  # Never read.
        except _NotServed as refused:
            await refuse(refused.refusal, self._metrics)(scope, receive, send_safely)

    def _identify(self, scope: Scope) -> User | None:
        """None on a path that is open to all."""
        headers = dict(scope["headers"])
        self._check_source(headers)
        if _is_open(scope):
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not (user := self._tokens.user_of(token.strip())):
            raise _NotServed(
                "token",
                "the token is missing or wrong. Send `Authorization: Bearer TOKEN`, "
                "or set FUMEHOOD_TOKEN for fumehood's own client.",
            )
        scope["fumehood.identified"](user)
        return user

    def _check_source(self, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"").decode("latin-1").lower()
        match = _HOST.fullmatch(host)
        # A web page can point its own name at this machine, but cannot own an address.
        if not match or not (match[2] in self._names or _is_address(match[1] or match[2])):
            raise _NotServed("origin", "unknown Host. The operator can add it with --server-name.")
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        if origin not in ("", f"http://{host}", f"https://{host}"):
            raise _NotServed("origin", "requests from another site's pages are refused")


class _NotServed(Exception):
    """A refusal before any of an answer has been sent. The application has no handler for it."""

    def __init__(self, kind: str, message: str) -> None:
        self.refusal = Refusal(kind, message)


class _Exchange:
    """One request and its answer, counted against their user's share."""

    def __init__(self, user: User, scope: Scope, receive: Receive, send: Send) -> None:
        self._user, self._scope, self._receive, self._send = user, scope, receive, send
        self._held = 0

    async def serve(self, app: ASGIApp) -> None:
        user = self._user
        user.requests += 1
        try:
            try:
                body = await self._admit()
            except Refusal as refusal:
                raise _NotServed(refusal.kind, str(refusal)) from None
            if body is not None:
                receive = replay(body, self._receive)
                del body  # So that it is freed once it has been parsed.
                await app(self._scope, receive, self._send_paced)
        finally:
            user.requests -= 1
            user.held -= self._held

    async def _admit(self) -> bytes | None:
        """The body, or None if the client went away."""
        user, scope = self._user, self._scope
        if user.requests > user.share.requests:
            limit = user.at_limit(f"{user.share.requests} requests at once")
            raise Refusal("full", f"{limit}. Try again shortly.")
        headers = dict(scope["headers"])
        chunked = b"transfer-encoding" in headers
        size = user.share.body if chunked else int(headers.get(b"content-length", 0))
        patience = Patience(UPLOAD_SECONDS if size > _SMALL else math.inf)
        await patience.wait(user.pace, modest=user.requests <= _FEW_REQUESTS)
        user.pace.charge(_SECONDS_PER_REQUEST)
        if scope["path"] == "/metrics" and not user.sees_metrics:
            raise Refusal("policy", "these count every user, so they need metrics = true for yours")
        if size > user.share.body:
            raise self._too_large()
        self._hold(size)
        if (body := await self._read_body(patience)) is None:
            return None
        user.held, self._held = user.held - self._held + len(body), len(body)
        user.check_not_revoked()
        if scope["method"] == "POST":  # Whatever `curl -d` calls it.
            others = (each for each in scope["headers"] if each[0] != b"content-type")
            scope["headers"] = [(b"content-type", b"application/json"), *others]
        scope["fumehood.hold"], scope["fumehood.patience"] = self._hold, patience
        return body

    def _hold(self, size: int) -> None:
        """Sets memory aside until the request is over. One request always fits, if it is alone."""
        user = self._user
        if size > _SMALL and user.held + size > user.room_for_bodies and user.held > self._held:
            limit = user.at_limit(f"{format_size(user.room_for_bodies)} of large requests")
            raise Refusal("full", f"{limit}. Try again shortly.")
        user.held, self._held = user.held + size, self._held + size

    async def _read_body(self, patience: Patience) -> bytes | None:
        """The client's slowness and ours have a clock each, which stops while the other runs."""
        body, pace = io.BytesIO(), self._user.pace
        clients_seconds: float = _BODY_SECONDS
        while True:
            start = time.monotonic()
            try:
                async with asyncio.timeout(clients_seconds):
                    message = await self._receive()
            except TimeoutError:
                late = f"the body did not arrive within {_BODY_SECONDS} s"
                raise Refusal("too_slow", late) from None
            clients_seconds -= (waited := time.monotonic() - start)
            patience.deadline += waited
            if message["type"] != "http.request":
                return None
            pace.charge(body.write(message.get("body", b"")) * SECONDS_PER_BYTE)
            if body.tell() > self._user.share.body:
                raise self._too_large()
            if not message.get("more_body"):
                return body.getvalue()
            if pace.delay():
                await patience.wait(pace)

    async def _send_paced(self, message: Message) -> None:
        """A large body goes in slices, so that the transport never holds a second copy of it."""
        user = self._user
        if message["type"] == "http.response.start":
            self._check_room_for_answer(int(dict(message["headers"]).get(b"content-length", 0)))
        body = message.get("body", b"")
        if len(body) <= _SMALL and not message.get("more_body"):
            await self._send(message)
            return
        with user.sending(len(body)):
            for start in range(0, len(body) or 1, _SMALL):
                piece = body[start : start + _SMALL]
                more = message.get("more_body") or start + _SMALL < len(body)
                user.pace.charge(len(piece) * SECONDS_PER_BYTE)
                await user.pace.wait(modest=len(piece) < _SHORT and user.requests <= _FEW_REQUESTS)
                await self._send({**message, "body": piece, "more_body": more})

    def _check_room_for_answer(self, size: int) -> None:
        """Only a GET can be refused this late: it has changed nothing."""
        if size > _SMALL and self._scope["method"] == "GET":
            try:
                self._user.check_room_for_answers()
            except Refusal as refusal:
                raise _NotServed(refusal.kind, str(refusal)) from None

    def _too_large(self) -> Refusal:
        limit = format_size(self._user.share.body)
        return Refusal("too_large", f"the request is over the server's limit of {limit}")


def _is_open(scope: Scope) -> bool:
    path = scope["path"]
    listed = path in _OPEN_PATHS or path.startswith(_OPEN_FOLDER)
    return listed and scope["method"] in ("GET", "HEAD")


def _is_address(name: str) -> bool:
    try:
        return name == "127.0.0.1" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
