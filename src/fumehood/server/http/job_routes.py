"""The routes of a native session's jobs. Their docstrings are the OpenAPI page."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from fumehood._base.errors import FumehoodError
from fumehood.sandbox.api.jobs import Job
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.policy.limits import read_limit
from fumehood.sandbox.work import Command
from fumehood.server.background import BackgroundJobs
from fumehood.server.http import models
from fumehood.server.http.answers import NO_CONTENT, document
from fumehood.server.http.caller import Caller, caller_of
from fumehood.server.http.lasting import LINES, RAW_BODY, LastingResponse, piece_of_input
from fumehood.server.http.stream import Stream, line_of, printed
from fumehood.server.refusal import Refusal, for_client
from fumehood.server.service import Service

# What a read has taken stays in our memory until the client has it.
_BYTES_A_READ = 1 << 18
_LONGEST_WAIT = 30
_JOB = "/v1/sessions/{id}/jobs/{job}"
_TAGGED: dict[str, Any] = {"tags": ["jobs"]}

Extent = Annotated[int, Field(ge=1, le=65535)]
Wait = Annotated[float, Query(ge=0, le=_LONGEST_WAIT, description="The most seconds to wait.")]


class TerminalSize(models.Strict):
    rows: Extent = 24
    columns: Extent = 80


class Start(TerminalSize):
    model_config = ConfigDict(json_schema_extra={"examples": [{"argv": ["sleep", "10"]}]})

    argv: list[str] = Field(min_length=1)
    cwd: str | None = None
    env: dict[str, str] | None = None
    tty: bool = Field(default=False, description="Give it a terminal of `rows` and `columns`.")
    timeout: models.Seconds = None


class Kill(models.Strict):
    signal: int | None = Field(default=None, ge=1, le=64, description="Only send it this.")


class JobSummary(BaseModel):
    id: int
    argv: list[str]
    tty: bool
    running: bool
    unread: int = Field(description="Bytes of output.")
    dropped: int = Field(description="Bytes lost, because more than `output` lay unread.")


class JobState(JobSummary, models.Document):
    pass


class Chunk(BaseModel):
    type: Literal["stdout", "stderr"]
    text: str
    base64: str | None = Field(default=None, description="The exact bytes, if they are not UTF-8.")


class JobOutput(JobState):
    chunks: list[Chunk]


class JobList(models.Document):
    jobs: list[JobSummary]


def add_job_routes(app: FastAPI, service: Service, jobs: BackgroundJobs) -> None:
    _add_lifetime(app, service, jobs)
    _add_streams(app, service, jobs)


def _add_lifetime(app: FastAPI, service: Service, jobs: BackgroundJobs) -> None:
    @app.post("/v1/sessions/{id}/jobs", status_code=201, response_model=JobState, **_TAGGED)
    async def start_job(id: str, request: Start) -> Response:
        """On the native tier, start a program that runs on beside the session's commands."""
        caller_of(session := service.session(id))
        try:
            command, timeout = Command(request.argv, request.cwd, request.env), request.timeout
            seconds = None if timeout is None else read_limit("timeout", timeout, ARGUMENTS)
        except FumehoodError as error:  # These quote only the request.
            raise Refusal("request", str(error)) from None
        terminal = (request.rows, request.columns) if request.tty else None
        return document(_summary((await jobs.start(session, command, terminal, seconds)).job), 201)

    @app.get("/v1/sessions/{id}/jobs", response_model=JobList, **_TAGGED)
    async def list_jobs(id: str) -> Response:
        """Those that run, and those that have ended and are still kept."""
        return document({"jobs": [_summary(held.job) for held in jobs.of(service.session(id))]})

    @app.get(_JOB, response_model=JobState, **_TAGGED)
    async def get_job(
        id: str, job: int, wait: Wait = 0, until: Literal["end", "output"] = "end"
    ) -> Response:
        """With `wait`, it answers once the job has ended, or also once it has `output` to read."""
        await jobs.wait(held := jobs.find(id, job), wait, output=until == "output")
        return document(_summary(held.job))

    @app.get(f"{_JOB}/result", response_model=models.RunResult, **_TAGGED)
    async def get_job_result(id: str, job: int) -> Response:
        """How it ended, with the output that is unread. The job may be forgotten after this."""
        if (held := jobs.find(id, job)).job.running:
            raise Refusal("conflict", f"job {job} is still running")
        held.wanted = False
        return document(await service.on_files(held.job.wait))

    @app.post(f"{_JOB}/kill", response_model=JobState, **_TAGGED)
    async def kill_job(id: str, job: int, request: Kill | None = None) -> Response:
        """End all its processes, and wait for that."""
        found = jobs.find(id, job).job
        await service.on_files(found.kill, request and request.signal)
        return document(_summary(found))

    @app.delete(_JOB, **_TAGGED, **NO_CONTENT)
    async def forget_job(id: str, job: int) -> None:
        """Give up its output and result. If it is running, it goes on."""
        jobs.let_go(jobs.find(id, job))


def _add_streams(app: FastAPI, service: Service, jobs: BackgroundJobs) -> None:
    @app.post(f"{_JOB}/read", response_model=JobOutput, **_TAGGED)
    async def read_job(id: str, job: int) -> Response:
        """Take up to 256 KiB of its output. It never waits, so that a hang-up loses none."""
        found = jobs.find(id, job).job
        taken = found._take(_BYTES_A_READ)
        chunks = [{"type": stream, **printed(data)} for stream, data in taken]
        return document(_summary(found) | {"chunks": chunks})

    @app.put(f"{_JOB}/input", openapi_extra=RAW_BODY, **_TAGGED, **NO_CONTENT)
    async def write_job(id: str, job: int, request: Request) -> None:
        """Send it the body, of up to 1 MiB. While it has that much unread, this answers 429."""
        data = await piece_of_input(request)
        try:
            jobs.find(id, job).job.write(data, timeout=0)
        except TimeoutError as error:
            raise Refusal("full", str(error)) from None
        except FumehoodError as error:
            raise for_client(error, "conflict") from None

    @app.delete(f"{_JOB}/input", **_TAGGED, **NO_CONTENT)
    async def close_job_input(id: str, job: int) -> None:
        """On a terminal this types Ctrl-D."""
        await service.on_files(jobs.find(id, job).job.close_input)

    @app.post(f"{_JOB}/resize", **_TAGGED, **NO_CONTENT)
    async def resize_job(id: str, job: int, request: TerminalSize) -> None:
        """Change the size of its terminal."""
        await service.on_files(jobs.find(id, job).job.resize, request.rows, request.columns)

    @app.post("/v1/sessions/{id}/listen", **LINES, **_TAGGED)
    async def listen(id: str) -> Response:
        """The `event`, `tool` and `approve` lines of jobs between runs, until the session ends.

        It takes the place of any earlier listener.
        """
        caller = caller_of(session := service.session(id))
        return LastingResponse(_between_runs(caller), service, session)


async def _between_runs(caller: Caller) -> AsyncGenerator[bytes]:
    with caller.standing_by(stream := Stream(nonfinite=True)):
        yield line_of("open", {})
        for event in caller.take_events().get("events", ()):
            yield line_of("event", {"event": event})
        while line := await stream.take():
            yield line
            await asyncio.sleep(0)


def _summary(job: Job) -> dict[str, Any]:
    running = job.running  # First, so that no output comes after an end that is reported.
    state = {"id": job.id, "argv": job.argv, "tty": job.tty, "running": running}
    return state | {"unread": job._unread, "dropped": job.dropped}
