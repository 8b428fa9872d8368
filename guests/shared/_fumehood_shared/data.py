"""Values as the supervisor takes them.

They are JSON, with bytes as `{"$bytes": BASE64}` and very long integers as `{"$int": HEX}`.
"""

import binascii
import json
import re

_DEEPEST = 100
# Python refuses to convert an integer of over 4,300 digits to decimal text, or back.
_LONGEST_PLAIN_INTEGER_BITS = 13_000
# A program may lift that limit for itself, but the supervisor keeps it.
_LONG_DECIMAL = re.compile(r"[:,\[]-?\d{4300}")
# The end of a key that JSON may have made of a number, a flag or None.
_MAY_HAVE_CLASHED = re.compile(r'":(?:(?<=\d":)|(?<=(?:rue|lse|ull|NaN|ity)":))')


class KeyClash(ValueError):
    """Two keys of a dict would be the same text in JSON, so one entry would be lost."""


def _tag(value):
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {"$bytes": binascii.b2a_base64(value, newline=False).decode()}
    raise TypeError(f"a {type(value).__name__} is not JSON data or bytes")


def _untag(table):
    if len(table) == 1:
        try:
            if isinstance(table.get("$bytes"), str):
                data = binascii.a2b_base64(table["$bytes"])
                # Decoding skips what is not Base64, and such a dict is ordinary data.
                return data if _tag(data) == table else table
            if isinstance(table.get("$int"), str):
                return int(table["$int"], 16)
        except ValueError:
            pass
    return table


encode = json.JSONEncoder(default=_tag, separators=(",", ":")).encode
_scan_tagged = json.JSONDecoder(object_hook=_untag).scan_once
_scan_plain = json.JSONDecoder().scan_once


def decode(text):
    """For the supervisor's JSON, which has no white space around it and escapes no `$`."""
    return (_scan_tagged if '"$' in text else _scan_plain)(text, 0)[0]


def reply_with(value, largest):
    """The keys that a run's reply gets for its last value, which may take `largest` bytes."""
    try:
        data = _convert(value, _repr, _repr, 0)
        if len(encode(data)) <= largest:
            return {"value": data}
    except KeyClash:
        return {"value_too_large": True, "value_keys_clash": True}
    except Exception:  # Too deep, too large for the memory, or a container that fails to iterate.
        pass
    return {"value_too_large": True}


def as_arguments(value):
    """`value` ready to `encode`, and its size then. Raises for what a tool cannot take."""
    try:
        text = encode(value)
        if not (_MAY_HAVE_CLASHED.search(text) or _LONG_DECIMAL.search(text)):
            return value, len(text)
    except (TypeError, ValueError):
        pass  # It is more than plain data, so it takes the slow way.
    value = _convert(value, _json_key, _typed_argument, 0)
    return value, len(encode(value))


def _convert(value, convert_key, convert_other, depth):
    if depth > _DEEPEST:
        raise ValueError("the value is circular, or nested too deeply")
    kind = type(value)  # A mock's `__class__` may claim to be anything.
    if issubclass(kind, int) and int.bit_length(value) > _LONGEST_PLAIN_INTEGER_BITS:
        return {"$int": hex(value)}
    if value is None or issubclass(kind, (int, float, str, bytes, bytearray)):
        return value
    if issubclass(kind, dict):
        table = {}
        for key, each in value.items():
            text = key if isinstance(key, str) else convert_key(key)
            if text in table:
                raise KeyClash(f"two keys of a dict are both {text!r} in JSON")
            table[text] = _convert(each, convert_key, convert_other, depth + 1)
        return table
    if issubclass(kind, (list, tuple, set, frozenset)):
        return [_convert(each, convert_key, convert_other, depth + 1) for each in value]
    is_numpy = kind.__module__ == "numpy" and hasattr(value, "dtype")
    simpler = value.tolist() if is_numpy else convert_other(value)
    return _convert(simpler, convert_key, convert_other, depth + 1)


def _json_key(key):
    if key is None or isinstance(key, (int, float)):
        return json.dumps(key)
    raise TypeError(f"keys must be str, int, float, bool or None, not {type(key).__name__}")


def _typed_argument(value):
    """The JSON form from which the host's pydantic makes the same object again."""
    import dataclasses
    import enum

    kind = type(value)
    if kind is memoryview:
        return bytes(value)
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "isoformat"):
        return value.isoformat()
    if (kind.__module__, kind.__name__) == ("datetime", "timedelta"):
        return value.total_seconds()
    if kind.__module__.partition(".")[0] in ("decimal", "uuid", "pathlib"):
        return str(value)
    if hasattr(kind, "tolist"):
        return value.tolist()
    raise TypeError(f"a {kind.__name__} is not JSON data or bytes")


def _repr(value):
    try:
        return repr(value)
    except BaseException:
        return f"<{type(value).__name__}>"
