"""A request's JSON, read in bounded time and memory.

Parsed, `[],` takes twenty times its size, and every unknown key becomes an error object. So a body
is measured before it is parsed, and its shape is bounded before pydantic sees it.
"""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response

from fumehood._base.tables import MOST_ENTRIES
from fumehood._base.units import format_size
from fumehood.server import users
from fumehood.server.pacing import ThreadMeter
from fumehood.server.refusal import Refusal

# The keys of a request that hold a client's own data. All others are settings.
_DATA_KEYS = ("inputs", "value")
_MOST_SETTINGS = 10_000
_MOST_SETTINGS_TEXT = 2 << 20  # As much as Linux usually lets a program be given.
_BODY_BYTES_PER_ITEM = 16
# Parsed, a list, an object or a key takes about as much memory as this many numbers.
_ITEMS_PER_CONTAINER = 4
_MEMORY_PER_ITEM = 32
_PARSED_ON_THE_LOOP = 1 << 13
_SLICE = 1 << 16
_DIGITS_BETWEEN_RESTS = 1 << 13


class _Measure(NamedTuple):
    items: int
    bare: int
    """The characters outside strings."""


class BoundedRoute(APIRoute):
    """The class of every route, so that FastAPI never parses a body itself."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def parse_first(request: Request) -> Response:
            if self.body_field and await request.body():
                request._json = await _parse(request._body, request.scope["fumehood.hold"])
                request._body = b"parsed"  # FastAPI asks only whether there is one.
            return await handle(request)

        return parse_first


async def check_settings_only(body: bytes) -> None:
    """For a body that a library will parse on the event loop. It may hold long text."""
    if len(body) > _PARSED_ON_THE_LOOP:
        _, (items, bare) = await asyncio.to_thread(_measure, body)
        if max(items, bare // _BODY_BYTES_PER_ITEM) > _MOST_SETTINGS:
            raise _too_many_settings()


async def _parse(body: bytes, hold: Callable[[int], None]) -> Any:
    """`hold` sets memory aside in the user's share, or refuses."""
    if len(body) <= _PARSED_ON_THE_LOOP:
        return _load(body)
    text, (items, _) = await asyncio.to_thread(_measure, body)
    if items > (most := max(users.current().share.body // _BODY_BYTES_PER_ITEM, _MOST_SETTINGS)):
        raise Refusal(
            "too_large",
            f"the request holds over {most} items, where a list, an object or a key counts as "
            f"{_ITEMS_PER_CONTAINER}. Send large data as text, or as a file.",
        )
    hold(items * _MEMORY_PER_ITEM)
    return await asyncio.to_thread(_load_politely, text)


def _measure(body: bytes) -> tuple[str, _Measure]:
    """Counts what stands outside strings, a slice at a time. It need not be valid JSON."""
    meter = ThreadMeter(users.current().pace)
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
    except UnicodeError:
        raise _unreadable() from None
    items = bare = inside = 0
    escape = ""
    for start in range(0, len(text), _SLICE):
        piece = (escape + text[start : start + _SLICE]).replace("\\\\", "").replace('\\"', "")
        escape = "\\" if piece.endswith("\\") else ""
        parts = piece.split('"')
        outside = "".join(parts[inside::2])
        inside = (inside + len(parts) - 1) % 2
        items += outside.count(",") + (_ITEMS_PER_CONTAINER - 1) * sum(map(outside.count, "[{:"))
        bare += len(outside)
        meter.rest()
    return text, _Measure(items, bare)


def _load_politely(text: str) -> Any:
    """The C parser keeps the interpreter lock, except while it calls Python code such as this."""
    meter, digits = ThreadMeter(users.current().pace), 0

    def number(kind: Callable[[str], object]) -> Callable[[str], object]:
        def read(written: str) -> object:
            nonlocal digits
            if (digits := digits + len(written)) > _DIGITS_BETWEEN_RESTS:
                digits = 0
                meter.rest()
            return kind(written)

        return read

    try:
        return _load(text, parse_int=number(int), parse_float=number(float))
    finally:
        meter.rest()


def _load(text: str | bytes, **hooks: Any) -> Any:
    try:
        document = json.loads(text, **hooks)
    except json.JSONDecodeError as error:
        problem = Refusal("request", f"the body is not JSON: {error.msg}")
    except (UnicodeError, RecursionError):
        problem = _unreadable()
    except ValueError:
        problem = Refusal("request", "the body holds a number with too many digits")
    else:
        _check_settings(document)
        return document
    raise problem  # Out here it has no cause, which would keep the whole text in memory.


def _check_settings(document: object) -> None:
    """Text at the top, such as `code`, and bytes anywhere, may be as long as the body."""
    unseen, count, text = [document], 0, 0
    if isinstance(document, dict) and isinstance(inputs := document.get("inputs"), dict):
        count = len(inputs)
    while unseen:
        value = unseen.pop()
        if isinstance(value, dict | list):
            count += len(value)
        elif isinstance(value, str):
            text += len(value)
        many_keys = isinstance(value, dict) and len(value) > MOST_ENTRIES
        if many_keys or count > _MOST_SETTINGS or text > _MOST_SETTINGS_TEXT:
            raise _too_many_settings()
        if isinstance(value, list):
            unseen += value
        elif isinstance(value, dict):
            for key, each in value.items():
                top, is_text = value is document, isinstance(each, str)
                free = (top and key in _DATA_KEYS) or (is_text and (top or key == "$bytes"))
                unseen += [key] if free else [key, each]


def _too_many_settings() -> Refusal:
    return Refusal(
        "too_large",
        f"apart from its code and data, a request may hold {_MOST_SETTINGS} items and names of "
        f"inputs, {MOST_ENTRIES} keys in an object, and {format_size(_MOST_SETTINGS_TEXT)} of text",
    )


def _unreadable() -> Refusal:
    return Refusal("request", "the body is not JSON in UTF-8, or is nested too deeply")
