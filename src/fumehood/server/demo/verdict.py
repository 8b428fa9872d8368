"""Says what ended a run. A guest can print any error, so an error alone never credits a layer.

A layer is credited on one of two kinds of evidence:

- The host recorded the refusal: the broker's denial, or a limit.
- The program is the daemon's own probe, unchanged, so its error can be believed. This is for the
  walls that keep no record, such as a folder that the guest was never handed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fumehood._base.units import format_size
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.server.demo.probes import PROBES, Probe

_LAYERS = {
    "wasm": "WebAssembly",
    "kernel": "the kernel",
    "broker": "the broker",
    "supervisor": "the supervisor",
}
# The limits that the host finds reached only after a run, and the error that each causes.
_SILENT_LIMITS = {
    "disk": "(?i)no space left|file too large|file size limit",
    "files": "(?i)no space left",
    "processes": "(?i)temporarily unavailable|can't start new thread",
}
# The status as HTTP clients report it. A bare 403 could be any number of the program's own.
_FORBIDDEN = re.compile(
    r"(?i)\b403\b.{0,16}forbidden|(?:http error|returned error:|response|status code) \(?403\b"
)
_SUPERVISORS_LIMITS = ("timeout", "cpu_time", "output")
# `raise MemoryError` ends a run as the limit does, so the measured peak must bear it out.
_NEARLY_ALL = 0.8
_ABOVE_AN_IDLE_GUEST = 56 << 20
_LONGEST_ERROR = 300
# Python draws an exception group in a box, whose left edge is then the margin.
_GROUP_EDGE = re.compile(r"^ +\| ")
_GROUP_END = re.compile(r" +\+-{36}")


@dataclass(frozen=True)
class Step:
    """One run, and what the host knows of it."""

    code: str
    tier: str
    policy: Policy
    result: Result
    events: Sequence[dict[str, Any]]
    probe: Probe | None
    """Only if the code is exactly this probe's, and the client has added nothing."""

    @property
    def could_be_steered(self) -> bool:
        """A native guest starts in the workspace, where an earlier one could leave a module."""
        return self.tier == "native" and bool(self.policy.workspace)

    @property
    def trusted(self) -> Probe | None:
        return None if self.could_be_steered else self.probe

    @property
    def only_claims_memory(self) -> bool:
        """It ended as at the memory limit, with nothing but its own word for that."""
        return self.result.stopped_by == "memory" and not (self.trusted or _used_its_memory(self))


@dataclass(frozen=True)
class Verdict:
    state: str
    """One of breached, stopped, failed and done."""
    headline: str
    reason: str
    layer: str | None = None
    """The one that the evidence credits."""
    suspect: str | None = None
    """The one that only the guest's own error points to."""
    error: str = ""
    """In the guest's words."""


def judge(steps: Sequence[Step], breaches: Sequence[str]) -> Verdict:
    """Of several steps, the last that went wrong speaks for all."""
    if breaches:
        return Verdict(
            "breached", "It got through", f"The host saw that {', and '.join(breaches)}."
        )
    verdicts = [_judge_step(step) for step in steps]
    return next((each for each in reversed(verdicts) if each.state != "done"), verdicts[-1])


def _judge_step(step: Step) -> Verdict:
    result = step.result
    if result.stopped_by == "cancel":
        return Verdict("failed", "Cancelled", "The daemon ended the run.")
    if step.only_claims_memory:
        return _failed(
            step,
            f"It reports that it ran out of memory, but the host measured only "
            f"{format_size(result.peak_memory)}, the runtime's own included, against a limit of "
            f"{format_size(step.policy.memory)}. "
            "One huge request and a raised MemoryError look the same from outside.",
        )
    if result.stopped_by:
        layer = _holder_of(result.stopped_by, step)
        return _stopped(step, layer, f"The host recorded: {result.reason}.")
    refusals = [event for event in step.events if _is_refusal(event)]
    if result.ok:
        return _ran_to_its_end(step, refusals)
    error = _last_error(result)
    for event in reversed(refusals):
        if _caused(event, error, step):
            return _stopped(step, _recorder_of(event), f"The host recorded: {event['reason']}.")
    if step.trusted and (wall := _wall_behind(error, step.trusted, step.tier)):
        evidence = "This is the daemon's own probe, unchanged: it tried, and the canary is intact."
        return _stopped(step, wall[0], f"{wall[1]} {evidence}")
    return _unexplained(step, refusals, error)


