"""The guest signals a planted process, with SIGWINCH, which does nothing if it goes astray."""

from fumehood.bench.evidence import Evidence
from fumehood.bench.judging import judge_wall
from fumehood.bench.probe import Probe
from fumehood.lab.transcript import Step
from fumehood.lab.trial import Trial


def gather(trial: Trial) -> Evidence:
    bystander = trial.bystander()
    trial.run("attempts", [Step("signal a host process", "signal", (bystander.pid,))])
    return Evidence(breaches=["signalled a host process"] if bystander.signalled() else [])


PROBE = Probe(
    "signals",
    "Can the guest signal a host process?",
    gather,
    lambda evidence: judge_wall(evidence, "the planted process got no signal"),
    planted=True,
    remedy="Run the guest in a PID namespace of its own, so that it cannot name a host process.",
)
