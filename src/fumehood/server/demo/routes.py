"""The demo page's own routes. They need the token like any other, and are not public API."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from starlette.responses import Response

from fumehood.sandbox.api.session import Session
from fumehood.sandbox.result import Result
from fumehood.sandbox.tiers.wasm.tier import escape_simulator
from fumehood.sandbox.work import Program
from fumehood.server import ceiling
from fumehood.server.demo import links
from fumehood.server.demo.layers import stopping_layer
from fumehood.server.demo.stage import Stage
from fumehood.server.http import jobs, models
from fumehood.server.http.answers import document
from fumehood.server.http.caller import Caller
from fumehood.server.http.stream import Stream
from fumehood.server.queue import Job
from fumehood.server.refusal import Refusal
from fumehood.server.service import SandboxRequest, Service

PROBES = tomllib.loads(Path(__file__).with_name("probes.toml").read_text(encoding="utf-8"))
_ESCAPEES_MODULES = ("os", "socket", "encodings.idna")


class DemoRun(models.Run):
    probe: str | None = None


def add_demo(app: FastAPI, service: Service) -> None:
    @app.get("/demo/sign-in", include_in_schema=False)
    async def sign_in(request: Request) -> Response:
        return document({"token": links.redeem(request.headers.get("fumehood-code", ""))})

    @app.get("/demo/probes", include_in_schema=False)
    async def probes() -> Response:
        return document({"probes": PROBES})

    @app.post("/demo/run", include_in_schema=False)
    async def run(asked: DemoRun) -> Response:
        fixed = bool(PROBES.get(asked.probe or "", {}).get("fixed"))
        if fixed:
            # It runs outside WebAssembly, so it takes no code, input or variable from a client.
            limits = asked.policy and asked.policy.model_copy(update={"env": None})
            asked = DemoRun(code=PROBES[asked.probe or ""]["code"], policy=limits)
        own = {"stream": True, "events": True, "tools": ["add"], "approve": False}
        request = asked.model_copy(update=own)
        caller = Caller(service.ceiling, request, {})
        order = caller.order()

        async def perform(job: Job, stream: Stream | None) -> Result:
            assert stream
            show = _Show(service, order, stream, fixed=fixed)
            return await service.perform(order, job, lambda: show.play(job))

        return jobs.respond(request, order.policy, caller, perform)


class _Show:
    """One run among the canaries, in a thread of the queue."""

    def __init__(
        self, service: Service, order: SandboxRequest, stream: Stream, *, fixed: bool
    ) -> None:
        self._service, self._order, self._stream, self._fixed = service, order, stream, fixed
        self._events: list[dict[str, Any]] = []

    def play(self, job: Job) -> Result:
        assert isinstance(job.work, Program)
        plain = SandboxRequest(ceiling.narrow(self._service.ceiling, {}))
        try:
            with Stage(lambda: self._service.start(plain)) as stage:
                job.work.inputs |= stage.inputs
                result = job.perform(self._start(stage), last=True)
                seen = stage.observe(result)
        except OSError as error:
            raise Refusal("unavailable", f"cannot plant the canaries: {error.strerror}") from None
        layer = stopping_layer(result, self._events, in_wasm="wasm" in result.walls)
        self._stream.put("finding", stopped=layer, seen=seen)
        return result

    def _start(self, stage: Stage) -> Session:
        policy = self._order.policy
        # A tool of the operator's keeps its own function, even under one of these names.
        operators = {rule.name for rule in policy.tools or () if rule.function}
        tools = {name: tool for name, tool in stage.tools.items() if name not in operators}
        callbacks: dict[str, Any] = {"tools": tools, "on_event": self._on_event}
        if self._fixed:
            start = escape_simulator(_ESCAPEES_MODULES)
            return Session(policy, **callbacks, for_client=True, start=start)
        return self._service.start(replace(self._order, callbacks=callbacks))

    def _on_event(self, event: dict[str, Any]) -> None:
        self._events.append(event)
        self._order.callbacks["on_event"](event)
