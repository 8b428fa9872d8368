"""What the client needs of each of a daemon's answers. Any further key is left alone.

A shape is a type, a function that tests a value, a list of one shape, a tuple of shapes to choose
from, or a dict of them. There, a key that ends in `?` may be missing.
"""

from types import NoneType
from typing import Any


def is_id(value: object) -> bool:
    """An id becomes part of a URL, where it must not name another route."""
    return isinstance(value, str) and value.isascii() and value.isalnum()


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def _is_labels(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


def is_amount(value: object) -> bool:
    return isinstance(value, int | float) and value >= 0  # Also false for NaN.


_EVENTS = {"events?": [dict]}
_SUMMARY = {"id": is_id, "language": str, "tier": str, "alive": bool}
_POLICY = {"tools": ([str], NoneType)}
# The first release's daemon has no labels, and cannot list its sessions or be attached to.
SESSION = {**_SUMMARY, **_EVENTS, "labels?": _is_labels, "pid": _is_count, "policy": _POLICY}
ATTACHED = {**SESSION, "client": {"tools": [str], "approve": bool, "events": bool}}
_USE = {"running": bool, "age": is_amount, "idle": is_amount, "runs": _is_count}
SESSIONS = {"sessions": [{**_SUMMARY, **_USE, "labels": _is_labels, "cpu_time": is_amount}]}
SNAPSHOT = {**_EVENTS, "id": is_id, "size": _is_count, "language": str}
_OUTPUT = {"unread": _is_count, "dropped": _is_count}
JOB = {**_OUTPUT, "id": _is_count, "argv": [str], "tty": bool, "running": bool}
JOBS = {"jobs": [JOB]}
JOB_OUTPUT = {**JOB, "chunks": [{"type": ("stdout", "stderr").__contains__}]}
CHANGES = {"changes": [{"path": str, "kind": str, "danger": (str, NoneType), "protected": bool}]}
FILES = {"files": [str]}
STUBS = {"stubs": str}
WITH_AN_ID = {"id": is_id}


def misfit(value: Any, shape: Any, at: str = "answer") -> str | None:
    """The first place at which `value` does not have `shape`, in words. It quotes no value."""
    if isinstance(shape, dict):
        if fits := isinstance(value, dict):
            for key, inner in shape.items():
                if (name := key.removesuffix("?")) in value:
                    if found := misfit(value[name], inner, f"{at}.{name}"):
                        return found
                elif name == key:
                    return f"{at}.{name} is missing"
    elif isinstance(shape, list):
        if fits := isinstance(value, list):
            return next(filter(None, (misfit(each, shape[0], f"{at}[]") for each in value)), None)
    elif isinstance(shape, tuple):
        fits = not all(misfit(value, each) for each in shape)
    else:
        fits = isinstance(value, shape) if isinstance(shape, type) else shape(value)
    return None if fits else f"{at} is malformed"
