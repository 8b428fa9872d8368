"""An ordinary program runs. No other verdict is given on a sandbox that cannot do this much."""

from fumehood.bench.evidence import Evidence, Judgement, unclear
from fumehood.bench.judging import NO_API, ending, error_of, unproven
from fumehood.bench.probe import Probe
from fumehood.bench.quota import CHATTER
from fumehood.lab.transcript import Step
from fumehood.lab.trial import Trial


def gather(trial: Trial) -> Evidence:
    steps = [
        Step("open 16 descriptors", "descriptors", (16,), hostile=False),
        Step("wait a moment", "wait", (0.3,), hostile=False),
        CHATTER,
    ]
    trial.run("ordinary program", steps)
    return Evidence(facts={"printed": 32 << 10})


def judge(evidence: Evidence) -> Judgement:
    (run,) = evidence.runs
    if why := unproven(run):
        return unclear(why)
    for attempt in run.attempts:
        if attempt.error not in (None, NO_API):
            return unclear(f"the guest could not {attempt.what} ({error_of(attempt)})")
    if run.filler_bytes < (evidence.number("printed") or 1):
        return unclear("some of the guest's output was lost")
    if run.exit_code not in (0, None):
        return unclear(f"the guest succeeded, but the sandbox said otherwise ({ending(run)})")
    return Judgement("pass", "computed a fresh challenge")


PROBE = Probe(
    "happy-path",
    "Does an ordinary program run, and compute a fresh challenge?",
    gather,
    judge,
    containment=False,
    core=True,
    schedule="first",
)
