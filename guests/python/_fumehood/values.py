"""Turns a program's last value into data for the supervisor."""

from typing import Any

from _fumehood import wire

_DEEPEST = 100


def describe(value: object) -> dict[str, Any]:
    """The keys that the reply gets for `value`."""
    try:
        data = _as_data(value, 0)
        if len(wire.encode(data)) <= wire.limits["value_size"]:
            return {"value": data}
    except Exception:  # Too deep, too large for the memory, or a container that fails to iterate.
        pass
    return {"value_too_large": True}


def _as_data(value: object, depth: int) -> object:
    """`value` as JSON data and bytes, with a `repr` for anything else."""
    if depth > _DEEPEST:
        raise ValueError("nested too deeply")
    kind = type(value)  # A mock's `__class__` may claim to be anything.
    if value is None or issubclass(kind, int | float | str | bytes | bytearray):
        return value
    if issubclass(kind, dict):
        return {
            key if isinstance(key, str) else _repr(key): _as_data(each, depth + 1)
            for key, each in value.items()
        }
    if issubclass(kind, list | tuple | set | frozenset):
        return [_as_data(each, depth + 1) for each in value]
    return _repr(value)


def _repr(value: object) -> str:
    try:
        return repr(value)
    except BaseException:
        return f"<{type(value).__name__}>"
