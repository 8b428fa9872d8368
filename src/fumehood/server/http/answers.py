"""JSON responses, and errors in the one shape that clients know."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from starlette.responses import Response

from fumehood._base.errors import suggestion
from fumehood.sandbox.policy.model import KEYS
from fumehood.sandbox.result import SCHEMA
from fumehood.server.http.models import Narrowing
from fumehood.server.metrics import Metrics
from fumehood.server.refusal import Refusal

_HEADERS = {"token": {"WWW-Authenticate": "Bearer"}, "full": {"Retry-After": "1"}}
_MOST_PROBLEMS = 3
NO_CONTENT: dict[str, Any] = {"status_code": 204, "response_class": Response}


def document(
    fields: Mapping[str, Any], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # As ASCII, since a guest's text may hold a lone surrogate, which UTF-8 cannot.
    text = json.dumps({"schema": SCHEMA, **fields})
    return Response(f"{text}\n", status, headers, "application/json")


def refuse(
    refusal: Refusal, metrics: Metrics, headers: Mapping[str, str] | None = None
) -> Response:
    metrics.refusals.labels(refusal.kind).inc()
    headers = headers or _HEADERS.get(refusal.kind)
    return document({"error": refusal.to_dict()}, refusal.status, headers)


def invalid(errors: Sequence[Mapping[str, Any]]) -> Refusal:
    """From pydantic's errors, without the values that they quote."""
    problems = []
    for error in errors[:_MOST_PROBLEMS]:
        place = [str(part)[:60] for part in error["loc"][1:]]
        problem = error["msg"]
        if error["type"] == "json_invalid":
            return Refusal("request", f"the body is not JSON: {error['ctx']['error']}")
        if error["type"] == "extra_forbidden":
            problem = "unknown key"
            if place[0] == "policy" and place[-1] in KEYS:
                return Refusal("policy", f"policy.{place[-1]}: only the operator can set it")
            if place[0] == "policy":
                problem += ". " + suggestion(place[-1], list(Narrowing.model_fields))
            elif place[0] in Narrowing.model_fields:
                problem += '. It belongs under "policy", where the sandbox is started.'
        problems.append(f"{'.'.join(place) or 'the body'}: {problem}")
    return Refusal("request", "; ".join(problems))
