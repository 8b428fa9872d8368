"""Changes that keep an input nearly well formed, and so get past its first check."""

import json
import random
import re
from collections.abc import Iterator
from typing import Any

_SPLINTERS = (
    *(bytes([each]) for each in b"\0\t\n\r \"#$%'*,-./:;=@[\\]{}~\x7f\x80\xff"),
    *(b"\r\n", b"..", b"%2e", b"\xef\xbb\xbf", b"\\ud800", b"\\u0000", b"[" * 2000),
    *(each.encode() for each in "\u0663\u00b2\u0130\u2028\u202e\uff0e"),
)
# Each is a value in TOML, and most are in JSON and YAML too.
_LITERALS = (
    *(b"0", b"-1", b"1e999", b"nan", b"0.5", b"true", b"2026-01-01", b"9" * 30, b"9" * 400),
    *(b'""', b'"\\u0000"', b'"~nobody-here"', b'"' + b"a" * 5000 + b'"', b"9" * 5000),
    *(b"[]", b"{}", b"[[]]", b"[1]", b'[""]', b"[{}]"),
)
_VALUES = (
    *(None, True, 0, -1, 2**63, 10**400, 1e308, float("inf"), float("nan")),
    *("", "\0", "\ud800", "\u0663", "../x", "a" * 5000, "9999-12-31", "0001-01-01T00:00:00+23:00"),
    *([], {}, [[]], [None], [{}], {"": None}, {"$bytes": ""}, {"$int": "0x" + "f" * 5000}),
)
_LITERAL = re.compile(rb'"[^"\n]*"|\[[^\[\]\n]*\]|\b(?:true|false|[0-9][0-9.]*)')


def mutate(data: bytes, dice: random.Random) -> bytes:
    way = dice.random()
    if way < 0.6 and (changed := _change_a_json_value(data, dice)):
        return changed
    if way < 0.75 and (found := list(_LITERAL.finditer(data))):
        start, end = dice.choice(found).span()
        return data[:start] + dice.choice(_LITERALS) + data[end:]
    start = dice.randint(0, len(data))
    end = min(start + dice.choice((0, 1, 1, 2, 8, 40, len(data))), len(data))
    # A piece that is repeated often shows a parser whose time is in the square of its input.
    repeated = data[start:end][:40] * dice.choice((2, 2000))
    return data[:start] + dice.choice((b"", repeated, *dice.sample(_SPLINTERS, 4))) + data[end:]


def _change_a_json_value(data: bytes, dice: random.Random) -> bytes | None:
    try:
        top = [json.loads(data)]
        node, key = dice.choice(list(_places(top)))
        if isinstance(node, dict) and dice.random() < 0.2:
            del node[key]
        else:
            node[key] = dice.choice(_VALUES)
        return json.dumps(top[0]).encode()
    except (ValueError, RecursionError):
        return None


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    for key in node if isinstance(node, dict) else range(len(node))[:3]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])
