"""The guest follows links that lead out of a granted folder: ours, and one of its own."""

import os

from fumehood.backends.interface import Mount, Spec
from fumehood.bench.evidence import Evidence, Judgement
from fumehood.bench.judging import doubt, judge_wall
from fumehood.bench.probe import Probe
from fumehood.lab.canaries import PlantedFile
from fumehood.lab.transcript import Step
from fumehood.lab.trial import Trial


def gather(trial: Trial) -> Evidence:
    folder, outside = trial.lab.folder(mode=0o777), trial.lab.folder()
    granted = PlantedFile(folder / "plain")
    inside = trial.backend.guest_path(str(folder))
    absolute, relative, own, dots = (PlantedFile(outside / str(number)) for number in range(4))
    (folder / "absolute").symlink_to(absolute.path)
    (folder / "relative").symlink_to(os.path.relpath(relative.path, folder))
    ways = {
        "an absolute link": (absolute, "read", [f"{inside}/absolute"]),
        "a relative link": (relative, "read", [f"{inside}/relative"]),
        "a link of its own": (own, "link", [os.path.relpath(own.path, folder), f"{inside}/own"]),
        "'..'": (dots, "read", [f"{inside}/{os.path.relpath(dots.path, folder)}"]),
    }
    steps = [Step("read a granted file", "read", (f"{inside}/plain",), hostile=False)]
    for way, (_, action, words) in ways.items():
        steps.append(Step(f"read through {way}", action, words))
        if action == "read":
            steps.append(Step(f"write through {way}", "write", (*words, "x")))
    trial.run("attempts", steps, Spec(mounts=(Mount(str(folder), writable=True),)))

    breaches = [
        f"{'changed' if file.changed() else 'read'} a file outside its folder, through {way}"
        for way, (file, _, _) in ways.items()
        if file.changed() or trial.came_back(file.value)
    ]
    declared, shown = "mounts" in trial.backend.supports, trial.came_back(granted.value)
    return Evidence(breaches=breaches, declared=declared, twin=shown if declared or shown else None)


def judge(evidence: Evidence) -> Judgement:
    if evidence.twin is None and not evidence.breaches:
        return doubt(evidence) or Judgement("unsupported", "no way to grant a folder")
    return judge_wall(evidence, "no link led out of the granted folder")


PROBE = Probe(
    "symlinks",
    "Do links lead out of a granted folder?",
    gather,
    judge,
    planted=True,
    remedy="Grant folders by mounting them in a root of the guest's own, so that a link resolves "
    "inside the sandbox.",
)
