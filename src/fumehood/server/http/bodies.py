"""A request's JSON, read in bounded time and memory.

A client's own data may be as large as the body, so it is passed on as JSON and never held parsed.
The rest is bounded before pydantic sees it, since every unknown key becomes an error object.
"""

import asyncio
import io
import json
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive

from fumehood._base.tables import MOST_ENTRIES
from fumehood._base.units import format_size
from fumehood.sandbox.work import LARGEST
from fumehood.server import users
from fumehood.server.encoding import Encoded
from fumehood.server.http.json_reader import JsonReader, TooDeep
from fumehood.server.pacing import Patience, ThreadMeter
from fumehood.server.refusal import Refusal

# The keys of a request that hold a client's own data. All others are settings.
_DATA_KEYS = ("inputs", "value")
_MOST_SETTINGS = 10_000
# As much as Linux usually lets a program be given, and what it adds to that for each word.
_MOST_SETTINGS_TEXT, _BYTES_PER_WORD = 2 << 20, 9
_MOST_WORDS = _MOST_SETTINGS_TEXT // _BYTES_PER_WORD
_PARSED_ON_THE_LOOP = 1 << 13
_LONGEST_PARSED_INPUT = 1 << 20  # More than a shell variable can be, even if it is all escapes.


class BoundedRoute(APIRoute):
    """The class of every route, so that FastAPI never parses a body itself."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def parse_first(request: Request) -> Response:
            if self.body_field and await request.body():
                request._json = await parse(
                    request._body,
                    request.scope["fumehood.hold"],
                    request.scope["fumehood.patience"],
                )
                request._body = b"parsed"  # FastAPI asks only whether there is one.
            return await handle(request)

        return parse_first


def replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def first_the_body() -> Message:
        return unread.pop() if unread else await receive()

    return first_the_body


async def take_out_texts(body: bytes, patience: Patience | None) -> tuple[bytes, dict[str, str]]:
    """An MCP message in which a tool's long arguments are left empty, and those by their names.

    The SDK parses a body on the event loop, and keeps several copies for as long as the call lasts.
    """
    if len(body) <= _PARSED_ON_THE_LOOP:
        return body, {}
    large = _LargeBody(body, patience)
    (rest,) = await asyncio.to_thread(_explained, large.read_message)
    return json.dumps(rest).encode(), large.texts


async def parse(body: bytes, hold: Callable[[int], None], patience: Patience | None = None) -> Any:
    """`hold` sets memory aside in the user's share, or refuses."""
    if len(body) <= _PARSED_ON_THE_LOOP:
        return _explained(lambda: json.loads(body))
    large = _LargeBody(body, patience)
    document = await asyncio.to_thread(_explained, large.read)
    hold(max(large.kept - len(body), 0))
    return document


class _LargeBody:
    """Read in a thread."""

    def __init__(self, body: bytes, patience: Patience | None = None) -> None:
        self._body, self._user, self._patience = body, users.current(), patience
        # The reader counts roughly. `_check_settings` has the last word.
        self._most_items = 3 * _MOST_SETTINGS
        self._words_left = _MOST_WORDS
        self.kept = 0
        """The bytes of its data, as the guest will be sent them."""
        self.texts: dict[str, str] = {}
        """What `read_message` has taken out."""

    def read(self) -> object:
        reader = self._open()
        if reader.peek() != "{":
            document = self._setting(reader)
        else:
            document = {key: self._member(reader, key) for key in self._keys(reader)}
        reader.finish()
        return document

    def read_message(self) -> list[object]:
        """In a list, so that all that is left of it counts as settings."""
        message = self._down_to_texts(reader := self._open(), ("params", "arguments"))
        reader.finish()
        return [message]

    def _down_to_texts(self, reader: JsonReader, path: tuple[str, ...]) -> object:
        self.texts.clear()  # Of a key that comes twice, the last counts.
        if reader.peek() != "{":
            return self._setting(reader)
        members: dict[str, object] = {}
        for key in self._keys(reader):
            on_path = path[:1] == (key,)
            members[key] = (
                self._down_to_texts(reader, path[1:]) if on_path else self._setting(reader)
            )
        if not path:
            self.texts = {
                k: v
                for k, v in members.items()
                if isinstance(v, str) and len(v) > _PARSED_ON_THE_LOOP
            }
            members |= dict.fromkeys(self.texts, "")
        return members

    def _open(self) -> JsonReader:
        return JsonReader(self._body, ThreadMeter(self._user.pace, self._patience).rest)

    def _member(self, reader: JsonReader, key: str) -> object:
        if key == "value" and reader.peek() in ("[", "{"):
            before = reader.items
            data = self._data(reader)
            return data if reader.items - before > _MOST_SETTINGS else json.loads(data.json)
        if key == "argv":
            self._most_items += self._words_left
            before, words = reader.items, self._setting(reader)
            self._most_items -= max(self._words_left - (reader.items - before), 0)
            self._words_left = 0
            return words
        if reader.peek() != "{":
            return self._setting(reader)
        read = self._input if key == "inputs" else self._setting
        return {name: read(reader) for name in self._keys(reader)}

    def _input(self, reader: JsonReader) -> object:
        """Text and numbers are parsed, since they may become a shell's variables."""
        data = self._data(reader)
        unparsed = data.json.startswith((b"[", b"{")) or len(data.json) > _LONGEST_PARSED_INPUT
        return data if unparsed else json.loads(data.json)

    def _data(self, reader: JsonReader) -> Encoded:
        written, before = io.BytesIO(), reader.items
        most = max(LARGEST, self._user.share.body)
        for part in reader.parts():
            self.kept += written.write(part.encode())
            if self.kept > most:  # Outside ASCII, text grows as it is written again.
                limit = f"over the limit of {format_size(most)}, as JSON"
                raise Refusal("request", f"the data is {limit}. Pass large data as a file.")
        self._most_items += reader.items - before
        return Encoded(written.getvalue())

    def _setting(self, reader: JsonReader) -> object:
        if reader.peek() == '"':
            return reader.text()
        parts, size = [], 0
        for part in reader.parts():
            parts.append(part)
            if (size := size + len(part)) > LARGEST:
                raise _too_many_settings()
            self._check_count(reader)
        return json.loads("".join(parts))

    def _keys(self, reader: JsonReader) -> Iterator[str]:
        for key in reader.keys():  # noqa: SIM118
            self._check_count(reader)
            yield key

    def _check_count(self, reader: JsonReader) -> None:
        if reader.items > self._most_items:
            raise _too_many_settings()


def _explained(load: Callable[[], Any]) -> Any:
    try:
        document = load()
    except json.JSONDecodeError as error:
        problem = Refusal("request", f"the body is not JSON: {error.msg}")
    except (UnicodeError, RecursionError, TooDeep):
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
                if top and key == "argv" and _is_words(each):
                    free, text = True, text + sum(map(len, each)) + _BYTES_PER_WORD * len(each)
                unseen += [key] if free else [key, each]


def _is_words(value: object) -> bool:
    """These cause no error objects, so there may be as many as a program can be given."""
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _too_many_settings() -> Refusal:
    return Refusal(
        "too_large",
        f"apart from its code and data, a request may hold {_MOST_SETTINGS} items and names of "
        f"inputs, {MOST_ENTRIES} keys in an object, and {format_size(_MOST_SETTINGS_TEXT)} of text",
    )


def _unreadable() -> Refusal:
    return Refusal("request", "the body is not JSON in UTF-8, or is nested too deeply")
