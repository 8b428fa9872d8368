"""The routes of a workspace under review. Their docstrings are the OpenAPI page."""

import re
from collections.abc import Callable
from typing import Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, Field
from starlette.responses import Response

from fumehood.sandbox.api.session import Session
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.workspace.change import Change
from fumehood.server.http import models
from fumehood.server.http.answers import document
from fumehood.server.http.caller import caller_of
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service

_ABSOLUTE_PATH = re.compile(r"(?:^|[\s'\"(])/")
# Checked by hand, since pydantic's constraints refuse a name that is not UTF-8.
_LONGEST_PATH = 4096


class Apply(models.Strict):
    paths: list[str] | None = Field(
        default=None, description="Only the changes at or below these, from the workspace's top."
    )


class ChangeState(BaseModel):
    path: str
    kind: Literal["added", "changed", "deleted"]
    danger: str | None = Field(description="Why it deserves a second look.")
    protected: bool = Field(description="The host would run or trust it. No client can apply it.")


class Changes(models.Document):
    changes: list[ChangeState]


def add_workspace_routes(app: FastAPI, service: Service) -> None:
    options: dict[str, Any] = {"tags": ["workspaces"], "response_model": Changes}

    async def answer(id: str, work: Callable[[Session], list[Change]]) -> Response:
        caller_of(session := service.session(id))
        return document(
            {"changes": await service.between_runs(session, lambda b: _as_json(work, b))}
        )

    @app.get("/v1/sessions/{id}/changes", **options)
    async def list_changes(id: str) -> Response:
        """With `review`: how the guest's copy of the operator's workspace has changed."""
        return await answer(id, Session.changes)

    @app.post("/v1/sessions/{id}/apply", **options)
    async def apply_changes(id: str, request: Apply | None = None) -> Response:
        """Write changes to the operator's folder, except protected ones. It answers with them."""
        paths = request.paths if request else None
        if any(each.startswith("/") for each in paths or ()):
            raise Refusal("request", "paths: each starts from the workspace's top, with no /")
        if any(len(each) > _LONGEST_PATH for each in paths or ()):
            raise Refusal("request", f"paths: each has at most {_LONGEST_PATH} characters")
        return await answer(id, lambda box: box.apply(paths, protected=False))


def _as_json(work: Callable[[Session], list[Change]], box: Session) -> list[dict[str, Any]]:
    try:
        return [{name: getattr(c, name) for name in ChangeState.model_fields} for c in work(box)]
    except SandboxError as error:
        # The client knows the workspace's paths. Any other stays in the operator's log.
        message = str(error).replace(f"{box.policy.workspace}/", "")
        if _ABSOLUTE_PATH.search(message):
            raise
        raise Refusal("conflict", message) from None
