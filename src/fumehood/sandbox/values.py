"""Data that crosses the wall: JSON, with bytes as `{"$bytes": BASE64}`. Nothing is unpickled.

An integer that is too long for Python to write in decimal goes as `{"$int": HEX}`.

This uses the C half of `json` alone. The Python half takes longer to import than a sandbox starts.
"""

from __future__ import annotations

import _json
import binascii
import sys

from fumehood._base.startup import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DEEPEST = 128
DEEPEST_SENT = 400  # Within the usual limit on recursion.
_LONGEST_DECIMAL = 4300  # Python's usual limit, in digits.
_LONGEST_DECIMAL_BITS = 14_280  # 4,299 digits.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def encode(value: object) -> bytes:
    """Raises `TypeError` or `ValueError` for what is not data."""
    try:
        try:
            data = _write(value)
            # Our caller may have lifted the limit, which the reader keeps.
            if 0 < sys.get_int_max_str_digits() <= _LONGEST_DECIMAL or len(data) < _LONGEST_DECIMAL:
                return data
        except ValueError:
            pass  # A circle, or else a long integer.
        return _write(_tag_long_integers(plain(value)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def plain(value: object, simplify: Callable[[Any], object] | None = None, depth: int = 0) -> Any:
    """`value` as lists, dicts with text keys and simple values, so that no entry is lost in JSON.

    `simplify` takes any other object a step towards those. Raises `TypeError` or `ValueError`.
    """
    if value is None or isinstance(value, (str, int, float, bytes)):
        return value
    if depth > DEEPEST_SENT:
        raise ValueError("it is circular, or nested too deeply")
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(each, simplify, depth + 1) for each in value]
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if not isinstance(value, dict):
        return plain((simplify or _tag)(value), simplify, depth + 1)
    table = {}
    for key, each in value.items():
        text = key if isinstance(key, str) else _key_text(plain(key, simplify, depth + 1))
        if text in table:
            raise ValueError(f"two keys of a dict are both {text!r:.100} in JSON")
        table[text] = plain(each, simplify, depth + 1)
    return table


def decode(data: bytes) -> Any:
    """Raises `ValueError` for anything but JSON of a bounded depth."""
    # The parser recurses in C, so with a raised recursion limit depth alone could crash us.
    if data.count(b"[") + data.count(b"{") > DEEPEST and _too_deep(data):
        raise ValueError("it is nested too deeply")
    text = data.decode()
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except (StopIteration, ValueError, SystemError):  # The last is for want of the Python half.
        pass
    import json  # It skips outer white space, or else says what is wrong.

    return json.loads(text, object_hook=_untag)


def to_json(value: object, nonfinite: bool = False) -> Any:
    """`value` in a form that strict JSON can hold. With `nonfinite`, NaN and infinities stay."""
    if isinstance(value, list):
        return [to_json(each, nonfinite) for each in value]
    if isinstance(value, dict):
        return {key: to_json(each, nonfinite) for key, each in value.items()}
    if isinstance(value, float) and value - value != 0 and not nonfinite:
        return repr(value)
    return _tag(value) if isinstance(value, bytes) else _tag_long_integers(value)


def from_json(value: object) -> Any:
    """Undo `to_json`, as far as that can be done: NaN and the infinities stay text."""
    return decode(encode(value))


def _write(value: object) -> bytes:
    # As `json.dumps` makes it: no indent, tight separators, unsorted keys, and NaN allowed.
    quote = _json.encode_basestring_ascii
    encoder = _json.make_encoder({}, _tag, quote, None, ":", ",", False, False, True)
    return "".join(encoder(value, 0)).encode()


def _key_text(key: object) -> str:
    if isinstance(key, list | dict | bytes):
        raise TypeError("keys must be str, int, float, bool or None")
    return key if isinstance(key, str) else _write(key).decode()


def _tag_long_integers(value: object) -> object:
    if isinstance(value, list):
        return [_tag_long_integers(each) for each in value]
    if isinstance(value, dict):
        return {key: _tag_long_integers(each) for key, each in value.items()}
    is_long = isinstance(value, int) and value.bit_length() > _LONGEST_DECIMAL_BITS
    return {"$int": format(value, "#x")} if is_long else value


def _too_deep(data: bytes) -> bool:
    outside_strings = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    depth = 0
    for bracket in b"".join(outside_strings).translate(None, _NOT_BRACKETS):
        depth += 1 if bracket in b"[{" else -1
        if depth > DEEPEST:
            return True
    return False


def _tag(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": binascii.b2a_base64(value, newline=False).decode()}
    if isinstance(value, set | frozenset):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not JSON data or bytes")


def _untag(table: dict[str, Any]) -> object:
    if len(table) == 1:
        try:
            if isinstance(text := table.get("$bytes"), str):
                return binascii.a2b_base64(text, strict_mode=True)
            if isinstance(text := table.get("$int"), str) and text.startswith(("0x", "-0x")):
                return int(text, 16)
        except ValueError:
            pass
    return table


class _ScannerSettings:
    strict = True
    object_hook = staticmethod(_untag)
    object_pairs_hook = array_hook = None
    parse_int, parse_float, parse_constant = int, float, float


_scan = _json.make_scanner(_ScannerSettings)  # type: ignore[arg-type]
