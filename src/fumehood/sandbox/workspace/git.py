"""Where git looks for programs to run, given a repository."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.workspace import git_config, git_index, versions
from fumehood.sandbox.workspace.git_config import Entry
from fumehood.sandbox.workspace.paths import and_parents, holder, read_settings
from fumehood.sandbox.workspace.scan import Found

CONFIGS = ("config", "config.worktree")
HOOK = "git runs its hooks"
CONFIG = "git's configuration names programs to run"
POINTER = "it tells git where to find its configuration and hooks"
ELSEWHERE = "it belongs to a worktree that is hidden, or outside the workspace"
_DEEPEST_INCLUDE = 10  # As git's own limit.
_SCRIPTS = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".pl", ".rb", ".sed", ".awk")


def pointer(path: str, prefix: str = "", copy: str = "") -> str | None:
    """The path that a file such as `.git` or `commondir` holds, with its links unresolved.

    Here and below, `copy` is where a review's copy lies. An absolute path leads into that too.
    """
    text = read_settings(path)
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    target = text.removeprefix(prefix).rstrip("\r\n")
    return copy + target if os.path.isabs(target) else os.path.join(os.path.dirname(path), target)


def folder_of(top: str, copy: str = "") -> str | None:
    """The git folder of the working tree at `top`."""
    dot_git = f"{top}/.git"
    found = dot_git if os.path.isdir(dot_git) else pointer(dot_git, "gitdir: ", copy)
    return found and os.path.realpath(found)


def common_folder(folder: str, copy: str = "") -> str:
    """A worktree's git folder shares the configuration, hooks and objects of this one."""
    return os.path.realpath(pointer(f"{folder}/commondir", "", copy) or folder)


def outside_folder(workspace: str) -> str | None:
    """The git folder that a worktree or a submodule needs, where it lies outside the workspace.

    Anyone may have written the `.git` file, so it counts only if that folder points back.
    """
    folder = folder_of(workspace)
    if not folder or within(folder, workspace) or not os.path.isfile(f"{folder}/HEAD"):
        return None
    common, back = common_folder(folder), pointer(f"{folder}/gitdir")
    if back and os.path.dirname(folder) == f"{common}/worktrees":
        agrees = os.path.realpath(back) == f"{workspace}/.git"
    else:
        tree = dict(entries(f"{folder}/config")).get("core.worktree", "")
        agrees = common == folder and os.path.realpath(os.path.join(folder, tree)) == workspace
    return common if agrees and not within(workspace, common) else None


def has_unseen_tree(folder: str, roots: Collection[str], hidden: Collection[str]) -> bool:
    """Whether it is the git folder of a worktree that the host has, and the guest cannot see.

    The guest's git takes that tree for deleted, and would prune its HEAD and its index.
    """
    back = pointer(f"{folder}/gitdir")
    if not back or os.path.basename(os.path.dirname(folder)) != "worktrees":
        return False
    back = os.path.realpath(back)
    return os.path.isfile(back) and bool(holder(back, hidden) or not holder(back, roots))


def tracked(hidden: Collection[str], workspace: str) -> list[str]:
    """The hidden files that the guest's git would take for changed, since an index has them."""
    parents = {each for path in hidden for each in and_parents(os.path.dirname(path))}
    found = []
    for top in (each for each in parents if within(each, workspace) and not holder(each, hidden)):
        if (folder := folder_of(top)) and not holder(folder, hidden):
            with suppress(OSError):
                listed = git_index.entries(versions.read(f"{folder}/index"))
                found += [f"{top}/{os.fsdecode(e.name)}" for e in listed if not e.skips_worktree]
    return sorted({path for path in found if holder(path, hidden)})


def is_paired(folder: str, copy: str) -> bool:
    """Whether a worktree and its git folder, both in the copy, lead straight to each other."""
    back = None if os.path.islink(f"{folder}/gitdir") else pointer(f"{folder}/gitdir", "", copy)
    if not back or back != os.path.normpath(back) or not back.endswith("/.git"):
        return False
    is_direct = _has_no_link(back) and _has_no_link(back.removeprefix(copy))
    return is_direct and _leads_to(back, "gitdir: ", [folder], copy)


def enclosing_tree(workspace: str) -> str | None:
    return next((each for each in and_parents(os.path.dirname(workspace)) if folder_of(each)), None)


def hash_name(top: str) -> str:
    """The hash that names the objects of the working tree at `top`."""
    folder = folder_of(top)
    config = entries(f"{common_folder(folder)}/config") if folder else []
    return "sha256" if ("extensions.objectformat", "sha256") in config else "sha1"


def entries(path: str) -> list[Entry]:
    return git_config.parse(read_settings(path) or "")[0]


