"""The numeric limits: each one's default and range."""

from __future__ import annotations

from fumehood._base.errors import quoted
from fumehood._base.tables import KeyPath
from fumehood._base.units import format_size, parse_duration, parse_size
from fumehood.sandbox.policy import ARGUMENTS

_K, _M, _G = 1 << 10, 1 << 20, 1 << 30
UNSET = float("inf")

# By name: the kind, the default, the least and the most.
LIMITS: dict[str, tuple[str, float, float, float]] = {
    "timeout": ("time", 30, 0.001, 7 * 86400),
    "memory": ("size", 256 * _M, 32 * _M, 1024 * _G),
    "output": ("size", 16 * _M, 1, 4 * _G),
    "value_size": ("size", _M, 1, _G),
    "disk": ("size", 64 * _M, 4 * _K, 1024 * _G),
    "files": ("count", 4096, 1, 10**8),
    "processes": ("count", 64, 1, 1 << 16),
    "tool_calls": ("count", 100, 0, 10**9),
    "concurrent_calls": ("count", 32, 1, 256),
    "approval_timeout": ("time", 0, 0, 7 * 86400),  # With 0, approvals are on the run's clock.
    "tool_size": ("size", _M, 2, _G),
    "requests": ("count", 100, 0, 10**9),
    "request_size": ("size", _M, _K, _G),
    "response_size": ("size", 8 * _M, 1, _G),
}
# The same for the limits that hold only where a policy sets them. `timeout` and the machine's
# processors bound a guest without them.
OPTIONAL_LIMITS: dict[str, tuple[str, float, float, float]] = {
    "cpu_time": ("time", UNSET, 0.001, 7 * 86400),
    "cpus": ("number", UNSET, 0.1, 4096),
}
ALL_LIMITS = LIMITS | OPTIONAL_LIMITS
# The defaults that differ in a policy with a workspace, where guests install and build projects.
WORKSPACE_DEFAULTS = {
    "timeout": 3600,
    "memory": 2 * _G,
    "disk": 4 * _G,
    "files": 250_000,
    "processes": 512,
    "requests": 10_000,
    "request_size": 128 * _M,
    "response_size": _G,
}


def read_limit(name: str, value: object, top: KeyPath = ARGUMENTS) -> float:
    """The limit `name` in seconds, bytes or items. None gives its default."""
    at = top / name
    kind, default, least, most = ALL_LIMITS[name]
    if value is None:
        return default
    if kind == "count":
        amount: float = at.count(value)
    elif kind == "number":
        amount = _read_number(value, at)
    else:
        amount = at.parse(parse_size if kind == "size" else parse_duration, value)
    if not least <= amount <= most:
        bare = kind == "size" and str(value).isdigit() and amount < least <= amount * _M <= most
        advice = f" A bare number is bytes; did you mean '{value}M'?" if bare else ""
        bounds = f"{describe(name, least)} and {describe(name, most)}"
        raise at.error(f"{quoted(value)} is not between {bounds}.{advice}")
    return amount


def _read_number(value: object, at: KeyPath) -> float:
    try:
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise at.error(f"expected a number such as 2 or 0.5, not {quoted(value)}")


def describe(name: str, amount: float) -> str:
    """An amount of the limit `name`, with its unit."""
    kind = ALL_LIMITS[name][0]
    if kind == "size":
        return format_size(amount)
    if kind == "number":
        return f"{amount:g}"
    return f"{amount:g} s" if kind == "time" else str(amount)
