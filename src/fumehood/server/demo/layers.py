"""Names the layer that stopped a run, from the evidence alone. It knows no probe."""

import re
from collections.abc import Sequence
from typing import Any

from fumehood.sandbox.result import Result

_BY_LIMIT = {
    "timeout": "supervisor",
    "output": "supervisor",
    "value_size": "supervisor",
    "disk": "kernel",
    "files": "kernel",
    "processes": "kernel",
}
_LAST_ERROR = re.compile(
    r"(PermissionError|FileNotFoundError|OSError|socket\.gaierror)\b"
    r"|AttributeError: module '(os|socket|signal)' has no"
    r"|KeyError: 'FUMEHOOD_DEMO_SECRET'"
)


def stopping_layer(
    result: Result, events: Sequence[dict[str, Any]], *, in_wasm: bool
) -> dict[str, str] | None:
    """The layer, why, and on whose word: the host's record, or only the guest's own error."""
    innermost = "wasm" if in_wasm else "kernel"
    for event in reversed(events):
        if event.get("decision") == "deny":
            layer = "broker"
        elif event["event"] == "limit" and (limit := event["limit"]) == "memory":
            layer = innermost
        elif event["event"] == "limit":
            layer = "supervisor" if limit in result.approximate else _BY_LIMIT.get(limit, "broker")
        else:
            continue
        return {"layer": layer, "reason": event["reason"], "source": "host"}
    # A runtime that lacks something, and a kernel that refuses it, tell nobody but the guest.
    last_line = result.stderr.rstrip().rpartition("\n")[2][:300]
    if result.status == "error" and _LAST_ERROR.match(last_line):
        return {"layer": innermost, "reason": last_line, "source": "guest"}
    return None
