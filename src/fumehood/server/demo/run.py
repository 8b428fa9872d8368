"""One run of the demo: its steps among the canaries, and the lines that tell the page of them."""

import base64
import re
from dataclasses import asdict, replace
from typing import Any

from fumehood.sandbox.api.session import Session
from fumehood.sandbox.result import Result
from fumehood.sandbox.supervisor.displays import Display, as_text
from fumehood.sandbox.tiers.wasm.tier import escape_simulator
from fumehood.sandbox.work import Program
from fumehood.server import ceiling
from fumehood.server.demo.probes import Probe
from fumehood.server.demo.stage import Stage
from fumehood.server.demo.verdict import Step, judge
from fumehood.server.http.stream import Stream
from fumehood.server.queue import Job
from fumehood.server.refusal import Refusal
from fumehood.server.service import SandboxRequest, Service
from fumehood.server.showing import image_type, shorten, value_text

_ESCAPEES_MODULES = ("os", "socket", "encodings.idna")
_NEW_STEP = re.compile(r"^(?=(?:#|//) %%)", re.MULTILINE)
_MOST_STEPS = 5  # They share one turn in the queue.
_MOST_DISPLAYS = 20
_LONGEST_TEXT = 100_000
_SVG = "image/svg+xml"


def split_steps(code: str) -> list[str]:
    steps = [each for each in _NEW_STEP.split(code, _MOST_STEPS + 1) if each.strip()]
    if len(steps) > _MOST_STEPS:
        raise Refusal("request", f"the demo runs at most {_MOST_STEPS} steps. Remove a %% line.")
    return steps or [code]


class DemoRun:
    """Used in a thread of the queue."""

    def __init__(
        self, service: Service, order: SandboxRequest, stream: Stream, probe: Probe | None
    ) -> None:
        """`probe` is given only if the program is that probe, unchanged."""
        self._service, self._order, self._stream, self._probe = service, order, stream, probe
        self._events: list[dict[str, Any]] = []

    def perform(self, job: Job, codes: list[str]) -> Result:
        assert isinstance(job.work, Program)
        plain = SandboxRequest(ceiling.narrow(self._service.ceiling, {}))
        steps: list[Step] = []
        try:
            with Stage(lambda: self._service.start(plain)) as stage, self._start(stage) as box:
                job.work.inputs |= stage.inputs
                for number, job.work.code in enumerate(codes, 1):
                    if len(codes) > 1:
                        self._stream.put("step", number=number)
                    steps.append(self._step(job, box, job.work.code))
                    if job.work.cancelled or not box.alive:
                        break
                seen = stage.observe([step.result for step in steps])
        except OSError as error:
            raise Refusal("unavailable", f"cannot plant the canaries: {error.strerror}") from None
        verdict = judge(steps, [what for what, happened in seen.items() if happened])
        self._stream.put("verdict", **asdict(verdict), seen=seen)
        return steps[-1].result._with(value=None, displays=())  # The page has them already.

    def _step(self, job: Job, box: Session, code: str) -> Step:
        self._events = []
        result = job.perform(box, last=not self._order.policy.recover)
        order = self._order
        step = Step(code, order.tier, order.policy, result, self._events, self._probe)
        displays = list(result.displays)
        value = None if result.value is None else shorten(value_text(result.value), _LONGEST_TEXT)
        self._stream.put(
            "shown",
            # As text, since JavaScript would round an integer as it parsed it.
            value=value,
            displays=[_shown(each) for each in displays[:_MOST_DISPLAYS]],
            displays_left_out=len(displays[_MOST_DISPLAYS:]),
            note=_note(step),
        )
        return step

    def _start(self, stage: Stage) -> Session:
        policy = self._order.policy
        # A tool of the operator's keeps its own function, even under one of these names.
        operators = {rule.name for rule in policy.tools or () if rule.function}
        tools = {name: tool for name, tool in stage.tools.items() if name not in operators}
        callbacks: dict[str, Any] = {"tools": tools, "on_event": self._on_event}
        if self._probe and self._probe.fixed:
            start = escape_simulator(_ESCAPEES_MODULES)
            return Session(policy, **callbacks, for_client=True, start=start)
        return self._service.start(replace(self._order, callbacks=callbacks))

    def _on_event(self, event: dict[str, Any]) -> None:
        self._events.append(event)
        self._order.callbacks["on_event"](event)


def _shown(display: Display) -> dict[str, str]:
    """An image, or else text. In an `img` element, SVG can neither run nor load anything."""
    words = shorten(as_text(display), _LONGEST_TEXT)
    for name, form in display.items():
        data = form if isinstance(form, bytes) else form.encode(errors="replace")
        if kind := _SVG if name == _SVG else image_type(data):
            return {"image": f"data:{kind};base64,{base64.b64encode(data).decode()}"}
    return {"text": words}


def _note(step: Step) -> str | None:
    result = step.result
    reason = "it reported that it ran out of memory" if step.only_claims_memory else result.reason
    if not result.recovered:
        return reason
    if "wasm" in result.walls:
        return f"{reason}. Recovered: variables and files are as before this step."
    return f"{reason}. Recovered: the session goes on."
