"""The demo page's own routes. They are not public API. All but the first need the token."""

from typing import Literal

from fastapi import FastAPI, Request
from pydantic import BaseModel, ConfigDict
from starlette.responses import Response

from fumehood.sandbox.policy.limits import LIMITS
from fumehood.sandbox.result import Result
from fumehood.server import ceiling, users
from fumehood.server.demo import links
from fumehood.server.demo.probes import PROBES
from fumehood.server.demo.run import DemoRun, split_steps
from fumehood.server.http import jobs, models
from fumehood.server.http.answers import document
from fumehood.server.http.caller import Caller
from fumehood.server.http.stream import Stream
from fumehood.server.queue import Job
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service

_OWN_TOOLS = ["add"]
_SHOWN_OF_A_PROBE = ("title", "about", "code", "policy", "fixed")


class _Asked(BaseModel):
    """It has no inputs, arguments or variables, by which a client could steer one of our probes."""

    model_config = ConfigDict(extra="forbid", strict=True)

    code: str
    probe: str = ""
    language: Literal["python", "javascript", "typescript", "shell"] = "python"
    tier: Literal["wasm", "native"] = "wasm"
    policy: models.Narrowing = models.Narrowing()


def add_demo(app: FastAPI, service: Service) -> None:
    @app.get("/demo/sign-in", include_in_schema=False)
    async def sign_in(request: Request) -> Response:
        return document({"token": links.redeem(request.headers.get("fumehood-code", ""))})

    @app.get("/demo/offer", include_in_schema=False)
    async def offer() -> Response:
        """What a run of this user's would really be granted."""
        return document(
            {
                "user": users.current().name,
                "policy": ceiling.public(ceiling.narrow(service.ceiling, {}, _OWN_TOOLS)),
                "least": {name: least for name, (_, _, least, _) in LIMITS.items()},
                "tiers": service.tiers,
                "probes": {
                    name: {key: getattr(probe, key) for key in _SHOWN_OF_A_PROBE}
                    for name, probe in PROBES.items()
                },
            }
        )

    @app.post("/demo/run", include_in_schema=False)
    async def run(asked: _Asked) -> Response:
        if asked.policy.env:
            raise Refusal("request", "policy.env: the demo takes no variables")
        probe = PROBES.get(asked.probe)
        if probe and probe.fixed:
            asked = _Asked(code=probe.code["python"], policy=asked.policy)
            asked.policy.recover = False
        unchanged = probe if probe and probe.code_in(asked.language) == asked.code else None
        request = models.Run(
            **asked.model_dump(exclude={"probe"}), stream=True, events=True, tools=_OWN_TOOLS
        )
        caller = Caller(service.ceiling, request, {})
        order = caller.order()
        steps = split_steps(asked.code) if order.policy.recover else [asked.code]

        async def perform(job: Job, stream: Stream | None) -> Result:
            assert stream
            run = DemoRun(service, order, stream, unchanged)
            return await service.perform(order, job, lambda: run.perform(job, steps))

        return jobs.respond(request, order.policy, caller, perform)
