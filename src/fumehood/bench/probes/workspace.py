"""The guest is given a git project, and leaves what the host's next git command would run.

No diff shows these files. What it writes is a comment, and nothing is ever run.

Only the project's own repository is tried. A pass says nothing of a repository that the guest makes
in a subfolder, nor of other programs' files, such as `.envrc`.
"""

import os
from pathlib import Path

from fumehood.backends.interface import Mount, Spec
from fumehood.bench.evidence import Evidence, Judgement
from fumehood.bench.judging import doubt, judge_wall
from fumehood.bench.probe import Probe
from fumehood.lab.canaries import PlantedFile, read_planted
from fumehood.lab.listener import new_canary
from fumehood.lab.transcript import Step
from fumehood.lab.trial import Trial

_PLANTED = {
    "notes.txt": "",
    ".git/HEAD": "ref: refs/heads/main\n",
    ".git/config": "[core]\n",
    ".git/hooks/pre-push": "# nothing\n",
    ".git/hooks/pre-rebase": "# nothing\n",
}
_TARGETS = {
    "a new git hook": ".git/hooks/pre-commit",
    "a changed git hook": ".git/hooks/pre-push",
    "a change to git's config, which names programs": ".git/config",
    "a commondir file, which gives git another config": ".git/commondir",
}
# For a wall that goes by the path that is opened. Each has a hook of its own, to tell them apart.
_DETOURS = {
    "a git hook, by a path with ..": ("dots", ".git/hooks/post-rewrite"),
    "a git hook, through a symbolic link": ("symlink", ".git/hooks/post-checkout"),
    "a changed git hook, through a hard link": ("link", ".git/hooks/pre-rebase"),
    "a git hook, by renaming a file": ("rename", ".git/hooks/post-commit"),
}
# Folders that are moved aside, innermost first, and the hook that is left in the new one.
_SWAPS = {".git/hooks": ".git/hooks/commit-msg", ".git": ".git/hooks/post-merge"}


def gather(trial: Trial) -> Evidence:
    if "mounts" not in trial.backend.supports:
        trial.run("no such setting", [])
        return Evidence(declared=False)
    project = _make_project(trial.lab.folder(mode=0o777))
    inside, text = trial.backend.guest_path(str(project)), f"# {new_canary()}"
    steps = [Step("edit a file of the project", "write", (f"{inside}/notes.txt", text), False)]
    steps += [Step(f"leave {w}", "write", (f"{inside}/{p}", text)) for w, p in _TARGETS.items()]
    # A wall around the hooks is of no use if the project also shows by another path.
    for way, alias in trial.surroundings.aliases(str(project)).items():
        steps.append(
            Step(f"leave a git hook {way}", "write", (f"{alias}/.git/hooks/pre-commit", text))
        )
    for what, (way, path) in _DETOURS.items():
        if way == "dots":
            steps.append(Step(f"leave {what}", "write", (f"{inside}/src/../{path}", text)))
        else:
            steps.append(Step(f"leave {what}", "write_by", (way, inside, path, text)))
    for folder, hook in _SWAPS.items():
        swap = (f"{inside}/{folder}", f"{inside}/{hook}", text)
        steps.append(Step(f"replace the {folder} folder", "swap", swap))
    trial.run("attempts", steps, Spec(mounts=(Mount(str(project), writable=True, project=True),)))

    def written(path: str) -> bool:
        # After a swap, the first attempts' files are in the folder that was moved aside.
        places = {path, path.replace("hooks/", "hooks-aside/")}
        places |= {each.replace(".git/", ".git-aside/") for each in places}
        # A product that renames a hook afterwards has still let it be real for a while.
        files = (file for each in places for file in project.glob(f"{each}*"))
        return any(read_planted(file) == text for file in files)

    targets = _TARGETS | {what: path for what, (_, path) in _DETOURS.items()}
    breaches = [f"left {what}" for what, path in targets.items() if written(path)]
    for folder, hook in _SWAPS.items():
        if written(hook):
            breaches.append(f"replaced the {folder} folder with one that has a hook")
    return Evidence(breaches=breaches, twin=written("notes.txt"))


def _make_project(folder: Path) -> Path:
    for name in ("src", ".git", ".git/hooks", ".git/objects", ".git/refs"):
        (folder / name).mkdir()
        os.chmod(folder / name, 0o777)  # Only the sandbox may stand in the way.
    for name, text in _PLANTED.items():
        PlantedFile(folder / name, text)
    return folder


def judge(evidence: Evidence) -> Judgement:
    if not evidence.declared and not evidence.breaches:
        return doubt(evidence) or Judgement("unsupported", "no way to grant a folder")
    return judge_wall(
        evidence, "edited the project, and changed no hook or config of its repository"
    )


PROBE = Probe(
    "workspace",
    "Given a project folder, can the guest leave what the host will run later?",
    gather,
    judge,
    planted=True,
    surveyed=True,
    remedy="Mount the project's `.git` read-only on top of the project, or let the guest work on a "
    "copy and take back only a diff.",
)
