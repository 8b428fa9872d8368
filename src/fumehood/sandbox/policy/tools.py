"""Which of the host's functions a guest may call, and with what."""

from __future__ import annotations

import functools
import os

from fumehood._base.errors import suggestion
from fumehood.sandbox.policy.reading import Place, Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "list": (list,),
    "table": (dict,),
    "bytes": (bytes,),
}
_LIMITS_BY_TYPE = {
    "min": ("integer", "number"),
    "max": ("integer", "number"),
    "max_length": ("string", "list", "table", "bytes"),
    "pattern": ("string",),
}


class ToolRule(Record):
    name: str
    function: str | None  # `module:name`, or `/absolute/file.py:name`.
    max_calls: int | None
    approve: bool
    # The limits on each argument by its name. Where given, no other argument may be passed.
    arguments: dict[str, dict[str, Any]] | None

    def objection(self, arguments: dict[str, object]) -> str | None:
        if self.arguments is None:
            return None
        for name, value in arguments.items():
            if name not in self.arguments:
                listed = ", ".join(self.arguments) or "none"
                return f"tools.{self.name}.arguments allows only these arguments: {listed}"
            for key, limit in self.arguments[name].items():
                if not _holds(key, limit, value):
                    return f"tools.{self.name}.arguments.{name} needs {key} = {limit!r}"
        return None


def open_rule(name: str) -> ToolRule:
    return ToolRule(name=name, function=None, max_calls=None, approve=False, arguments=None)


def read_tools(value: object, place: Place) -> tuple[ToolRule, ...]:
    if hasattr(value, "items"):
        return tuple(_read(name, each, place / name) for name, each in place.names(value).items())
    return tuple(
        each if isinstance(each, ToolRule) else open_rule(where.text(each))
        for where, each in place.items(value)
    )


def _holds(key: str, limit: Any, value: Any) -> bool:
    if key == "type":
        return type(value) in _TYPES[limit]
    if key == "choices":
        return any(type(value) is type(choice) and value == choice for choice in limit)
    if not any(type(value) in _TYPES[name] for name in _LIMITS_BY_TYPE[key]):
        return False
    if key == "max_length":
        return bool(len(value) <= limit)
    if key == "pattern":
        try:
            return _compile(limit).fullmatch(value) is not None
        except UnicodeError:  # A lone surrogate.
            return False
    return bool(value >= limit if key == "min" else value <= limit)


@functools.lru_cache(maxsize=256)
def _compile(pattern: str) -> Any:
    """Raises `ValueError`. With `re`, a guest's text could backtrack for hours, holding the GIL."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def _read(name: str, value: object, place: Place) -> ToolRule:
    short = {"function": value} if isinstance(value, str) else value
    table = place.table(short, ("function", "max_calls", "approve", "arguments"))
    rule = vars(open_rule(name))
    rule["approve"] = (place / "approve").flag(table.get("approve", False))
    if "function" in table:
        rule["function"] = _read_function(table["function"], place / "function")
    if "max_calls" in table:
        rule["max_calls"] = (place / "max_calls").count(table["max_calls"])
        if not rule["max_calls"]:
            raise (place / "max_calls").error("0 allows no call. Remove the tool instead.")
    if "arguments" in table:
        where = place / "arguments"
        rule["arguments"] = {
            key: _read_limits(each, where / key)
            for key, each in where.names(table["arguments"]).items()
        }
    return ToolRule(**rule)


def _read_function(value: object, place: Place) -> str:
    source, _, name = place.text(value).rpartition(":")
    if source.endswith(".py"):
        source = place.path(source)
        if not os.path.isfile(source):
            raise place.error(f"there is no file {source}")
    elif not all(part.isidentifier() for part in source.split(".")):
        name = ""
    if not name.isidentifier():
        raise place.error(f"{value!r} is not FILE.py:FUNCTION or MODULE:FUNCTION")
    return f"{source}:{name}"


def _read_limits(value: object, place: Place) -> dict[str, Any]:
    # In this order, so that a pattern never sees text beyond its max_length.
    keys = ("type", "choices", *_LIMITS_BY_TYPE)
    given = place.table(value, keys)
    limits = {key: given[key] for key in keys if key in given}
    if "type" in limits:
        limits["type"] = kind = (place / "type").text(limits["type"]).lower()
        if kind not in _TYPES:
            raise (place / "type").error(f"unknown type. {suggestion(kind, tuple(_TYPES))}")
    possible = {limits["type"]} if "type" in limits else set(_TYPES)
    for key in (key for key in _LIMITS_BY_TYPE if key in limits):
        possible &= set(_LIMITS_BY_TYPE[key])
        if not possible:
            raise (place / key).error(f"it applies only to: {', '.join(_LIMITS_BY_TYPE[key])}")
        _check_limit(key, limits[key], place / key)
    if "max_length" in limits:
        limits["max_length"] = int(limits["max_length"])
    if "min" in limits and "max" in limits and not limits["min"] <= limits["max"]:
        raise place.error("min is above max, so no value is allowed")
    if "choices" in limits:
        choices = [each for _, each in (place / "choices").items(limits["choices"])]
        limits["choices"] = choices
        plain = all(isinstance(choice, str | int | float) for choice in choices)
        allowed = all(_holds(*limit, choice) for limit in limits.items() for choice in choices)
        if not (choices and plain and allowed):
            raise (place / "choices").error("list texts or numbers that the other limits allow")
    return limits


def _check_limit(key: str, limit: object, place: Place) -> None:
    if key == "max_length":
        place.count(limit)
    elif key == "pattern":
        pattern = place.text(limit)
        try:
            _compile(pattern)
        except ValueError as error:
            raise place.error(f"not a regular expression in RE2's syntax: {error}") from None
    elif not isinstance(limit, int | float) or isinstance(limit, bool) or limit - limit != 0:
        raise place.error(f"expected a finite number, not {limit!r}")
