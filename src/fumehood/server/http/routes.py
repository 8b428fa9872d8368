"""All routes, and those of runs, files and status. Their docstrings are the OpenAPI page."""

from dataclasses import asdict
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import FastAPI, Query, Request
from prometheus_client import generate_latest
from starlette.responses import Response

from fumehood.server import ceiling, users
from fumehood.server.background import BackgroundJobs
from fumehood.server.http import jobs, models
from fumehood.server.http.answers import NO_CONTENT, document
from fumehood.server.http.caller import Callers
from fumehood.server.http.downloads import download
from fumehood.server.http.job_routes import add_job_routes
from fumehood.server.http.lasting import BINARY, RAW_BODY
from fumehood.server.http.port_routes import add_port_routes
from fumehood.server.http.session_routes import add_session_routes
from fumehood.server.http.snapshot_routes import add_snapshot_routes
from fumehood.server.http.workspace_routes import add_workspace_routes
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service
from fumehood.server.snapshots import Snapshots

GuestPath = Annotated[str, Query(description="The guest's path. A relative one starts at /tmp.")]


def add_routes(app: FastAPI, service: Service, background: BackgroundJobs) -> None:
    snapshots = Snapshots(service)
    callers = Callers(service, snapshots)
    _add_runs(app, service, callers)
    add_session_routes(app, service, callers)
    _add_files(app, service)
    add_snapshot_routes(app, service, callers, snapshots)
    add_job_routes(app, service, background)
    add_port_routes(app, service)
    add_workspace_routes(app, service)
    _add_status(app, service)


def _add_runs(app: FastAPI, service: Service, callers: Callers) -> None:
    @app.post("/v1/run", tags=["runs"], **jobs.RUN)
    async def run(request: models.Run, nonfinite: jobs.NonFinite = False) -> Response:
        """Run one program in a fresh sandbox. Hanging up cancels it."""
        caller, order = callers.new(request)
        return jobs.respond(
            request,
            order.policy,
            caller,
            lambda job, _: service.run(order, job),
            nonfinite=nonfinite,
        )

    @app.post("/v1/answers/{id}", tags=["runs"], **NO_CONTENT)
    async def answer(id: str, answer: models.Answer) -> None:
        """Answer a `tool`, `approve` or `stdin` line of a stream."""
        if not (question := callers.questions.mine.pop(id, None)):
            raise Refusal("not_found", "no run waits for this answer")
        question.set_result(answer)


def _add_files(app: FastAPI, service: Service) -> None:
    @app.get("/v1/sessions/{id}/files", tags=["files"], response_model=models.Listing)
    async def list_files(id: str, request: Request, path: GuestPath = "/tmp") -> Response:
        """The regular files below a folder."""
        files = service.session(id).box.files
        return document({"files": await service.on_files(files.listing, _exact(path, request))})

    @app.get(
        "/v1/sessions/{id}/file", tags=["files"], response_class=Response, responses={200: BINARY}
    )
    async def get_file(id: str, path: GuestPath, request: Request) -> Response:
        """Read a file. No link is followed."""
        return await download(service, service.session(id), _exact(path, request))

    @app.put(
        "/v1/sessions/{id}/file",
        tags=["files"],
        openapi_extra=RAW_BODY,
        **NO_CONTENT,
    )
    async def put_file(id: str, path: GuestPath, request: Request) -> None:
        """Write the body to a file in /tmp or a writable mount, making folders on the way."""
        files = service.session(id).box.files
        await service.on_files(files.put, _exact(path, request), await request.body())


def _exact(path: str, request: Request) -> str:
    """Starlette has put U+FFFD for bytes that are not UTF-8, which would name another file."""
    if "\ufffd" not in path:
        return path
    query: str = request.scope["query_string"].decode("latin-1")
    return dict(parse_qsl(query, errors="surrogateescape"))["path"]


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
