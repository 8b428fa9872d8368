"""The routes of sessions. Their docstrings are the OpenAPI page."""

import time
from typing import Annotated, Any

from fastapi import FastAPI, Query
from starlette.responses import Response

from fumehood.server import ceiling
from fumehood.server.http import jobs, models
from fumehood.server.http.answers import NO_CONTENT, document
from fumehood.server.http.caller import Caller, Callers, caller_of
from fumehood.server.service import ClientSession, Service

RunName = Annotated[
    str | None,
    Query(max_length=64, description="A name of the client's choice for a run, to cancel it by."),
]
Wanted = Annotated[
    list[str] | None,
    Query(max_length=models.MOST_LABELS, description="`NAME=TEXT` or `NAME`. All must match."),
]


def add_session_routes(app: FastAPI, service: Service, callers: Callers) -> None:
    _add_lifetime(app, service, callers)
    _add_runs(app, service)


def _add_lifetime(app: FastAPI, service: Service, callers: Callers) -> None:
    @app.post(
        "/v1/sessions", tags=["sessions"], status_code=201, response_model=models.ChangedSession
    )
    async def open_session(request: models.SessionOpening | None = None) -> Response:
        """Start a sandbox whose variables and files last from run to run."""
        request = request or models.SessionOpening()
        caller, order = callers.new(request)
        return changed(await service.open(order, caller, request.labels), 201)

    @app.get("/v1/sessions", tags=["sessions"], response_model=models.SessionList)
    async def list_sessions(label: Wanted = None) -> Response:
        """Your sessions, oldest first, without those of MCP. This is not a use of them."""
        found = [
            _summary(session)
            for session in service.sessions.values()
            if isinstance(session.notes, Caller) and all(_has(session, e) for e in label or ())
        ]
        return document({"sessions": found})

    @app.get("/v1/sessions/{id}", tags=["sessions"], response_model=models.SessionState)
    async def get_session(id: str) -> Response:
        """Like any use of a session, this restarts its idle time."""
        return document(_state(service.session(id)))

    @app.delete("/v1/sessions/{id}", tags=["sessions"], **NO_CONTENT)
    async def close_session(id: str) -> None:
        """End its worker and discard its files."""
        await service.end(service.session(id))

    @app.get("/v1/sessions/{id}/stubs", tags=["sessions"], response_model=models.Stubs)
    async def get_stubs(id: str) -> Response:
        """Declarations of the operator's tools in the session's language, for a prompt."""
        box = service.session(id).box
        return document({"stubs": await service.on_files(lambda: box.tool_stubs(passed=False))})


def _add_runs(app: FastAPI, service: Service) -> None:
    def run_in(
        id: str, request: models.Code | models.Exec, name: str | None, nonfinite: bool
    ) -> Response:
        session = service.session(id)
        return jobs.respond(
            request,
            session.order.policy,
            caller_of(session),
            lambda job, _: service.run_in(session, job, name),
            before=session.wait_until_free,
            nonfinite=nonfinite,
        )

    @app.post("/v1/sessions/{id}/run", tags=["sessions"], **jobs.RUN)
    async def run_in_session(
        id: str, request: models.Code, run: RunName = None, nonfinite: jobs.NonFinite = False
    ) -> Response:
        """Run code after what ran before. Hanging up cancels it."""
        return run_in(id, request, run, nonfinite)

    @app.post("/v1/sessions/{id}/exec", tags=["sessions"], **jobs.RUN)
    async def execute(
        id: str, request: models.Exec, run: RunName = None, nonfinite: jobs.NonFinite = False
    ) -> Response:
        """On the native tier, execute a program."""
        return run_in(id, request, run, nonfinite)

    @app.post("/v1/sessions/{id}/cancel", tags=["sessions"], **NO_CONTENT)
    async def cancel(id: str, run: RunName = None) -> None:
        """Stop the current run, or only the one of that name, even if it has yet to arrive.

        The session goes on if it has `recover`, or if the run is a native command.
        """
        service.session(id).cancel(run)


def changed(session: ClientSession, status: int = 200) -> Response:
    """The answer to a request that made or changed a session."""
    return document(_state(session) | caller_of(session).take_events(), status)


def _has(session: ClientSession, label: str) -> bool:
    name, equals, text = label.partition("=")
    return name in session.labels and (not equals or session.labels[name] == text)


def _summary(session: ClientSession) -> dict[str, Any]:
    return {
        "id": session.id,
        "labels": session.labels,
        "language": session.order.language,
        "tier": session.order.tier,
        "alive": session.box.alive,
        "running": session.job is not None,
        "age": round(time.monotonic() - session.opened, 3),
        "idle": round(session.idle, 3),
        "runs": session.runs,
        "cpu_time": round(session.cpu_time, 6),
    }


def _state(session: ClientSession) -> dict[str, Any]:
    opening = session.notes.opening if isinstance(session.notes, Caller) else models.Opening()
    return _summary(session) | {
        "policy": ceiling.public(session.order.policy),
        "pid": session.box.worker.pid,
        "client": {"tools": opening.tools, "approve": opening.approve, "events": opening.events},
    }
