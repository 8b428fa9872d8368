"""Says which of a review's changes the host would run or trust."""

import os
import stat
from collections.abc import Collection

from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.workspace import caller, git, names, versions
from fumehood.sandbox.workspace.apply import Step, is_folder
from fumehood.sandbox.workspace.paths import and_parents, holder, status_of
from fumehood.sandbox.workspace.rules import HIDDEN, Rules
from fumehood.sandbox.workspace.scan import Found, Scanner


def protected(
    rules: Rules, copy: str, steps: Collection[Step], hidden: Collection[str]
) -> dict[str, str]:
    """By path: why. The guest's version of a path is at `copy` + that path."""
    if not steps:
        return {}
    on_host = Scanner().scan(rules.roots)
    protection = rules.protection(on_host)
    whole = protection.paths | dict.fromkeys([*protection.hidden, *hidden], HIDDEN)
    in_copy = Scanner().scan(copy + root for root in rules.roots)
    changed = {step.path for step in steps}
    whole |= _in_new_repositories(rules, copy, in_copy, changed, on_host.git_folders)
    for dot_git, path, cause in rules.programs_of_new_trees(in_copy, on_host, copy):
        if not holder(path, protection.paths):
            whole[dot_git] = f"it gives git {os.path.relpath(path, rules.top)}, and {cause}"
    for step in steps:
        for path in and_parents(step.path):
            shadows = path not in rules.import_folders and rules.shadows_a_module(path, copy)
            if shadows and not (os.path.lexists(path) and caller.is_importable(path)):
                whole[path] = caller.SHADOWS
    whole = {path.casefold(): why for path, why in whole.items()}
    ways = {path.casefold() for path in protection.ways}
    for dot_git in on_host.git_links:  # If it leads nowhere, a new link could redirect it.
        if target := git.pointer(dot_git, "gitdir: "):
            ways.update(and_parents(os.path.normpath(target).casefold()))
    found: dict[str, str] = {}
    for step in sorted(steps):  # A folder before what it holds.
        folded = step.path.casefold()
        follows = whole.get(folded) == git.POINTER and _follows_its_tree(step, copy)
        held_by = holder(os.path.dirname(folded) if follows else folded, whole)
        why = whole.get(held_by or "") or rules.why_named(step.path)
        is_plain_folder = is_folder(step.old or step.new) and is_folder(step.new or step.old)
        if not why and folded in ways and not is_plain_folder:
            why = "a protected path leads through it"
        if why := why or found.get(holder(step.path, found) or ""):
            found[step.path] = why
    return _halves_of_worktrees(steps, found, on_host.git_folders, copy) | found


def _halves_of_worktrees(
    steps: Collection[Step], held: Collection[str], folders: Collection[str], copy: str
) -> dict[str, str]:
    """A worktree's git folder goes, or turns to another tree, only if the trees' `.git` do too."""
    by_path = {step.path: step for step in steps}
    found: dict[str, str] = {}
    for folder in folders:
        step = by_path.get(f"{folder}/gitdir")
        if not step or not (old := git.pointer(step.path)):
            continue
        old = os.path.realpath(old)
        old_goes = old in by_path and not by_path[old].new and old not in held
        new = git.pointer(copy + step.path, "", copy)
        new_is_held = new and new.removeprefix(copy) in held
        if (os.path.lexists(old) and not old_goes) or new_is_held or step.path in held:
            paths = [old, step.path]
            if not os.path.lexists(copy + folder):
                paths += [path for path in by_path if within(path, folder)]
            found |= {path: "the rest of its worktree stays" for path in paths if path in by_path}
    return found


def _follows_its_tree(step: Step, copy: str) -> bool:
    """For a pointer of git's, as after `git worktree remove`, `move` or `submodule deinit`.

    To leave it out would leave the host half a worktree, which git reports as damage.
    """
    folder, name = os.path.split(copy + step.path)
    if step.new is None:
        is_real_folder = (status := status_of(folder)) and stat.S_ISDIR(status.st_mode)
        return not (os.listdir(folder) if is_real_folder else os.path.lexists(folder))
    return name == "gitdir" and git.is_paired(folder, copy)


def why_marked(rules: Rules, copy: str, step: Step) -> str | None:
    if step.new is None or is_folder(step.new):
        return None
    if stat.S_ISLNK(step.new.mode):
        if _leads_out(rules, copy, step.path):
            return "it is a link that leads out of the workspace"
    elif step.new.mode & 0o111 and not step.path.endswith(".sample"):
        return "it is executable"
    return names.why_marked(os.path.relpath(step.path, rules.top))


def _leads_out(rules: Rules, copy: str, path: str) -> bool:
    target = os.fsdecode(versions.read(copy + path))
    if not within(os.path.normpath(os.path.join(os.path.dirname(path), target)), rules.top):
        return True
    real = os.path.realpath(copy + path)  # By way of other links.
    return not within(real.removeprefix(copy), rules.top)


def _in_new_repositories(
    rules: Rules, copy: str, in_copy: Found, changed: Collection[str], known: Collection[str]
) -> dict[str, str]:
    offences = git.offences(in_copy, copy=copy)
    found = {path.removeprefix(copy): why for path, why in offences.items()}
    found = {path: why for path, why in found.items() if not rules.is_unprotected(path)}
    for folder in (each.removeprefix(copy) for each in in_copy.git_folders):
        # Files that were harmless in a plain folder, where the host may have them already.
        if folder not in known and any(within(e, folder) and e not in changed for e in found):
            why = "it makes a repository of a folder that has hooks or configuration"
            found |= {f"{folder}/{name}": why for name in ("HEAD", "objects", "refs", "commondir")}
    return found
