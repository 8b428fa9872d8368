"""What every request passes first: its Host and Origin, the token, and the size of its body."""

import asyncio
import ipaddress
import re
from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fumehood._base.units import format_size
from fumehood.server.http.answers import refuse
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service
from fumehood.server.token import Tokens
from fumehood.server.users import User, acting_as

# All else needs the token, so a new route is closed until it is listed here.
_OPEN_PATHS = frozenset({"/", "/health", "/docs", "/openapi.json", "/demo/sign-in"})
_OPEN_FOLDER = "/assets/"
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_BODY_SECONDS = 60
# Large bodies share a budget. Small ones, such as a cancellation, always get through.
_LARGEST_AT_ONCE = 16
_SMALL = 1 << 16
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
        self._app, self._service, self._tokens = app, service, tokens
        self._names = {"localhost", *(name.lower() for name in names)}
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SAFETY_HEADERS]
            await send(message)

        try:
            user, reserved = self._admit(scope)
        except Refusal as refusal:
            await refuse(refusal, self._service.metrics)(scope, receive, send_safely)
            return
        self._held += reserved
        try:
            with acting_as(user):
                await self._serve(scope, receive, send_safely)
        finally:
            self._held -= reserved

    def _admit(self, scope: Scope) -> tuple[User | None, int]:
        """Returns the bytes to set aside for the body."""
        headers = dict(scope["headers"])
        self._check_source(headers)
        user = None
        if not _is_open(scope):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not (user := self._tokens.user_of(token.strip())):
                raise Refusal(
                    "token",
                    "the token is missing or wrong. Send `Authorization: Bearer TOKEN`, "
                    "or set FUMEHOOD_TOKEN for fumehood's own client.",
                )
        limit = self._service.capacity.body
        size = limit if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
        if size > limit:
            raise self._too_large()
        if size <= _SMALL or _is_open(scope):
            return user, 0
        if self._held + size > _LARGEST_AT_ONCE * limit:
            raise Refusal("full", "the server holds too many large requests. Try again shortly.")
        return user, size

    def _check_source(self, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"").decode("latin-1").lower()
        match = _HOST.fullmatch(host)
        # A web page can point its own name at this machine, but cannot own an address.
        if not match or not (match[2] in self._names or _is_address(match[1] or match[2])):
            raise Refusal("origin", "unknown Host. The operator can add it with --server-name.")
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        if origin not in ("", f"http://{host}", f"https://{host}"):
            raise Refusal("origin", "requests from another site's pages are refused")

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # A stranger's body is never read.
            body = b"" if _is_open(scope) else await self._read_body(receive)
        except Refusal as refusal:
            await refuse(refusal, self._service.metrics)(scope, receive, send)
            return
        if body is None:
            return
        if scope["method"] == "POST":  # Whatever `curl -d` calls it.
            others = (each for each in scope["headers"] if each[0] != b"content-type")
            scope["headers"] = [(b"content-type", b"application/json"), *others]
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    async def _read_body(self, receive: Receive) -> bytes | None:
        """None if the client went away."""
        pieces, size = [], 0
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    pieces.append(message.get("body", b""))
                    if (size := size + len(pieces[-1])) > self._service.capacity.body:
                        raise self._too_large()
                    if not message.get("more_body"):
                        return b"".join(pieces)
        except TimeoutError:
            raise Refusal("too_slow", f"the body did not arrive within {_BODY_SECONDS} s") from None
        return None

    def _too_large(self) -> Refusal:
        limit = format_size(self._service.capacity.body)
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
