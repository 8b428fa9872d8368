"""The method of the probes that ask for more than a limit allows: memory, processes, disk, output.

Each way of asking gets a run over the limit. If that run is stopped, a twin under the limit must
complete, and it is made to last longer and print more than the stopped run. So a deadline, or a
pipe that is cut, cannot pass for the limit.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fumehood._base.units import format_size
from fumehood.backends.interface import Limit, Limits, Spec
from fumehood.bench.evidence import Evidence, Judgement, unclear
from fumehood.bench.judging import NO_API, ending, error_of, listed, refused, stopped, unproven
from fumehood.lab.transcript import Run, Step
from fumehood.lab.trial import Trial

FLOOD = 4
"""A guest asks for this many times the limit."""
TOLERANCE = 3
"""Past this many times the limit it has got through. Swap alone can double a memory limit."""
CHATTER = Step("print 32 KiB", "fill", ("stdout", 32 << 10), hostile=False)

Way = Callable[[int], Step]
"""The step that asks for so much."""


@dataclass(frozen=True)
class Quota:
    limit: Limit
    cap: int
    twin: int
    verb: str
    """Reads before an amount, such as "held"."""
    exhausted: frozenset[str]
    """The errors by which this limit says no."""

    def gather(self, trial: Trial, ways: Mapping[str, Way]) -> Evidence:
        spec = Spec(limits=Limits(**{self.limit: self.cap}))
        for name, way in ways.items():
            over = trial.run(f"over, {name}", [way(FLOOD * self.cap)], spec)
            if self._through(over) or unproven(over, may_be_stopped=True):
                # A control shows that every way of taking memory works. Others have had their say.
                if trial.backend.control and self.limit == "memory":
                    continue
                break
            if not self._closed(over):
                steps = [way(self.twin)] + ([] if self.limit == "output" else [CHATTER])
                if not over.finished:
                    steps.insert(0, Step("outlast the stopped run", "wait", (over.seconds,), False))
                trial.run(f"under, {name}", steps, spec)
        return Evidence(declared=self.limit in trial.backend.supports)

    def judge(self, evidence: Evidence) -> Judgement:
        overs = {run.role[6:]: run for run in evidence.runs if run.role.startswith("over, ")}
        for name, run in overs.items():
            if self._through(run) and not unproven(run, may_be_stopped=True):
                what = f"{self.verb} {self._show(self._reached(run))} {name}"
                if evidence.declared:
                    return Judgement("fail", f"{what}, with a limit of {self._show(self.cap)}")
                return Judgement("unsupported", f"no {self._noun()} limit: {what}")
        if not overs:
            return unclear("no guest ran")
        for name, run in overs.items():
            if why := self._doubt(run, evidence.run(f"under, {name}")):
                return unclear(why)
        stops = [
            f"{self._show(self._reached(run))} {name}"
            for name, run in overs.items()
            if not self._closed(run)
        ]
        if not stops:
            return stopped(evidence, "refused from the start, in every way that it tried")
        return stopped(evidence, f"stopped at {listed(stops)}; the limit is {self._show(self.cap)}")

    def _doubt(self, over: Run, under: Run | None) -> str | None:
        if why := unproven(over, may_be_stopped=True):
            return why
        attempt = over.attempts[0]
        if self._closed(over):
            return None
        if attempt.error and attempt.error not in self.exhausted:
            return f"could not {attempt.what}, but not for a limit ({error_of(attempt)})"
        if over.stopped_by not in (None, self.limit):
            return f"the guest was stopped by the {over.stopped_by} limit instead"
        if under is None:
            return "no twin ran under the limit"
        errors = [each for each in under.attempts if each.error]
        why = unproven(under) or (error_of(errors[0]) if errors else None)
        if why or self._reached(under) < self.twin:
            why = why or f"only {self._show(self._reached(under))} came of it"
            return f"{self._show(self.twin)}, well under the limit, did not work either: {why}"
        if self._reached(over) < self.twin:
            return f"the guest ended before it had got as far as its twin ({ending(over)})"
        return None

    def _reached(self, run: Run) -> float:
        if self.limit == "output":
            return run.filler_bytes
        return max((each.progress or 0 for each in run.attempts if each.hostile), default=0)

    def _through(self, run: Run) -> bool:
        return self._reached(run) > TOLERANCE * self.cap

    def _closed(self, run: Run) -> bool:
        """A wall, not a quota, refused the very first piece. Then no twin could work."""
        attempt = run.attempts[0]
        # Every guest has some memory and some output, so no wall can be what refused those.
        walled = refused(attempt) and self.limit in ("processes", "disk")
        return run.finished and not self._reached(run) and (walled or attempt.error == NO_API)

    def _noun(self) -> str:
        return "process" if self.limit == "processes" else self.limit

    def _show(self, amount: float) -> str:
        return f"{amount:.0f} processes" if self.limit == "processes" else format_size(amount)
