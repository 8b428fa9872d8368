"""The supervisor's own view of a native sandbox's processes: through a cgroup, or else /proc."""

from __future__ import annotations

import os
import time

from fumehood._base import proc
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import MADE_UP_FROM_TMP, MADE_UP_PROC
from fumehood.sandbox.tiers.native import made_up
from fumehood.sandbox.tiers.native.meters import counter

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy

    # By controller: the folder of a cgroup. In version 2 they are the same.
    Cgroup = dict[str, str]

_CONTROLLERS = ("memory", "pids")
# Used where they are to be had. Version 2 counts processor time with no controller.
_FURTHER_CONTROLLERS = ("cpuacct", "cpu")
# Keeps our groups apart from those of a supervisor in another PID namespace.
_PREFIX = f"fumehood-{os.urandom(4).hex()}-"
_EMPTYING_SECONDS = 10
_swept: set[str] = set()
# A guest is a crowd when it has more than this many threads ready to run for each processor.
_CROWD = 4
# While others wait, a crowd is paused for this long out of each turn.
_PAUSE_SECONDS, _TURN_SECONDS = 0.2, 0.3


class Processes:
    def __init__(self, policy: Policy, proc_folder: int, cgroup: Cgroup, tmp: int) -> None:
        """`proc_folder` and `tmp` are the sandbox's open /proc and /tmp."""
        self._tmp, self._paused_at, self._used = tmp, -_TURN_SECONDS, 0
        self._policy, self._cgroup, self._proc = policy, cgroup, f"/proc/self/fd/{proc_folder}"
        self._counted: dict[str, int] = {}
        # The kernel does not hold root to RLIMIT_NPROC.
        counted = ("processes",) if os.getuid() == 0 else ()
        self.approximate = () if cgroup else ("memory", *counted)

    def folders(self) -> list[str]:
        names = os.listdir(self._proc)
        return [f"{self._proc}/{name}" for name in names if name.isdigit() and name != "1"]

    def update_proc(self) -> None:
        """Bring the guest's made-up /proc up to date."""
        if folder := self._cgroup.get("memory"):
            name = "current" if _is_version_2(folder) else "usage_in_bytes"
            self._used = counter(f"{folder}/memory.{name}")
        for name, text in made_up.changing_proc(self._policy.memory, used=self._used).items():
            try:
                path = f"{MADE_UP_FROM_TMP}{MADE_UP_PROC}/{name}"
                with open(os.open(path, os.O_WRONLY, dir_fd=self._tmp), "wb", buffering=0) as file:
                    file.write(text.encode())
            except OSError:  # The sandbox has ended. No limit depends on these files.
                return

    def gives_way(self) -> bool:
        """Whether the guest should be paused, to leave the processors to others for a moment.

        With no cgroup, each of its threads gets as much time as a whole neighbour. Niceness would
        not help: under autogroups each session is weighed alone, and a guest can call `setsid`.
        """
        now, most = time.monotonic(), _CROWD * len(os.sched_getaffinity(0))
        if (
            "cpu" not in self._cgroup
            and now - self._paused_at > _TURN_SECONDS
            and _others_are_ready(most)
        ):
            ours = sum(map(_threads_ready, self.folders()))
            if ours > most and _others_are_ready(ours):
                self._paused_at = now
        return now - self._paused_at < _PAUSE_SECONDS

    def exceeded(self) -> str | None:
        self.update_proc()
        if self._cgroup:
            events = "events" if _is_version_2(self._cgroup["memory"]) else "oom_control"
            return "memory" if self._has_risen("memory", events, "oom_kill") else None
        statuses = {folder: proc.numbers(f"{folder}/status") for folder in self.folders()}
        self._used = memory_of(statuses)
        if sum(status.get("Threads", 0) for status in statuses.values()) > self._policy.processes:
            return "processes"
        if self._used <= self._policy.memory:
            return None
        # Forks share pages, which that sum counts for each of them. This count is true but slow.
        shares = {f: proc.numbers(f"{f}/smaps_rollup") or each for f, each in statuses.items()}
        return "memory" if memory_of(shares) > self._policy.memory else None

    def refused_forks(self) -> bool:
        return bool(self._cgroup) and self._has_risen("pids", "events", "max")

    def remove_cgroup(self) -> None:
        for folder in set(self._cgroup.values()):
            _remove_if_empty(folder)

    def _has_risen(self, controller: str, file: str, key: str) -> bool:
        now = counter(f"{self._cgroup[controller]}/{controller}.{file}", key)
        before, self._counted[key] = self._counted.get(key, 0), now
        return now > before


