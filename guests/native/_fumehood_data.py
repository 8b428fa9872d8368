"""Values as the supervisor takes them: JSON, with bytes as `{"$bytes": BASE64}`."""

import binascii
import json

_DEEPEST = 100


def _tag(value: object) -> object:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {"$bytes": binascii.b2a_base64(value, newline=False).decode()}
    if isinstance(value, (set, frozenset)):
        return list(value)
    if hasattr(value, "tolist"):  # numpy's arrays and numbers.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not JSON data or bytes")


def _untag(table: dict) -> object:
    if len(table) == 1 and isinstance(table.get("$bytes"), str):
        try:
            return binascii.a2b_base64(table["$bytes"])
        except ValueError:
            pass
    return table


encode = json.JSONEncoder(default=_tag, separators=(",", ":")).encode
decode = json.JSONDecoder(object_hook=_untag).decode


def as_data(value: object, depth: int = 0) -> object:
    """`value` as JSON data and bytes, with a `repr` for anything else."""
    if depth > _DEEPEST:
        raise ValueError("nested too deeply")
    if type(value).__module__ == "numpy" and hasattr(value, "dtype"):
        value = value.tolist()
    if value is None or isinstance(value, (bool, int, float, str, bytes, bytearray)):
        return value
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else _repr(key): as_data(each, depth + 1)
            for key, each in value.items()
        }
    if isinstance(value, (list, tuple, set, frozenset)):
        return [as_data(each, depth + 1) for each in value]
    return _repr(value)


def _repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
