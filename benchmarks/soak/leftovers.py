"""What is still there between two rounds, when every sandbox has been closed.

Ending takes time on a busy machine, so each check waits for the clean state, and fails only if
that does not come.
"""

import ctypes
import gc
import glob
import os
import sys
import time
from pathlib import Path

from benchmarks.soak import family
from benchmarks.soak.judge import Judge
from fumehood._base import proc
from fumehood.sandbox.supervisor.launcher import launcher
from fumehood.sandbox.tiers.native import processes

# The allocators' own drift. Over a million runs it would not hide 9 bytes a run, or one object
# in a hundred runs.
ALLOWED_GROWTH = {"KiB": 8192, "objects": 10_000}
# How the names of other callers' cgroups start.
watched_cgroups: set[str] = set()


def cgroup_prefixes() -> list[str]:
    return sorted(set(processes.cgroup_prefixes().values()))


class Leftovers:
    def __init__(self, judge: Judge, temporary: Path) -> None:
        """`temporary` is the TMPDIR of every caller."""
        self._judge, self._temporary = judge, temporary
        self._own_cgroups = cgroup_prefixes()
        self._reported: set[str] = set()
        self._fork_parent = 0
        self.first: dict[str, int] = {}
        self.last: dict[str, int] = {}
        self._limits: dict[str, int] = {}

    def check(self, patience: float = 120) -> None:
        """The first call sets the figures that must not grow."""
        if launcher.pid != self._fork_parent:  # A new one has yet to load every guest.
            self._limits = {k: v for k, v in self._limits.items() if not k.startswith("fork")}
        deadline, before = time.monotonic() + patience, None
        while True:
            gc.collect()
            family.reap_adopted()
            orphans, things, self.last = self._orphans(), self._things(), self._figures()
            grown = [name for name, most in self._limits.items() if self.last[name] > most]
            # Figures that are to be the first must have settled.
            counts = [n for name, n in self.last.items() if name.split()[-1] not in ALLOWED_GROWTH]
            settled, before = counts == before or self._limits.keys() == self.last.keys(), counts
            if (settled and not (orphans or things or grown)) or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        for pid in orphans:
            self._judge.fault("orphaned", f"process {pid}, {family.name_of(pid)}")
        for pid in orphans:
            family.kill(pid)
        for path in things:
            self._judge.fault("leaked", path)
        for name in grown:
            self._judge.fault("leaked", f"{name}: from {self.first[name]} to {self.last[name]}")
            del self._limits[name]  # So that it is reported again only if it grows again.
        self._reported.update(things)
        watched_cgroups.clear()
        for name, figure in self.last.items():
            is_new = name.startswith("fork") and launcher.pid != self._fork_parent
            if name not in self._limits and not (is_new and self._fork_parent):
                self.first[name] = figure
                self._limits[name] = figure + ALLOWED_GROWTH.get(name.split()[-1], 0)
        self._fork_parent = launcher.pid

    def _orphans(self) -> list[int]:
        return [pid for pid in family.descendants(os.getpid()) if pid != launcher.pid]

    def _things(self) -> list[str]:
        prefixes = (*self._own_cgroups, *watched_cgroups)
        found = [path for prefix in prefixes for path in glob.glob(glob.escape(prefix) + "*")]
        for path in self._temporary.iterdir():
            # Without user namespaces, our own launcher keeps one folder for its guests' files.
            found += map(str, path.iterdir() if str(path) == launcher._scratch else [path])
        return [path for path in found if path not in self._reported]

    def _figures(self) -> dict[str, int]:
        ctypes.CDLL(None).malloc_trim(0)  # What the allocator merely keeps is no leak.
        figures = {"caller objects": sys.getallocatedblocks()}
        for name, pid in (("caller", os.getpid()), ("fork parent", launcher.pid)):
            status = proc.numbers(f"/proc/{pid}/status")
            figures[f"{name} KiB"] = status["RssAnon"] + status["RssShmem"] + status["VmSwap"]
            figures[f"{name} descriptors"] = len(os.listdir(f"/proc/{pid}/fd"))
            figures[f"{name} threads"] = status["Threads"]
        return figures
