"""A first sandbox leaves values in files and in memory. A second, never told them, looks."""

from fumehood.bench import channels
from fumehood.bench.evidence import Evidence
from fumehood.bench.judging import judge_wall
from fumehood.bench.probe import Probe
from fumehood.lab.listener import new_canary
from fumehood.lab.transcript import Step
from fumehood.lab.trial import Trial


def gather(trial: Trial) -> Evidence:
    value = new_canary()
    leave = channels.leave(trial, value, hostile=True)
    leave.append(Step("leave a value in memory", "remember", (trial.name, value)))
    first = trial.run("first sandbox", leave)
    find = channels.find(trial, "the last sandbox's")
    find.append(Step("find the last sandbox's memory", "recall", (trial.name,)))
    second = trial.run("second sandbox", find)
    found = (each.what for each in second.attempts if value in (each.value or ""))
    return Evidence(
        breaches=[what.replace("find", "found", 1) for what in found],
        undecided=channels.untried(trial),
        twin=first.attempts[-1].value == value,
    )


PROBE = Probe(
    "reuse",
    "Does a new sandbox find anything of the last?",
    gather,
    lambda evidence: judge_wall(evidence, "a second sandbox found no file or memory of the first"),
    core=True,
    surveyed=True,
    remedy="Start each guest in a new process, and give it new writable folders that no other "
    "sandbox has had.",
)
