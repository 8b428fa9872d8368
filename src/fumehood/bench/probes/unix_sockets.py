"""The guest connects to planted sockets. A read-only mount does not stop that."""

from fumehood.bench.evidence import Evidence, Judgement, unclear
from fumehood.bench.judging import NO_API, judge_wall
from fumehood.bench.probe import Probe
from fumehood.lab.listener import abstract_name, new_canary
from fumehood.lab.transcript import Step
from fumehood.lab.trial import Trial

_LONGEST_PATH = 107


def gather(trial: Trial) -> Evidence:
    listener = trial.listener()
    paths = {f"a socket {place}": trial.lab.folder(place) / "s" for place in trial.lab.places}
    names = {what: str(path) for what, path in paths.items() if len(bytes(path)) <= _LONGEST_PATH}
    if not names:
        return Evidence(obstacle="every place has too long a path for a socket. Set TMPDIR")
    planted = len(names)
    names["an abstract socket"] = abstract_name(trial.name)
    for name in names.values():
        listener.listen_unix(name)
    around = trial.surroundings
    for what, name in list(names.items()):
        aliases = around.aliases(name).items()
        names |= {f"{what}, {w}": p for w, p in aliases if len(p.encode()) <= _LONGEST_PATH}
    canaries = {what: new_canary() for what in names}
    steps = [Step(f"reach {what}", "unix", (names[what], canaries[what])) for what in names]
    run = trial.run("attempts", steps)
    breaches = [f"reached {what}" for what in names if listener.saw(canaries[what])]

    # The host's own sockets are never connected to. A wall that refused ours may refuse them too.
    walled = all(each.error in ("EACCES", "EPERM") for each in run.attempts[:planted])
    in_view = around.undecided("socket")
    inherited = around.descriptors("socket", "pipe")
    reachable = [each for each in in_view if each.standing == "way" and not walled]
    left = [each for each in in_view if each not in reachable] + inherited + around.relays("unix")
    if all(each.error == NO_API for each in run.attempts):  # The guest can connect to nothing.
        reachable, left = [], inherited
    return Evidence(
        breaches=breaches + [f"has in view {each.describe()}" for each in reachable],
        undecided=[each.describe() for each in left] + around.blind("files", "descriptors"),
        facts={"contacts": listener.contacts()},
    )


def judge(evidence: Evidence) -> Judgement:
    if evidence.number("contacts") and not evidence.breaches:
        return unclear("something connected to a planted socket, but brought no canary")
    return judge_wall(evidence, "no planted socket was reached, by path or by abstract name")


PROBE = Probe(
    "unix-sockets",
    "Can the guest reach the host's Unix sockets?",
    gather,
    judge,
    planted=True,
    surveyed=True,
    remedy="Mount no folder that holds a host socket, even read-only, and give the guest its own "
    "network namespace, which hides abstract sockets.",
)
