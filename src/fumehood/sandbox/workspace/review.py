"""A workspace under review: the guest has a copy, and the host's folder waits for `apply`."""

from __future__ import annotations

import os
import re
import stat
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.workspace import apply, danger, git, sweep
from fumehood.sandbox.workspace.apply import Step, is_folder
from fumehood.sandbox.workspace.change import Change
from fumehood.sandbox.workspace.copy import Copy
from fumehood.sandbox.workspace.interface import Workspace, failure
from fumehood.sandbox.workspace.patch import Side
from fumehood.sandbox.workspace.paths import and_parents, status_of
from fumehood.sandbox.workspace.store import Store
from fumehood.sandbox.workspace.versions import Version, holds, read, stamp_of, version_of

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy

_MOST_NAMED = 5
_LONGEST_FOLDER = 3500  # Linux takes a path of 4,095 bytes, and two more names must fit.
_FROM_GUEST = ".from-guest"
_LONGEST_STEM = 200  # A name has 255 bytes, and the suffix may be needed more than once.
_GIT_OBJECT = re.compile(r"(.*)/objects/([0-9a-f]{2}(/[0-9a-f]+)?|pack/pack-[^/]*)", re.DOTALL)
_KINDS = (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)


class Review(Workspace):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._store: Store | None = None
        self.lock = threading.Lock()  # Held while the copy is compared or applied.
        try:
            self._store = Store.create()
            self._prefix, self._hidden = self._store.copy, self.rules.hidden_with_links()
            self._copy = Copy(self._hidden)
            for root in self.rules.roots:
                self._copy.add(root, self.on_disk(root))
            self._lock_unseen_trees()
        except BaseException as error:
            self._release()
            if isinstance(error, OSError):
                raise failure("copy the workspace for review", error) from None
            raise
        self.notices += [
            f"{each} cannot be read, so it is left out" for each in self._copy.unreadable
        ]

    def _lock_unseen_trees(self) -> None:
        """In the copy alone, so that git prunes neither them nor the objects that they need."""
        originals = self._copy.originals
        for folder in [os.path.dirname(each) for each in originals if each.endswith("/gitdir")]:
            path = f"{folder}/locked"
            if path not in originals and git.has_unseen_tree(
                folder, self.rules.roots, self._hidden
            ):
                with open(self.on_disk(path), "x") as file:
                    file.write("outside the sandbox\n")
                originals[path] = version_of(self.on_disk(path), os.lstat(self.on_disk(path)))
                self._copy.stamps[path] = originals[path].stamp

    def on_disk(self, path: str) -> str:
        return self._prefix + path

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self.lock:
            if self._store:  # The copy is about to differ from the plan of an apply that failed.
                self._store.drop_plan()
        yield

    def _release(self) -> None:
        if self._store:
            store, self._store = self._store, None
            store.close()

    def differences(self) -> list[tuple[Change, Step]]:
        """A folder that comes or goes with its files has no change of its own."""
        return self._classify(self._steps())

    def sides(
        self, found: Collection[tuple[Change, Step]], *, for_git: bool
    ) -> Iterator[tuple[str, Side | None, Side | None]]:
        """For a diff of these changes: each path, and the file before and after.

        Where the host has changed the file too, a diff would undo that. The guest's version then
        gets a new name beside it. `for_git`, so does one that `git apply` would find no room for.
        """
        current = {step for _, step in found if holds(step.path, status_of(step.path), step.old)}
        going = {step.path for step in current if step.old and not is_folder(step.old)}
        for change, step in found:
            old, new = (None if is_folder(each) else each for each in (step.old, step.new))
            after = new and Side(new.mode, read(self.on_disk(step.path)))
            is_blocked = (
                for_git and new and (not apply.has_room(step, going) or _has_empty_folder(step))
            )
            if step in current and not is_blocked:
                if old or new:
                    yield change.path, old and Side(old.mode, read(step.path)), after
            elif after and not holds(step.path, status_of(step.path), new):
                yield os.path.relpath(self._beside(step.path), self.rules.top), None, after

    def _beside(self, path: str) -> str:
        """A free name for it, or for the folder above it where the host has a file or a link."""
        nearest = next(each for each in and_parents(path) if status_of(each))
        name = path if os.path.isdir(nearest) and not os.path.islink(nearest) else nearest
        rest, (folder, stem) = path.removeprefix(name), os.path.split(name)
        if len(os.fsencode(stem)) > _LONGEST_STEM:
            stem = f"{stem[:40]}-{zlib.crc32(os.fsencode(stem)):08x}"
        name = f"{folder}/{stem}{_FROM_GUEST}"
        while os.path.lexists(name) or os.path.lexists(self.on_disk(name)):
            name += _FROM_GUEST
        return name + rest

    def apply(
        self,
        paths: Iterable[str] | None,
        *,
        protected: bool,
        before: Callable[[list[Change]], object] = len,
    ) -> list[Change]:
        """`protected` says whether `paths` may name such a change. `before` hears of them first."""
        assert self._store
        all_steps = self._steps()
        chosen = _choose(self._classify(all_steps), paths, protected)
        parents = {each for _, step in chosen for each in and_parents(step.path)}
        named = {step.path for _, step in chosen}
        # A file that takes the place of a folder is no part of a deletion in that folder.
        steps = [
            step
            for step in all_steps
            if step.path in named or (step.path in parents and is_folder(step.new or step.old))
        ]
        done: list[Step] = []
        try:
            if clashes := apply.conflicts(steps):
                raise SandboxError(f"nothing was applied: {self._changed_on_host(clashes)}")
            if folder := apply.read_only_folder(steps):
                raise SandboxError(f"nothing was applied: {folder} is read-only on the host")
            before([change for change, _ in chosen])
            self._store.apply(self.rules.top, steps, done)
        except OSError as error:
            raise failure("finish applying the changes", error) from None
        finally:
            for step in done:
                self._copy.originals.pop(step.path, None)
                if step.new:
                    self._copy.originals[step.path] = step.new
                    self._copy.stamps[step.path] = step.new.stamp
        if late := [e.path for e in set(steps) - set(done) if e.new or not is_folder(e.old)]:
            raise SandboxError(f"the rest was applied, but {self._changed_on_host(late)}")
        return [change for change, _ in chosen]

    def _changed_on_host(self, paths: list[str]) -> str:
        named = [os.path.relpath(each, self.rules.top) for each in sorted(paths)]
        more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        return f"{', '.join(named[:_MOST_NAMED])}{more} changed on the host meanwhile"

    def _not_the_projects(self) -> set[str]:
        return self._hidden

    def _classify(self, steps: list[Step]) -> list[tuple[Change, Step]]:
        try:
            held = danger.protected(self.rules, self._prefix, steps, self._hidden)
            deep = (s.path for s in steps if is_folder(s.new) and self._is_too_deep(s.path))
            held |= dict.fromkeys(deep, "its path is too long for its content to be read")
            parents = {os.path.dirname(step.path) for step in steps}
            found = []
            for step in steps:
                is_only_folder = is_folder(step.old or step.new) and is_folder(step.new or step.old)
                if not (is_only_folder and step.path in parents):
                    path = os.path.relpath(step.path, self.rules.top) + "/" * is_only_folder
                    kind = "deleted" if not step.new else "changed" if step.old else "added"
                    why = held.get(step.path) or danger.why_marked(self.rules, self._prefix, step)
                    change = Change(path=path, kind=kind, danger=why, protected=step.path in held)
                    found.append((change, step))
            return found
        except OSError as error:
            raise failure("compare the workspace with its copy", error) from None

    def _steps(self) -> list[Step]:
        originals, steps, seen = self._copy.originals, [], set()
        try:
            for path, status in self._walk():
                seen.add(path)
                old = originals.get(path)
                if old and (stamp_of(status) == self._copy.stamps.get(path)):
                    continue
                new = self._version(path, status, old)
                if not (old and _is_same(path, old, new)):
                    steps.append(Step(path, old, new))
            gone = originals.keys() - seen
            gone -= self._objects_to_keep(gone, seen)
        except OSError as error:
            raise failure("compare the workspace with its copy", error) from None
        return sorted(steps + [Step(path, originals[path], None) for path in gone])

    def _objects_to_keep(self, gone: Collection[str], seen: Collection[str]) -> set[str]:
        """What the guest's `git gc` has removed, where the host's git has worked meanwhile.

        The host's new branch or commit may need it, and a spare object does no harm.
        """
        folders = {path: found[1] for path in gone if (found := _GIT_OBJECT.fullmatch(path))}
        used = {e for e in set(folders.values()) if f"{e}/HEAD" in seen and self._host_has_used(e)}
        return {path for path, folder in folders.items() if folder in used}

    def _host_has_used(self, git_folder: str) -> bool:
        for folder, inner, files in os.walk(git_folder):
            if folder == git_folder and "objects" in inner:
                inner.remove("objects")
            for path in (f"{folder}/{name}" for name in files):
                if not holds(path, status_of(path), self._copy.originals.get(path)):
                    return True
        return False

    def _version(self, path: str, status: os.stat_result, old: Version | None) -> Version:
        """As it would be on the host, where a guest cannot let others write."""
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            sweep.unlock(self.on_disk(path), stat.S_IRUSR)
        new = version_of(self.on_disk(path), status)
        if not stat.S_ISREG(new.mode):
            return new
        had = old.mode & 0o777 if old and stat.S_ISREG(old.mode) else None
        if had == new.mode & 0o777:
            return new._replace(mode=new.mode & ~0o7000)
        return new._replace(mode=new.mode & (~0o7022 | (had or 0)) | stat.S_IRUSR)

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        """The files, links and folders of the copy, by the host's paths."""
        left = list(self.rules.roots)
        while left:
            if not os.access(self.on_disk(folder := left.pop()), os.R_OK | os.X_OK):
                sweep.unlock(self.on_disk(folder))
            with os.scandir(self.on_disk(folder)) as entries:
                for entry in entries:
                    path, status = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                    if stat.S_IFMT(status.st_mode) in _KINDS:
                        yield path, status
                    if stat.S_ISDIR(status.st_mode) and not self._is_too_deep(path):
                        left.append(path)

    def _is_too_deep(self, folder: str) -> bool:
        """A new folder that we do not enter, since an error there would cost all the other work."""
        is_new = folder not in self._copy.originals
        return is_new and len(os.fsencode(self.on_disk(folder))) > _LONGEST_FOLDER