def settings(folder: str | None) -> Iterator[tuple[str, Entry]]:
    """All that may apply to a repository, with the file of each. Every `includeIf` counts."""
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    files = [os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig", f"{home}/git/config"]
    files.append(os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"))
    if folder:
        files += [f"{common_folder(folder)}/config", f"{folder}/config.worktree"]
    for file in files:
        yield from _with_includes(os.path.abspath(file), 0, set())


def named_paths(
    folder: str | None, top: str, exists: Callable[[str], bool] = os.path.isfile
) -> Iterator[tuple[str, str, bool]]:
    """What the configuration has git read or run: each path, why, and whether it is a folder."""
    for file, (key, value) in settings(folder):
        if "\0" in value:
            continue
        if included := _included(file, key, value):
            yield included, CONFIG, False
        elif key == "core.hookspath" and value:
            yield os.path.join(top, os.path.expanduser(value)), HOOK, True
        elif not git_config.is_harmless((key, value)):
            # A program of the project's own, as in `tools/watch --quiet` or `python strip.py`.
            for word in value.removeprefix("!").split():
                path = os.path.join(top, word := word.strip("'\";"))
                if ("/" in word or word.endswith(_SCRIPTS)) and exists(path):
                    yield path, f"git's configuration names it, in {key}", False


def identity() -> list[Entry]:
    """The name that the user commits under. The repository's own settings come after it."""
    known = dict(entry for file, entry in settings(None) if entry[0].startswith("user."))
    defaults = {"user.name": "sandbox", "user.email": "sandbox@localhost"}
    return [(key, known.get(key, default)) for key, default in defaults.items()]


def offences(found: Found, skip: Collection[str] = (), copy: str = "") -> dict[str, str]:
    """By path, whatever would make git run something in repositories that a guest has made.

    `skip` has the paths that are known to be the host's.
    """
    result = {}
    for folder in found.git_folders:
        for name in _names_in(folder):
            path, name = f"{folder}/{name}", name.casefold()
            if path in skip:
                continue
            if name in CONFIGS and not _is_harmless_config(path, folder):
                result[path] = CONFIG
            elif name == "commondir" and not _leads_to(path, "", found.git_folders, copy):
                result[path] = POINTER
            elif name == "hooks" and os.path.islink(path):
                result[path] = HOOK
            elif name == "hooks":
                hooks = (each for each in _names_in(path) if not each.endswith(".sample"))
                result |= {f"{path}/{each}": HOOK for each in hooks}
    for path in found.git_links:
        if path not in skip and not _leads_to(path, "gitdir: ", found.git_folders, copy):
            result[path] = POINTER
    return result


def is_harmless(entry: Entry, folder: str) -> bool:
    """A submodule's `core.worktree` is, if that tree's own `.git` leads back to `folder`."""
    if entry[0] == "core.worktree" and "\0" not in entry[1]:
        tree = os.path.join(folder, entry[1])
        return _has_no_link(tree) and _leads_to(f"{tree}/.git", "gitdir: ", [folder])
    return git_config.is_harmless(entry)


def _is_harmless_config(path: str, folder: str) -> bool:
    if os.path.islink(path) or (text := read_settings(path)) is None:
        return False
    found, whole = git_config.parse(text)
    return whole and all(is_harmless(each, folder) for each in found)


def _leads_to(path: str, prefix: str, folders: Collection[str], copy: str = "") -> bool:
    """It must do so in the copy, and again on the host, where `..` or a link may lead elsewhere."""
    target = None if os.path.islink(path) else pointer(path, prefix, copy)
    if not target or (folder := os.path.normpath(target)) not in folders:
        return False
    on_host = target.removeprefix(copy)
    agrees = copy + os.path.normpath(on_host) == folder
    return agrees and _has_no_link(target) and _has_no_link(on_host)


def _has_no_link(path: str) -> bool:
    """A link, such as /proc/self/cwd, may lead elsewhere for git than it does for us."""
    parts = path.split("/")
    return not any(os.path.islink("/".join(parts[: end + 1])) for end in range(len(parts)))


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []  # The scan reports a folder that cannot be read.


def _included(file: str, key: str, value: str) -> str | None:
    if value and key.endswith(".path") and key.partition(".")[0] in ("include", "includeif"):
        return os.path.join(os.path.dirname(file), os.path.expanduser(value))
    return None


def _with_includes(file: str, depth: int, seen: set[str]) -> Iterator[tuple[str, Entry]]:
    if depth > _DEEPEST_INCLUDE or "\0" in file or os.path.realpath(file) in seen:
        return
    seen.add(os.path.realpath(file))
    for entry in entries(file):
        yield file, entry
        if included := _included(file, *entry):
            yield from _with_includes(included, depth + 1, seen)
