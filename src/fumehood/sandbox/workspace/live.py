"""A workspace that is the host's own folder.

Mounts cover the protected paths that are known when a run starts. Two things get past a mount:

- The guest can make a protected name in any other folder. A sweep sets those aside as the run ends.
- The host can replace a covered file, which lifts its cover. A thread watches, and covers it again.
"""

from __future__ import annotations

import errno
import marshal
import os
import stat
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fumehood._base.startup import fresh_interpreter
from fumehood._base.terminal import neutralise
from fumehood.sandbox import protocol
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.workspace import caller, git, names, sweep
from fumehood.sandbox.workspace.interface import Workspace, failure
from fumehood.sandbox.workspace.paths import and_parents, holder
from fumehood.sandbox.workspace.placeholders import Placeholders, is_placeholder
from fumehood.sandbox.workspace.scan import Found, Scanner

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.supervisor.worker import Worker
    from fumehood.sandbox.workspace.git_config import Entry

_WATCH_EVERY, _WATCH_PER_COVER = 0.02, 0.0002
_SWEEP_EVERY = 2.0
_LARGEST_COVERS = 1 << 17  # A spec is one packet.
_COVER_SECONDS = 30


class LiveWorkspace(Workspace):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._scanner, self._placeholders = Scanner(), Placeholders()
        self._covers: dict[str, str] = {}
        # What lies under each cover. It is held open, or a new file could get the same number.
        self._covered: dict[str, int] = {}
        self._hidden: set[str] = set()  # Without case.
        self._configs: dict[str, list[Entry]] = {}  # As the host had them.
        self._hosts = Found()  # What the last scan found that is not the guest's.
        self._guests: set[str] = set()  # Its own repositories, which stay writable.
        self._modules: set[str] = set()  # Those in the workspace that the host had.
        self._late: set[str] = set()  # Covered while the guest ran, and so perhaps its own work.
        self._users = 0
        self._has_jobs: Callable[[], bool] = bool
        self._has_swept = False
        self._unswept = False  # Whether a job may have run since the last sweep.
        self._worker: Worker | None = None
        self._guard = caller.ImportGuard(self.rules.top, time.time_ns() - 10**7)
        try:
            # `git clone URL .` and project templates insist on an empty folder.
            self._reserved = names.RESERVED if os.listdir(self.rules.top) else ()
            if policy.event_log and holder(policy.event_log, self.rules.roots):
                os.close(os.open(policy.event_log, os.O_WRONLY | os.O_CREAT, 0o600))
            self._adopt()
        except BaseException as error:
            self._release()
            if isinstance(error, OSError):
                raise failure("protect the workspace", error) from None
            raise

    def fit(self, spec: protocol.Spec) -> protocol.Spec:
        with self._lock:
            if len(marshal.dumps(self._covers)) > _LARGEST_COVERS:
                raise SandboxError(
                    f"the workspace has {len(self._covers)} paths to protect or hide, which is too "
                    "many. Hide whole folders, name a smaller workspace, or use review."
                )
            return super().fit(spec)._with(covers=dict(self._covers))

    def attach(self, worker: Worker, has_jobs: Callable[[], bool]) -> None:
        is_first, self._worker, self._has_jobs = self._worker is None, worker, has_jobs
        if is_first:
            threading.Thread(target=self._watch, name="fumehood-workspace", daemon=True).start()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            with self._failing_closed():
                if self._last_job_is_over:
                    self._sweep()
                if not self._is_active:
                    self._adopt()
                elif self._lifted() or not all(map(self._is_hidden, self.rules.hidden())):
                    self._cover_again()
            self._users += 1
        try:
            yield
        finally:
            with self._lock, self._failing_closed():
                self._users -= 1
                self._sweep()

    def check_access(self, path: str, *, writing: bool) -> None:
        with self._lock:
            # The host may have given a hidden file another name since the last run.
            hidden = (
                self.rules.hidden_with_links() if _has_other_names(path) else self.rules.hidden()
            )
            self._hidden |= {each.casefold() for each in hidden}
            covered = {each.casefold() for each in self._covered}
            is_pinned = path.casefold() in map(str.casefold, self._covers)
        if not self.is_visible(path):
            raise OSError(errno.EACCES, "the policy hides it")
        if writing and (
            is_pinned or holder(path.casefold(), covered) or self.rules.why_named(path)
        ):
            raise OSError(errno.EROFS, "the workspace protects it")

    def is_visible(self, path: str) -> bool:
        return not holder(path.casefold(), self._hidden)

    def settle(self) -> None:
        with self._lock, self._failing_closed():
            worker, self._worker = self._worker, None
            if worker and self._is_active:
                worker.kill()
                self._sweep()

    def close(self) -> None:
        super().close()
        if self._has_swept and (notices := self.take_notices()):  # No result is left to say it.
            warnings.warn(neutralise(f"fumehood: {notices}", one_line=True), stacklevel=1)

    def _release(self) -> None:
        with self._lock:
            self._closed.set()
            self._guard.remove()
            self._placeholders.remove()
            while self._covered:
                os.close(self._covered.popitem()[1])

    def _not_the_projects(self) -> set[str]:
        hidden = {path for path, kind in self._covers.items() if kind == protocol.HIDDEN}
        return hidden | self._placeholders.paths

    @property
    def _is_active(self) -> bool:
        """Whether the guest may be running, so that whatever is new must be taken for its work."""
        return (bool(self._users) or self._unswept) and not self._closed.is_set()

    @property
    def _last_job_is_over(self) -> bool:
        return self._unswept and not (self._users or self._has_jobs())

    @contextmanager
    def _failing_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._end_guest(str(failure("protect the workspace", error)))

    def _end_guest(self, why: str) -> None:
        if self._worker:
            self._worker.kill(wait=False)
        self.notices.append(f"the sandbox was ended: {why}")

    def _scan(self, *, sweeping: bool) -> Found:
        skip = {path for path, kind in self._covers.items() if kind != protocol.PINNED}
        skip -= self._late
        if not sweeping:  # A worktree's git folder is known by its content, and may be a new one.
            skip -= {path for path in skip if path.split("/")[-2] == "worktrees"}
        return self._scanner.scan(self.rules.roots, skip, sweep.unlock if sweeping else None)

    def _is_hidden(self, path: str) -> bool:
        return any(self._covers.get(each) == protocol.HIDDEN for each in and_parents(path))

    def _importable(self) -> set[str]:
        folders = (each for each in self.rules.import_folders if not holder(each, self._covered))
        paths = (f"{e}/{name}" for e in folders if os.path.isdir(e) for name in os.listdir(e))
        return set(filter(caller.is_importable, paths))

    def _shadows(self) -> set[str]:
        new = self._importable() - self._modules
        found = {each for each in new if self.rules.shadows_a_module(each)}
        # Of a folder that the host imports from, only its new `__init__` is at fault.
        return found - self.rules.import_folders.keys()

    def _adopt(self) -> None:
        """While the guest is still: whatever has appeared is the host's, and is covered too."""
        if self._closed.is_set():
            return
        self._hosts = found = self._scan(sweeping=False)
        found.git_folders = [each for each in found.git_folders if each not in self._guests]
        found.git_links = [each for each in found.git_links if each not in self._guests]
        self._modules, self._late = self._importable(), set()
        self._cover()

    def _cover(self) -> None:
        for path in self._lifted():
            os.close(self._covered.pop(path))
            self._covers.pop(path, None)
        # If what the host has removed comes back, that may be the guest's doing.
        self._covers = {path: kind for path, kind in self._covers.items() if os.path.lexists(path)}
        self._hosts.named = {p: why for p, why in self._hosts.named.items() if os.path.lexists(p)}
        protection = self.rules.protection(self._hosts, self._reserved)
        wanted = dict.fromkeys(filter(os.path.lexists, protection.ways), protocol.PINNED)
        whole = protection.paths.keys() | protection.hidden
        for path in protection.paths:
            if not holder(os.path.dirname(path), whole):
                placeholder = protection.placeholders.get(path)
                wanted[self._placeholders.ensure(path, placeholder)] = protocol.READ_ONLY
        wanted |= dict.fromkeys(protection.hidden, protocol.HIDDEN)
        new = {
            path: kind
            for path, kind in wanted.items()
            if self._covers.get(path) not in (kind, protocol.HIDDEN)
            and not (kind == protocol.PINNED and holder(path, whole | self._covered.keys()))
            and not holder(os.path.dirname(path), protection.hidden)
        }
        for path, kind in new.items():
            if kind != protocol.PINNED and path not in self._covered:
                self._covered[path] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        configs = (path for path in self._covered if protection.paths.get(path) == git.CONFIG)
        self._configs = {path: git.entries(path) for path in configs}
        self._covers |= new
        self._hidden |= {each.casefold() for each in protection.hidden}
        if new and self._worker and self._worker.alive and (cause := _cover_in(self._worker, new)):
            self._end_guest(f"the host has changed {self._shown(max(new))}, and {cause}")

    def _lifted(self) -> list[str]:
        return [path for path, opened in self._covered.items() if not _is_still(path, opened)]

    def _cover_again(self) -> None:
        """While the guest may be running, and so may have used the moment."""
        lifted, before = self._lifted(), self._configs
        were = dict(self._covers)
        self._cover()
        self._late |= self._covers.keys() - were.keys()
        for path in filter(os.path.lexists, lifted):
            if path in before and (aside := sweep.clean_config(path, before[path])):
                self._tell_of(path, git.CONFIG, aside)
                self._configs = before
                return self._cover_again()
            if path not in before and not is_placeholder(path):
                could = "read" if were.get(path) == protocol.HIDDEN else "change"
                self.notices.append(
                    f"{self._shown(path)} was replaced on the host while the guest ran, which for "
                    f"a moment could {could} it"
                )
        return None

    def _sweep(self) -> None:
        if self._closed.is_set():
            return
        self._unswept = self._has_jobs()
        self._has_swept = True
        if self._lifted():
            self._cover_again()
        found = self._scan(sweeping=True)
        hosts = {*self._hosts.named, *self._hosts.git_folders, *self._hosts.git_links}
        self._guests = {*found.git_folders, *found.git_links} - hosts
        # A link of the host's is pinned, and what it leads to is covered.
        safe = {*self._covered, *filter(os.path.islink, self._covers)} - self._late
        offences = found.named | git.offences(found, safe)
        offences |= dict.fromkeys(self._shadows(), caller.SHADOWS)
        programs = self.rules.programs_of_new_trees(found, self._hosts)
        offences |= {path: why for _, path, why in programs if not holder(path, safe)}
        for path, why in sorted(offences.items(), reverse=True):  # A folder after what it holds.
            if not (path in safe or is_placeholder(path) or self.rules.is_unprotected(path)):
                try:
                    aside = sweep.clean_config(path) if why == git.CONFIG else sweep.set_aside(path)
                    self._tell_of(path, why, aside)
                except FileNotFoundError:
                    pass
                except OSError as error:
                    self._end_guest(f"{self._shown(path)} is new, and stays ({error.strerror})")
        for path in found.unreadable:
            self._end_guest(f"{self._shown(path):.200} is new, and cannot be searched")

    def _tell_of(self, path: str, why: str, aside: str | None) -> None:
        if aside:
            self.notices.append(f"{self._shown(path)} was set aside as {aside}, since {why}")

    def _shown(self, path: str) -> str:
        return os.path.relpath(path, self.rules.top)

    def _watch(self) -> None:
        next_sweep = time.monotonic() + _SWEEP_EVERY
        while not self._closed.wait(max(_WATCH_EVERY, _WATCH_PER_COVER * len(self._covered))):
            with self._lock, self._failing_closed():
                if not (self._is_active and self._worker and self._worker.alive):
                    continue
                if self._lifted():
                    self._cover_again()
                if (started := time.monotonic()) > next_sweep or self._last_job_is_over:
                    self._sweep()
                    # A twentieth of a processor at the most, however large the project.
                    took = time.monotonic() - started
                    next_sweep = started + max(_SWEEP_EVERY, 20 * took)


def _has_other_names(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1


def _is_still(path: str, opened: int) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.fstat(opened))
    except OSError:
        return False


def _cover_in(worker: Worker, covers: dict[str, str]) -> str | None:
    """Add covers to a running sandbox. Returns why not, if it cannot be done."""
    if not isinstance(worker.spec, protocol.NativeSpec):
        return "a WebAssembly worker's mounts cannot be changed"
    argv, env = fresh_interpreter("fumehood.sandbox.worker.native.late_covers")
    process_1 = worker.handles[2]
    try:
        done = subprocess.run(
            [*argv, str(process_1)],
            input=marshal.dumps(covers),
            env=env,
            pass_fds=[process_1],
            capture_output=True,
            timeout=_COVER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "covering it took too long"
    cause = os.fsdecode(done.stderr).strip()
    return f"it could not be covered ({cause})" if done.returncode else None
