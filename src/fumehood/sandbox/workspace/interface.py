"""What a session needs of its workspace, live or under review."""

from __future__ import annotations

import atexit
import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import NativeSpec, Spec
from fumehood.sandbox.workspace import git, git_config
from fumehood.sandbox.workspace.rules import Rules

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.supervisor.worker import Worker

_MOST_NOTICES = 10


class Workspace:
    def __init__(self, policy: Policy) -> None:
        self.rules = Rules(policy)
        self._owner = os.getpid()
        self.notices = [
            f"hide: nothing in the workspace matches {pattern}"
            for pattern in policy.hide
            if not self.rules.matches(pattern)
        ]
        if policy.hide and (tracked := git.tracked(self.rules.hidden(), self.rules.top)):
            more = f" and {len(tracked) - 1} more" if tracked[1:] else ""
            self.notices.append(
                f"hide: git tracks {os.path.relpath(tracked[0], self.rules.top)}{more}, which the "
                "guest can read in its history, and may commit as empty or deleted. To keep a "
                "file out of its commits, run git update-index --skip-worktree FILE"
            )

    def on_disk(self, path: str) -> str:
        """Where the host has the file that the guest sees at `path`."""
        return path

    def fit(self, spec: Spec) -> Spec:
        """The spec of a worker that has this workspace."""
        mounts = [(self.on_disk(root), root, True) for root in self.rules.roots]
        spec = spec._with(mounts=[*spec.mounts, *mounts], workspace=self.rules.roots)
        if not isinstance(spec, NativeSpec):
            return spec
        files = dict(spec.made_up)
        for name, text in self._git_settings().items():  # To git, the later setting counts.
            files[f"/etc/{name}"] = files.get(f"/etc/{name}", "") + text
        return spec._with(made_up=files)

    def attach(self, worker: Worker, has_jobs: Callable[[], bool]) -> None:
        """That worker now serves the session. With jobs, its guest runs between runs too."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around a run, or anything else that writes on the guest's behalf."""
        yield

    def check_access(self, path: str, *, writing: bool) -> None:
        """Raises `OSError` where the host may not read or write for the guest."""

    def is_visible(self, path: str) -> bool:
        return True

    def take_notices(self) -> str:
        """What the user must be told, if anything."""
        notices, self.notices = self.notices, []
        more = len(notices) - _MOST_NOTICES
        return "; ".join(notices[:_MOST_NOTICES] + ([f"and {more} more"] if more > 0 else []))

    def settle(self) -> None:
        """End the guest, and deal with whatever it has done since its last run."""

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() == self._owner:  # A fork must leave it alone.
            try:
                self.settle()
            finally:
                self._release()

    def _release(self) -> None:
        raise NotImplementedError

    def _not_the_projects(self) -> set[str]:
        """Paths that the guest's git should neither add nor clean away."""
        return set()

    def _git_settings(self) -> dict[str, str]:
        """By name, files for the guest's /etc."""
        ignored = (os.path.relpath(each, self.rules.top) for each in self._not_the_projects())
        lines = [_ignore_rule(each) for each in sorted(ignored)]
        settings = [*git.identity(), ("core.excludesfile", "/etc/gitignore")]
        # Owners differ in the sandbox, and inodes in a copy. git would take every file for changed,
        # and `git reset --hard` would try to write the protected ones anew.
        settings += [("core.checkstat", "minimal"), ("core.trustctime", "false")]
        # Or `git gc` would fail on the folders of worktrees outside, which are read-only.
        expiries = ("worktreepruneexpire", "reflogexpire", "reflogexpireunreachable")
        settings += [(f"gc.{name}", "never") for name in expiries]
        return {"gitconfig": git_config.render(settings), "gitignore": "\n".join([*lines, ""])}


def _ignore_rule(path: str) -> str:
    """A line's end, or a byte that is not UTF-8, becomes a pattern for any unprintable byte."""
    escaped = re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)
    return "/" + re.sub("[\r\n\udc80-\udcff]", "[! -~]", escaped)


def failure(verb: str, error: OSError) -> SandboxError:
    advice = ". Raise `ulimit -n`." if error.errno == errno.EMFILE else ""
    where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
    return SandboxError(f"cannot {verb}: {where}{error.strerror}{advice}")
