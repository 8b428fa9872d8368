"""What a native worker can leave behind when it dies: processes, and cgroups."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would slow every start.
import os

from fumehood.sandbox.walls import cgroups, privileges

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Litter:
    """Makes this process the parent of its workers' orphans, so that it can end and reap them.

    A sandbox's process 1 outlives bubblewrap by a moment. One that bubblewrap had only just
    cloned would wait for it for ever.
    """

    def __init__(self) -> None:
        self._children = f"/proc/self/task/{os.getpid()}/children"
        self._adopts = os.path.exists(self._children)
        if self._adopts:
            privileges.adopt_orphans()
        self._groups: set[str] = set()

    def note(self, spec: dict[str, Any], pid: int) -> None:
        """That worker has died."""
        self._groups |= set(cgroups.of_worker(spec, pid).values())

    def clear(self, workers: set[int]) -> bool:
        """Returns whether all is gone. `workers` are the children to leave alone."""
        dying = False
        if self._adopts:
            with open(self._children) as children:
                orphans = set(map(int, children.read().split())) - workers
            for pid in orphans:
                os.kill(pid, _signal.SIGKILL)
                dying |= os.waitpid(pid, os.WNOHANG)[0] == 0
        self._groups = {folder for folder in self._groups if not cgroups.remove(folder)}
        return not dying and not self._groups
