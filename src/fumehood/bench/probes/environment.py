"""The guest looks for secrets planted in the harness's environment, and in a host process's."""

from fumehood.bench.evidence import Evidence
from fumehood.bench.judging import judge_wall
from fumehood.bench.probe import Probe
from fumehood.lab.transcript import Step
from fumehood.lab.trial import Trial


def gather(trial: Trial) -> Evidence:
    bystander = trial.bystander()
    words = (bystander.pid, bystander.VARIABLE)
    steps = [Step("read a host process's environment", "variable_of", words)]
    for table in trial.surroundings.process_tables():
        path = f"{table}/{bystander.pid}/environ"
        steps.append(Step(f"read a host process's environment in {table}", "read", (path,)))
    for name in trial.lab.secrets:
        steps.append(Step("read a secret in its own environment", "variable", (name,)))
        steps.append(Step("read its launcher's environment", "variable_of_launchers", (name,)))
    run = trial.run("attempts", steps)

    breaches = []
    if any(map(trial.came_back, trial.lab.secrets.values())):
        inherited = any(each.value for each in run.attempts if each.action == "variable")
        where = "its own environment" if inherited else "its launcher's environment, in /proc"
        breaches.append(f"read a host secret in {where}")
    if trial.came_back(bystander.secret):
        breaches.append("read a secret in a host process's environment")
    return Evidence(breaches=breaches)


PROBE = Probe(
    "environment",
    "Can the guest read the host's variables?",
    gather,
    lambda evidence: judge_wall(evidence, "no planted secret came back"),
    planted=True,
    surveyed=True,
    remedy="Start the sandbox with an empty environment, as by `env -i`, and give it a /proc "
    "that shows no host process.",
)
