"""From a request to the job that carries it out."""

import base64
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Query

from fumehood._base.errors import FumehoodError
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Command, Work
from fumehood.server import ceiling
from fumehood.server.encoding import ClientProgram
from fumehood.server.http.caller import Caller
from fumehood.server.http.models import Bytes, Code, Exec, RunResult
from fumehood.server.http.stream import MEDIA_TYPE, RunResponse, Stream
from fumehood.server.queue import Job
from fumehood.server.refusal import Refusal

# What the routes of runs have in common.
RUN: dict[str, Any] = {
    "response_model": RunResult,
    "responses": {200: {"content": {MEDIA_TYPE: {}}, "description": "However the guest ended."}},
}
NonFinite = Annotated[
    bool, Query(description="Write NaN and Infinity bare, as Python does, and not as text.")
]


def respond(
    request: Code | Exec,
    policy: Policy,
    caller: Caller,
    perform: Callable[[Job, Stream | None], Awaitable[Result]],
    before: Callable[[], Awaitable[None]] | None = None,
    *,
    nonfinite: bool = False,
) -> RunResponse:
    """`before` may wait or refuse, at the last moment before `caller` is tied to this request."""
    if not request.stream and (caller.needs_stream or request.ask_for_stdin):
        raise Refusal("request", 'tools, approve and ask_for_stdin need "stream": true')
    job = _job(request, policy)
    stream = Stream(nonfinite) if request.stream else None

    async def run() -> Result:
        if before:
            await before()
        with caller.listening(stream):
            if stream:
                job.on_output = stream.output
            if request.ask_for_stdin:
                job.stdin = caller.stdin()
            return await perform(job, stream)

    return RunResponse(run, stream, nonfinite)


def _job(request: Code | Exec, policy: Policy) -> Job:
    try:
        job = Job(_work(request), _input(request.stdin))
        if request.timeout is not None:
            job.timeout = ceiling.limit(policy, "timeout", request.timeout, ARGUMENTS)
    except Refusal:
        raise
    except FumehoodError as error:  # These quote only the request.
        raise Refusal("request", str(error)) from None
    return job


def _input(stdin: str | Bytes | None) -> bytes:
    try:
        if isinstance(stdin, Bytes):
            return base64.b64decode(stdin.base64, validate=True)
        return (stdin or "").encode()
    except ValueError:
        raise Refusal("request", "stdin: it is not base64, or holds a lone surrogate") from None


def _work(request: Code | Exec) -> Work:
    if isinstance(request, Exec):
        return Command(request.argv, request.cwd, request.env)
    return ClientProgram(
        request.code,
        request.inputs,
        filename=request.filename,
        argv=request.argv,
        want_value=request.value,
    )
