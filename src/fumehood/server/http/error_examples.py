"""What the OpenAPI page shows for each error status."""

import errno
from typing import Any

from fumehood.sandbox.result import SCHEMA
from fumehood.server.http.models import Error
from fumehood.server.refusal import STATUSES, Refusal

# Each is what it means, and a refusal of that kind. The refusal itself knows its status.
_EXAMPLES = [
    ("No valid token", Refusal("token", "the token is missing or wrong.")),
    ("Above the ceiling", Refusal("policy", "memory: 1 GiB is above the ceiling of 256 MiB.")),
    ("A foreign Host or Origin", Refusal("origin", "requests from another site are refused")),
    ("A read-only file", Refusal("file", "cannot write /data/a: it is read-only", errno.EROFS)),
    ("No such id or route", Refusal("not_found", "there is no such session.")),
    ("No such file", Refusal("file", "cannot read /tmp/a: No such file", errno.ENOENT)),
    ("Another method", Refusal("method", "this route does not take that method. See /docs.")),
    ("A slow body or reader", Refusal("too_slow", "the body did not arrive within 60 s")),
    ("The session is busy or over", Refusal("conflict", "this session is running already.")),
    ("A large request", Refusal("too_large", "the request is over the server's limit of 16 MiB")),
    ("A full disk", Refusal("file", "cannot write /tmp/a: No space left", errno.ENOSPC)),
    ("A mistake in the request", Refusal("request", "code: Field required")),
    ("Not a plain file", Refusal("file", "cannot read /tmp: Is a directory", errno.EISDIR)),
    ("At capacity", Refusal("full", "the server is at its limit of 512 sessions. Close one.")),
    ("Draining, or no sandbox could start", Refusal("unavailable", "the server is shutting down")),
]


def error_responses() -> dict[int | str, dict[str, Any]]:
    return {status: _response(status) for status in sorted(set(STATUSES.values()))}


def _response(status: int) -> dict[str, Any]:
    fitting = {meaning: refusal for meaning, refusal in _EXAMPLES if refusal.status == status}
    examples = {
        refusal.kind: {"summary": meaning, "value": {"schema": SCHEMA, "error": refusal.to_dict()}}
        for meaning, refusal in fitting.items()
    }
    return {
        "model": Error,
        "description": " ".join(f"{meaning}." for meaning in fitting),
        "content": {"application/json": {"examples": examples}},
    }