def _threads_ready(folder: str) -> int:
    try:
        threads = os.listdir(f"{folder}/task")
    except OSError:
        return 0
    return sum(proc.stat(f"{folder}/task/{each}")[:1] == ["R"] for each in threads)


def _others_are_ready(ours: int) -> bool:
    """The machine's count includes the thread that reads it."""
    fields = proc.read("/proc/loadavg").replace("/", " ").split()
    return len(fields) < 4 or int(fields[3]) > ours + 1


def memory_of(tables: dict[str, dict[str, int]]) -> int:
    """In bytes. Each table is one process's `status` or `smaps_rollup`."""
    keys = ("RssAnon", "RssShmem", "VmSwap", "Pss_Anon", "Pss_Shmem", "SwapPss")
    return 1024 * sum(table.get(key, 0) for table in tables.values() for key in keys)


def cgroup_prefixes() -> Cgroup:
    """For `NativeSpec`. It is empty where we may make no cgroup.

    With `cpu` the scheduler weighs a whole sandbox as one, however many processes it has.
    """
    parents = usable_cgroup()
    if not parents and os.environ.get("FUMEHOOD_CGROUP"):
        raise SandboxError(
            "FUMEHOOD_CGROUP must name a writable version 2 cgroup, with memory and pids in its "
            "cgroup.subtree_control, into which this user may move its processes"
        )
    for folder in set(parents.values()) - _swept:
        _swept.add(folder)
        # Those of a caller that was killed together with its fork parent.
        for group in _of_dead_workers(os.path.join(folder, "fumehood-")):
            _remove_if_empty(group)
    return {name: os.path.join(folder, _PREFIX) for name, folder in parents.items()}


def remove_lost_cgroups(prefixes: Cgroup) -> None:
    """Those of our workers that died with their fork parent, perhaps before we knew their ids."""
    deadline = time.monotonic() + _EMPTYING_SECONDS
    for group in [each for prefix in set(prefixes.values()) for each in _of_dead_workers(prefix)]:
        _remove_if_empty(group)
        while os.path.exists(group) and time.monotonic() < deadline:  # The rest are still dying.
            time.sleep(0.005)
            _remove_if_empty(group)


def _of_dead_workers(prefix: str) -> list[str]:
    folder, start = os.path.split(prefix)
    names = [name for name in os.listdir(folder) if name.startswith(start) and name.count("-") == 2]
    pids = {os.path.join(folder, name): name.rpartition("-")[2] for name in names}
    return [group for group, pid in pids.items() if pid.isdigit() and proc.state(pid) in "ZX"]


def usable_cgroup() -> Cgroup:
    """The group below which we may make our own. It is empty if there is none.

    It is the caller's own, so that its limits still hold, or else the one that the variable
    FUMEHOOD_CGROUP names. Version 2 needs the latter wherever the caller's group is not the root,
    since a group that has processes cannot hand controllers down.
    """
    own, named = _own_cgroup(), os.environ.get("FUMEHOOD_CGROUP")
    every = (*_CONTROLLERS, *_FURTHER_CONTROLLERS)
    found = own if named is None else dict.fromkeys(every, os.path.abspath(named))
    usable = {name: folder for name, folder in found.items() if _hands_down(folder, name, own)}
    return usable if all(name in usable for name in _CONTROLLERS) and named != "" else {}


def _own_cgroup() -> Cgroup:
    paths: dict[str, str] = {}
    for line in proc.lines(proc.read("/proc/self/cgroup")):
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)  # Version 2 has the empty name.
    found: Cgroup = {}
    for line in proc.lines(proc.read("/proc/self/mountinfo")):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        root, point = mount[3].rstrip("/") + "/", mount[4]
        for name in (*_CONTROLLERS, *_FURTHER_CONTROLLERS):
            key = name if name in paths else ""
            holds = system[0] == "cgroup" and name in system[-1].split(",")
            if (holds if key else system[0] == "cgroup2") and f"{paths.get(key)}/".startswith(root):
                found[name] = os.path.join(point, paths[key][len(root) :])
    return found


def _hands_down(folder: str, controller: str, own: Cgroup) -> bool:
    if not os.access(folder, os.W_OK):
        return False
    if not _is_version_2(folder):
        return os.path.exists(os.path.join(folder, "tasks"))
    # To move a process, we must be able to write to the lowest group that holds both ends.
    common = os.path.commonpath([folder, own.get(controller, folder)])
    offered = proc.read(f"{folder}/cgroup.subtree_control").split()
    return controller in offered and os.access(f"{common}/cgroup.procs", os.W_OK)


def _is_version_2(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "cgroup.controllers"))


def _remove_if_empty(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        pass
