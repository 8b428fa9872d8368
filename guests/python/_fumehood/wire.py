"""JSON for the supervisor, with bytes as `{"$bytes": BASE64}`."""

import binascii
import json
from typing import Any

import wit_world

# The current run's size limits. Checking them here turns an oversized message into an ordinary
# error, where the supervisor would end the session.
limits: dict[str, int] = {}


def _tag(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": binascii.b2a_base64(value, newline=False).decode()}
    if isinstance(value, set | frozenset):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not JSON data or bytes")


def _untag(table: dict[str, Any]) -> object:
    if len(table) == 1 and isinstance(text := table.get("$bytes"), str):
        try:
            return binascii.a2b_base64(text, strict_mode=True)
        except ValueError:
            pass
    return table


encode = json.JSONEncoder(default=_tag, separators=(",", ":")).encode
decode = json.JSONDecoder(object_hook=_untag).decode


def ask(**question: object) -> dict[str, Any]:
    return decode(wit_world.ask(encode(question)))
