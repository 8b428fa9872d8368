"""JSON responses, and errors in the one shape that clients know."""

import asyncio
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fumehood._base.errors import suggestion
from fumehood.sandbox.policy.model import KEYS
from fumehood.sandbox.result import SCHEMA, Result
from fumehood.server import encoding, users
from fumehood.server.http.models import Narrowing
from fumehood.server.metrics import Metrics
from fumehood.server.refusal import Refusal

_HEADERS = {"token": {"WWW-Authenticate": "Bearer"}, "full": {"Retry-After": "1"}}
_MOST_PROBLEMS = 3
NO_CONTENT: dict[str, Any] = {"status_code": 204, "response_class": Response}


def document(
    fields: Mapping[str, Any] | Result,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    *,
    exact: bool = False,
) -> Response:
    """A large one is written as the client reads it. With `exact`, NaN is not made text."""
    value = fields if isinstance(fields, Result) else {"schema": SCHEMA, **fields}
    rest = encoding.pieces(value, exact=exact)
    first, second = next(rest), next(rest, None)
    if second is None or not users.current_if_any():
        whole = b"".join((first, second or b"", *rest, b"\n"))
        return Response(whole, status, headers, "application/json")
    return _LargeDocument(value, itertools.chain((first, second), rest), status, headers)


class _LargeDocument(Response):
    media_type = "application/json"

    def __init__(
        self, value: object, pieces: Iterator[bytes], status: int, headers: Mapping[str, str] | None
    ) -> None:
        self._value, self._pieces = value, pieces
        self.status_code, self.background = status, None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send_last_line(self._pieces, self._value, send)


async def send_last_line(pieces: Iterator[bytes], about: object, send: Send) -> None:
    """`about` is what they are made from, which stays in memory until they have been read."""
    with users.current().sending(_size(about)):
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
        await send({"type": "http.response.body", "body": b"\n"})


def _size(value: object) -> int:
    if not isinstance(value, Result):
        return 0
    shown = (data for display in value.displays for data in display.values())
    return sum(map(len, (value.stdout_bytes, value.stderr_bytes, *shown)))


def refuse(
    refusal: Refusal, metrics: Metrics, headers: Mapping[str, str] | None = None
) -> Response:
    metrics.refusals.labels(refusal.kind).inc()
    headers = headers or _HEADERS.get(refusal.kind)
    return document({"error": refusal.to_dict()}, refusal.status, headers)


def invalid(errors: Sequence[Mapping[str, Any]]) -> Refusal:
    """From pydantic's errors, without the values that they quote."""
    problems = []
    for error in errors[:_MOST_PROBLEMS]:
        place = [str(part)[:60] for part in error["loc"][1:]]
        problem = error["msg"]
        if error["type"] == "extra_forbidden":
            problem = "unknown key"
            if place[0] == "policy" and place[-1] in KEYS:
                return Refusal("policy", f"policy.{place[-1]}: only the operator can set it")
            if place[0] == "policy":
                problem += ". " + suggestion(place[-1], list(Narrowing.model_fields))
            elif place[0] in Narrowing.model_fields:
                problem += '. It belongs under "policy", where the sandbox is started.'
        problems.append(f"{'.'.join(place) or 'the body'}: {problem}")
    return Refusal("request", "; ".join(problems))
