"""The supervisor's own view of a native sandbox's processes, and its hold on their limits."""

from __future__ import annotations

import os
import select

from fumehood.sandbox.walls import cgroups

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy

_DEATH_MILLISECONDS = 10_000


class Processes:
    def __init__(self, policy: Policy, first: int, proc: int, group: cgroups.Folders) -> None:
        """`first` is a pidfd of the sandbox's process 1, and `proc` its open /proc."""
        self._policy, self._first, self._group = policy, first, group
        self._proc = f"/proc/self/fd/{proc}"
        self._kills = self._refusals = 0
        # The kernel does not hold root to RLIMIT_NPROC.
        counted = ("processes",) if os.getuid() == 0 else ()
        self.approximate = () if group else ("memory", *counted)

    def folders(self) -> list[str]:
        """The folder in /proc of each of the guest's processes."""
        names = os.listdir(self._proc)
        return [f"{self._proc}/{name}" for name in names if name.isdigit() and name != "1"]

    def exceeded(self) -> str | None:
        """The name of a limit that has been passed since the last look."""
        if self._group:
            before, self._kills = self._kills, cgroups.kills_for_memory(self._group)
            return "memory" if self._kills > before else None
        statuses = {folder: _numbers(f"{folder}/status") for folder in self.folders()}
        if sum(status.get("Threads", 0) for status in statuses.values()) > self._policy.processes:
            return "processes"
        if _kilobytes(statuses) * 1024 <= self._policy.memory:
            return None
        # Forks share pages, which that sum counts for each of them. This count is true but slow.
        shares = {f: _numbers(f"{f}/smaps_rollup") or each for f, each in statuses.items()}
        return "memory" if _kilobytes(shares) * 1024 > self._policy.memory else None

    def refused_a_fork(self) -> bool:
        if not self._group:
            return False
        before, self._refusals = self._refusals, cgroups.refused_forks(self._group)
        return self._refusals > before

    def await_death(self) -> None:
        """Process 1 dies with bubblewrap, and is reported dead only once all the others are."""
        poll = select.poll()
        poll.register(self._first, select.POLLIN)
        poll.poll(_DEATH_MILLISECONDS)


def _kilobytes(tables: dict[str, dict[str, int]]) -> int:
    keys = ("RssAnon", "RssShmem", "VmSwap", "Pss_Anon", "Pss_Shmem", "SwapPss")
    return sum(table.get(key, 0) for table in tables.values() for key in keys)


def _numbers(path: str) -> dict[str, int]:
    try:
        with open(path, encoding="ascii", errors="replace", newline="\n") as file:
            rows = [line.replace(":", " ").split() for line in file]
    except OSError:
        return {}
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
