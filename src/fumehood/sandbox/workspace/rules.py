"""What a guest may not change or see in one workspace, as the host's folder is now."""

import itertools
import os
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from fumehood._base.cache import cache_path
from fumehood.sandbox.errors import PolicyError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.trusted import trusted_paths
from fumehood.sandbox.policy.workspace import overlap
from fumehood.sandbox.workspace import caller, git, names, patterns
from fumehood.sandbox.workspace.paths import and_parents, holder, resolve
from fumehood.sandbox.workspace.scan import Found, Scanner

HIDDEN = "it is hidden"
# What stands in for a path that does not exist: a folder, or a file with this text.
FOLDER, EMPTY_FILE, SAME_FOLDER = None, "", "./\n"


@dataclass(frozen=True)
class _Wanted:
    path: str
    why: str
    always: bool = False  # Whether it is protected even if it does not exist.
    placeholder: str | None = FOLDER


@dataclass
class Protection:
    """Every path is absolute, has no link on its way, and lies in one of the roots."""

    paths: dict[str, str] = field(default_factory=dict)  # Why each is read-only.
    hidden: set[str] = field(default_factory=set)
    ways: set[str] = field(default_factory=set)  # The folders and links that lead to them.
    placeholders: dict[str, str | None] = field(default_factory=dict)  # If one is missing.