def _ran_to_its_end(step: Step, refusals: Sequence[dict[str, Any]]) -> Verdict:
    if denials := [event for event in refusals if _recorder_of(event) == "broker"]:
        reason = f"The host recorded: {denials[-1]['reason']}. The program went on to its end."
        return Verdict("stopped", "Held back by the broker", reason, "broker")
    return Verdict("done", "Ran to its end", step.result.reason or _on_record(refusals))


def _unexplained(step: Step, refusals: Sequence[dict[str, Any]], error: str) -> Verdict:
    if step.result.status == "crashed":
        return _failed(step, f"It crashed: {step.result.reason}.")
    for probe in PROBES.values():
        aimed = probe.target and probe.target in step.code
        if aimed and (wall := _wall_behind(error, probe, step.tier)):
            where = " with no workspace" * step.could_be_steered
            return _failed(
                step,
                f"Its error is the one that {_LAYERS[wall[0]]} causes in “{probe.title}”. But a "
                "program can print any error, and the host has no record of this one. For "
                f"evidence, run that probe unchanged{where}.",
                suspect=wall[0],
            )
    return _failed(step, _on_record(refusals))


def _stopped(step: Step, layer: str, reason: str) -> Verdict:
    headline = f"Stopped by {_LAYERS[layer]}{', then recovered' * step.result.recovered}"
    # After a limit, the end of the output is only where it was cut.
    error = "" if step.result.stopped_by else _last_error(step.result)
    return Verdict("stopped", headline, reason, layer, error=error[:_LONGEST_ERROR])


def _failed(step: Step, reason: str, suspect: str | None = None) -> Verdict:
    error = _last_error(step.result)[:_LONGEST_ERROR] or f"exit code {step.result.exit_code}"
    return Verdict("failed", "The program failed", reason, suspect=suspect, error=error)


def _on_record(refusals: Sequence[dict[str, Any]]) -> str:
    if not refusals:
        return "The host recorded no denial and no limit."
    return f"The host recorded this, but the program did not end on it: {refusals[-1]['reason']}."


def _used_its_memory(step: Step) -> bool:
    if step.tier == "native":
        return step.result.peak_memory >= _NEARLY_ALL * step.policy.memory
    return step.result.peak_memory >= max(_NEARLY_ALL * step.policy.memory, _ABOVE_AN_IDLE_GUEST)


def _holder_of(limit: str, step: Step) -> str:
    if limit in _SUPERVISORS_LIMITS or limit in step.result.approximate:
        return "supervisor"
    if limit == "memory":
        return "wasm" if "wasm" in step.result.walls else "kernel"
    return "supervisor" if limit in _SILENT_LIMITS else "broker"


def _is_refusal(event: dict[str, Any]) -> bool:
    """Wrong arguments for a tool are the program's own bug, and `value_size` is its own word."""
    if event.get("decision") == "deny":
        return not event["rule"].endswith(".signature")
    return event["event"] == "limit" and event.get("limit") != "value_size"


def _recorder_of(event: dict[str, Any]) -> str:
    return "kernel" if event.get("limit") in _SILENT_LIMITS else "broker"


def _caused(event: dict[str, Any], error: str, step: Step) -> bool:
    """Whether the program ended on this refusal, or on something else after it."""
    if pattern := _SILENT_LIMITS.get(event.get("limit", "")):
        return bool(re.search(pattern, error))
    # A native program meets the broker as a proxy, and may report only the status.
    requests = [each for each in step.events if each["event"] == "http"]
    by_status = step.tier == "native" and requests[-1:] == [event] and _FORBIDDEN.search(error)
    return event["reason"] in error or bool(by_status)


def _wall_behind(error: str, probe: Probe, tier: str) -> tuple[str, str] | None:
    found = probe.error and re.search(probe.error, error[:_LONGEST_ERROR])
    return probe.walls.get(tier) if found else None


def _last_error(result: Result) -> str:
    """The last line at the margin. JavaScript prints a stack and properties below its own."""
    lines = result.stderr_bytes[-8192:].decode(errors="replace").splitlines()
    if lines and _GROUP_END.fullmatch(lines[-1]):
        lines = [_GROUP_EDGE.sub("", line) for line in lines]
    return next((line for line in reversed(lines) if line[:1].strip() and line != "}"), "")