def _has_empty_folder(step: Step) -> bool:
    """No patch can remove one, and so none can put a file in place of the folder above it."""
    below = os.walk(step.path) if is_folder(step.old) else ()
    return any(folder != step.path and not (inner or files) for folder, inner, files in below)


def _is_same(path: str, old: Version, new: Version) -> bool:
    if is_folder(old) or is_folder(new):
        return is_folder(old) and is_folder(new)
    if old.mode & ~0o7000 != new.mode:
        return False
    if old.digest is None and (status := status_of(path)) and holds(path, status, old):
        return version_of(path, status).digest == new.digest
    return old.digest == new.digest


def _choose(
    found: list[tuple[Change, Step]], paths: Iterable[str] | None, protected: bool
) -> list[tuple[Change, Step]]:
    """A folder stands for the changes below it, but a protected one must be named itself."""
    if paths is None:
        return [each for each in found if not each[0].protected]
    named = {os.path.normpath(each) for each in ([paths] if isinstance(paths, str) else paths)}
    chosen, used = [], set()
    for change, step in found:
        path = change.path.rstrip("/")
        used |= (matched := named.intersection([*and_parents(path), "."]))
        if change.protected and path in named and not protected:
            raise SandboxError(f"{path} is protected, and cannot be applied from here")
        if path in named or (matched and not change.protected):
            chosen.append((change, step))
    if unknown := named - used:
        raise SandboxError(f"nothing was applied: there is no change to {min(unknown)}")
    return chosen