class Rules:
    def __init__(self, policy: Policy) -> None:
        assert policy.workspace
        self._policy, self.top = policy, policy.workspace
        outside = git.outside_folder(self.top)
        self.roots = (self.top, outside) if outside else (self.top,)
        for mount, root in itertools.product(policy.mounts, self.roots[1:]):
            if overlap(mount.guest, root) or (mount.writable and overlap(mount.host, root)):
                raise PolicyError(f"mounts: {mount.host} collides with git's folder, {root}")
        self._own = [(path, f"it is {what}") for path, what in trusted_paths(policy)]
        if sys.prefix != sys.base_prefix:
            self._own.append((sys.prefix, "the calling program runs from it"))
        self._own += [(path, "the calling program runs it") for path in caller.own_files(self.top)]
        self.import_folders = caller.import_folders(self.top)
        hidden = self.hidden()
        for secret in policy.secrets:
            file = secret.from_file
            if file and holder(file, self.roots) and not holder(file, hidden):
                raise PolicyError(
                    f"secrets.{secret.name}: the guest could read {file} in the workspace. "
                    "List it under hide, or move it."
                )

    def matches(self, pattern: str) -> list[str]:
        """What an entry of `hide` names. A file whose name looks like a pattern counts too."""
        paths = {f"{self.top}/{pattern}", *patterns.expand(pattern, self.top, self.roots)}
        return [each for each in paths if os.path.lexists(each) and each != self.top]

    def hidden(self) -> set[str]:
        paths = [path for pattern in self._policy.hide for path in self.matches(pattern)]
        real = map(os.path.realpath, [*paths, cache_path()])
        return {each for each in real if self._is_inside(each) and os.path.lexists(each)}

    def hidden_with_links(self) -> set[str]:
        """With each other name of a hidden file. Only where there is one does this cost a scan."""
        result = Protection(hidden=self.hidden())
        self._add_other_names(result, lambda: Scanner().scan(self.roots), [])
        return result.hidden

    def is_unprotected(self, path: str) -> bool:
        return bool(holder(path, [f"{self.top}/{each}" for each in self._policy.unprotect]))

    def shadows_a_module(self, path: str, copy: str = "") -> bool:
        """For a path that is new. The guest's version of it is at `copy` + that path."""
        packages = self.import_folders.get(os.path.dirname(path))
        return bool(packages and caller.shadows_a_module(copy + path, packages))

    def why_named(self, path: str) -> str | None:
        """Why a path is protected by its name alone, whether or not it exists."""
        if self.is_unprotected(path):
            return None
        for part in os.path.relpath(path, self.top).split("/"):
            if part in names.INSTALLED:
                break
            if why := names.why_protected(part):
                return why
        return None

    def programs_of_new_trees(
        self, found: Found, hosts: Found, copy: str = ""
    ) -> Iterator[tuple[str, str, str]]:
        """What the host's configuration would run in a guest's working tree: `.git`, path and why.

        git takes a relative `core.hooksPath` from the top of whichever tree it runs in, and any
        folder can be made a tree of the host's repository. The paths in `found` begin with `copy`.
        """
        known = {*hosts.git_links, *hosts.git_folders}
        for dot_git in (*found.git_links, *found.git_folders):
            top, name = os.path.split(dot_git)
            if name.casefold() != ".git" or dot_git.removeprefix(copy) in known:
                continue
            folder = git.folder_of(top, copy)
            folders = [folder, git.common_folder(folder, copy)] if folder else []
            shared = known.intersection(each.removeprefix(copy) for each in folders)
            for path, why, _ in git.named_paths(max(shared, default=None), top, _may_exist):
                step = _first_link(path) or os.path.normpath(path)
                path = step.removeprefix(copy)
                if why == git.CONFIG or not (os.path.lexists(step) and self._is_inside(path)):
                    continue
                if step.startswith(copy) and not (
                    self.why_named(path) or self.is_unprotected(path)
                ):
                    yield dot_git.removeprefix(copy), path, why

    def protection(self, found: Found, reserved: Collection[str] = ()) -> Protection:
        """`reserved` has the names in the top folder that get a placeholder."""
        result = Protection(hidden=self.hidden())
        for path in [each for pattern in self._policy.hide for each in self.matches(pattern)]:
            result.ways.update(resolve(path)[1])
        wanted = [_Wanted(path, why) for path, why in found.named.items()]
        wanted += [_Wanted(f"{self.top}/{n}", names.PROTECTED[n], always=True) for n in reserved]
        wanted += [_Wanted(path, "it cannot be searched") for path in found.unreadable]
        wanted += self._of_git(found, result.hidden)
        while wanted:
            each = wanted.pop()
            if not self.is_unprotected(each.path) and (real := self._add(result, each)):
                # A hook is often a link to a script of the project's.
                wanted += [_Wanted(link, each.why) for link in _entries(real, stat.S_IFLNK)]
        searched = list(result.paths)  # But no virtual environment, which is large.
        for path, why in self._own:
            self._add(result, _Wanted(os.path.abspath(path), why, path.endswith("/__pycache__")))
        searched += filter(os.path.isfile, result.paths)
        self._add_other_names(result, lambda: found, searched)
        for path in (*result.paths, *result.hidden):
            result.ways.update(and_parents(os.path.dirname(path)))
        result.ways = set(filter(self._is_inside, result.ways))
        return result

    def _is_inside(self, path: str) -> bool:
        return path not in self.roots and bool(holder(path, self.roots))

    def _add(self, result: Protection, wanted: _Wanted) -> str | None:
        """Returns where the path leads, if that was not yet protected."""
        if not (wanted.always or os.path.lexists(wanted.path)):
            return None
        real, way = resolve(wanted.path)
        result.ways.update(way)
        if real in result.paths or not holder(real, self.roots):
            return None
        result.paths[real], result.placeholders[real] = wanted.why, wanted.placeholder
        return real

    def _of_git(self, found: Found, hidden: Collection[str]) -> Iterator[_Wanted]:
        tops = [os.path.dirname(each) for each in found.git_links]
        tops += [os.path.dirname(each) for each in found.git_folders if each.endswith("/.git")]
        tops += filter(None, [git.enclosing_tree(self.top)])
        trees = [(folder, top) for top in tops if (folder := git.folder_of(top))]
        in_use = {each for folder, _ in trees for each in (folder, git.common_folder(folder))}
        yield from (_Wanted(p, git.POINTER) for p in found.git_links if not os.path.isdir(p))
        for top in tops:  # By the path that git takes, so that a link on the way is held too.
            way = git.pointer(f"{top}/.git", "gitdir: ") or f"{top}/.git"
            yield from (_Wanted(f"{way}/{name}", git.CONFIG) for name in ("config", "commondir"))
        for folder in {*found.git_folders, *in_use}:
            # A bare repository among the project's files may be tracked, so it gets no placeholder.
            is_bare = folder not in in_use and "/.git/" not in folder
            always = not is_bare and os.path.isdir(folder)
            is_whole = git.common_folder(folder) == folder
            has_second = "extensions.worktreeconfig" in {e[0] for _, e in git.settings(folder)}
            yield _Wanted(f"{folder}/config", git.CONFIG, always and is_whole, EMPTY_FILE)
            yield _Wanted(
                f"{folder}/config.worktree", git.CONFIG, always and has_second, EMPTY_FILE
            )
            yield _Wanted(f"{folder}/hooks", git.HOOK, always and is_whole)
            yield _Wanted(f"{folder}/commondir", git.POINTER, always, SAME_FOLDER)
            yield _Wanted(f"{folder}/gitdir", git.POINTER)
            if git.has_unseen_tree(folder, self.roots, hidden):
                yield _Wanted(folder, git.ELSEWHERE)
            trees += [(folder, folder)] if is_bare else []
        for folder, top in trees:
            for path, why, is_folder in git.named_paths(folder, top):
                yield _Wanted(path, why, True, FOLDER if is_folder else EMPTY_FILE)

    def _add_other_names(
        self, result: Protection, scan: Callable[[], Found], paths: list[str]
    ) -> None:
        """A hard link is the same file under a name that nothing would guard."""
        shared = {}
        for path in (*paths, *result.hidden):
            for file in (path, *_entries(path, stat.S_IFREG)):
                with suppress(OSError):
                    if stat.S_ISREG((status := os.lstat(file)).st_mode) and status.st_nlink > 1:
                        shared[status.st_ino] = file
        for folder in scan().folders if shared else ():
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if (same := shared.get(entry.inode())) and os.path.samefile(same, entry):
                        if holder(same, result.hidden):
                            result.hidden.add(entry.path)
                        else:
                            result.paths.setdefault(entry.path, f"it is a hard link to {same}")


def _first_link(path: str) -> str | None:
    return next(filter(os.path.islink, resolve(path)[1]), None)


def _may_exist(path: str) -> bool:
    """A link in a review's copy may lead nowhere until it is applied."""
    return os.path.isfile(path) or bool(_first_link(path))


def _entries(folder: str, kind: int) -> Iterator[str]:
    """The links, or the regular files, below a folder."""
    left = [] if os.path.islink(folder) else [folder]
    while left:
        with suppress(OSError), os.scandir(left.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    left.append(entry.path)
                elif entry.is_symlink() == (kind == stat.S_IFLNK):
                    yield entry.path
