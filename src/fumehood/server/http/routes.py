"""The routes. Their docstrings are the OpenAPI page."""

from concurrent.futures import Future
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from prometheus_client import generate_latest
from starlette.responses import Response

from fumehood.server import ceiling, users
from fumehood.server.http import jobs, models
from fumehood.server.http.answers import document
from fumehood.server.http.caller import Caller
from fumehood.server.http.stream import MEDIA_TYPE
from fumehood.server.owned import Owned
from fumehood.server.refusal import Refusal
from fumehood.server.service import ClientSession, Service

Questions = Owned[Future[models.Answer]]
GuestPath = Annotated[str, Query(description="The guest's path. A relative one starts at /tmp.")]

_BINARY = {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}
_RUN: dict[str, Any] = {
    "response_model": models.RunResult,
    "responses": {200: {"content": {MEDIA_TYPE: {}}, "description": "However the guest ended."}},
}
_NO_CONTENT: dict[str, Any] = {"status_code": 204, "response_class": Response}


def add_routes(app: FastAPI, service: Service) -> None:
    questions: Questions = Owned("questions")
    _add_runs(app, service, questions)
    _add_sessions(app, service, questions)
    _add_files(app, service)
    _add_status(app, service)


def _add_runs(app: FastAPI, service: Service, questions: Questions) -> None:
    @app.post("/v1/run", tags=["runs"], **_RUN)
    async def run(request: models.Run) -> Response:
        """Run one program in a fresh sandbox. Hanging up cancels it."""
        caller = Caller(service.ceiling, request, questions.mine)
        order = caller.order()
        return jobs.respond(request, order.policy, caller, lambda job, _: service.run(order, job))

    @app.post("/v1/answers/{id}", tags=["runs"], **_NO_CONTENT)
    async def answer(id: str, answer: models.Answer) -> None:
        """Answer a `tool`, `approve` or `stdin` line of a stream."""
        if not (question := questions.mine.pop(id, None)):
            raise Refusal("not_found", "no run waits for this answer")
        question.set_result(answer)


def _add_sessions(app: FastAPI, service: Service, questions: Questions) -> None:
    def run_in(session: ClientSession, request: models.Code | models.Exec) -> Response:
        if not isinstance(caller := session.notes, Caller):
            raise Refusal("conflict", "this session belongs to an MCP client")
        return jobs.respond(
            request,
            session.order.policy,
            caller,
            lambda job, _: service.run_in(session, job),
            before=session.check_free,
        )

    @app.post(
        "/v1/sessions", tags=["sessions"], status_code=201, response_model=models.SessionState
    )
    async def open_session(request: models.Opening | None = None) -> Response:
        """Start a sandbox whose variables and files last from run to run."""
        caller = Caller(service.ceiling, request or models.Opening(), questions.mine)
        return _state(await service.open(caller.order(), caller), 201)

    @app.get("/v1/sessions/{id}", tags=["sessions"], response_model=models.SessionState)
    async def get_session(id: str) -> Response:
        """Like any use of a session, this restarts its idle time."""
        return _state(service.session(id))

    @app.get("/v1/sessions/{id}/stubs", tags=["sessions"], response_model=models.Stubs)
    async def get_stubs(id: str) -> Response:
        """Declarations of the operator's tools in the session's language, for a prompt."""
        box = service.session(id).box
        return document({"stubs": await service.on_files(lambda: box.tool_stubs(passed=False))})

    @app.delete("/v1/sessions/{id}", tags=["sessions"], **_NO_CONTENT)
    async def close_session(id: str) -> None:
        """End its worker and discard its files."""
        await service.end(service.session(id))

    @app.post("/v1/sessions/{id}/run", tags=["sessions"], **_RUN)
    async def run_in_session(id: str, request: models.Code) -> Response:
        """Run code after what ran before. Hanging up cancels it."""
        return run_in(service.session(id), request)

    @app.post("/v1/sessions/{id}/exec", tags=["sessions"], **_RUN)
    async def execute(id: str, request: models.Exec) -> Response:
        """On the native tier, execute a program."""
        return run_in(service.session(id), request)

    @app.post("/v1/sessions/{id}/cancel", tags=["sessions"], **_NO_CONTENT)
    async def cancel(id: str) -> None:
        """Stop the current run. Unless that is a native command, only the session's files stay."""
        if job := service.session(id).job:
            job.stop()


def _add_files(app: FastAPI, service: Service) -> None:
    @app.get("/v1/sessions/{id}/files", tags=["files"], response_model=models.Listing)
    async def list_files(id: str, path: GuestPath = "/tmp") -> Response:
        """The regular files below a folder."""
        return document(
            {"files": await service.on_files(service.session(id).box.files.listing, path)}
        )

    @app.get(
        "/v1/sessions/{id}/file", tags=["files"], response_class=Response, responses={200: _BINARY}
    )
    async def get_file(id: str, path: GuestPath) -> Response:
        """Read a file. No link is followed."""
        data = await service.on_files(service.session(id).box.files.get, path)
        return Response(data, media_type="application/octet-stream")

    @app.put(
        "/v1/sessions/{id}/file",
        tags=["files"],
        openapi_extra={"requestBody": _BINARY},
        **_NO_CONTENT,
    )
    async def put_file(id: str, path: GuestPath, request: Request) -> None:
        """Write the body to a file in /tmp or a writable mount, making folders on the way."""
        await service.on_files(service.session(id).box.files.put, path, await request.body())


def _add_status(app: FastAPI, service: Service) -> None:
    @app.get("/v1/policy", tags=["server"], response_model=models.Offer)
    async def get_policy() -> Response:
        """The operator's policy, which requests can narrow, and the server's own limits."""
        offer = {"policy": ceiling.public(service.ceiling), "tiers": service.tiers}
        return document(offer | {"capacity": asdict(users.current().share)})

    @app.get(
        "/health", tags=["server"], response_model=models.Health, openapi_extra={"security": []}
    )
    async def health() -> Response:
        """Needs no token. It answers 503 while the server drains."""
        service.queue.check_open()
        return document({"status": "ok"})

    @app.get(
        "/metrics",
        tags=["server"],
        response_class=Response,
        responses={200: {"content": {"text/plain": {}}}},
    )
    async def metrics() -> Response:
        """In the text format of Prometheus."""
        text = generate_latest(service.metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4")


def _state(session: ClientSession, status: int = 200) -> Response:
    state = {
        "id": session.id,
        "language": session.order.language,
        "tier": session.order.tier,
        "policy": ceiling.public(session.order.policy),
        "alive": session.box.alive,
        "running": session.job is not None,
        "pid": session.box.worker.pid,
    }
    return document(state, status)
