"""Control groups, which cap the memory and the processes of a whole tree. Versions 1 and 2."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CONTROLLERS = ("memory", "pids")

# By controller: the folder of a group. In version 2 they are the same.
Folders = dict[str, str]


def usable() -> Folders | None:
    """The groups below which we may make our own, if there are any.

    They are the caller's own, so that its limits still hold, or else the one that the variable
    FUMEHOOD_CGROUP names. Version 2 needs the latter wherever the caller's group is not the root,
    since a group that has processes cannot hand controllers down.
    """
    if (named := os.environ.get("FUMEHOOD_CGROUP")) is not None:
        found = dict.fromkeys(_CONTROLLERS, named) if named else {}
    else:
        found = _own_groups()
    ready = all(name in found and _hands_down(found[name], name) for name in _CONTROLLERS)
    return found if ready else None


def below(parents: Folders, name: str) -> Folders:
    return {controller: os.path.join(folder, name) for controller, folder in parents.items()}


def of_worker(spec: dict[str, Any], pid: int) -> Folders:
    """The group of the worker with this process id, which is empty if it has none."""
    return {name: f"{prefix}{pid}" for name, prefix in (spec.get("cgroups") or {}).items()}


def enter(group: Folders, *, memory: int, processes: int) -> None:
    """Make `group` with these limits, and move this single-threaded process into it."""
    folders = set(group.values())
    for folder in folders:
        os.mkdir(folder)
    modern = _is_version_2(group["memory"])
    _write(group["memory"], "memory.max" if modern else "memory.limit_in_bytes", memory)
    swap, most = ("memory.swap.max", 0) if modern else ("memory.memsw.limit_in_bytes", memory)
    if os.path.exists(os.path.join(group["memory"], swap)):
        _write(group["memory"], swap, most)
    elif not modern:
        _write(group["memory"], "memory.swappiness", 0)
    _write(group["pids"], "pids.max", processes)
    for folder in folders:
        # In version 1, moving a thread spares the global lock that moving a process takes.
        _write(folder, "cgroup.procs" if _is_version_2(folder) else "tasks", 0)


def kills_for_memory(group: Folders) -> int:
    name = "memory.events" if _is_version_2(group["memory"]) else "memory.oom_control"
    return _counter(group["memory"], name, "oom_kill")


def refused_forks(group: Folders) -> int:
    return _counter(group["pids"], "pids.events", "max")


def remove(folder: str) -> bool:
    """False while the group still has a process."""
    try:
        os.rmdir(folder)
    except OSError:
        return not os.path.exists(folder)
    return True


def _own_groups() -> Folders:
    own: dict[str, str] = {}
    for line in _read("/proc/self", "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), path)  # Version 2 has the empty name.
    found: Folders = {}
    for line in _read("/proc/self", "mountinfo").splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        root, point = mount[3].rstrip("/") + "/", mount[4]
        for name in _CONTROLLERS:
            key = name if name in own else ""
            holds = system[0] == "cgroup" and name in system[-1].split(",")
            if (holds if key else system[0] == "cgroup2") and f"{own.get(key)}/".startswith(root):
                found[name] = os.path.join(point, own[key][len(root) :])
    return found


def _hands_down(folder: str, controller: str) -> bool:
    if not os.access(folder, os.W_OK):
        return False
    if _is_version_2(folder):
        return controller in _read(folder, "cgroup.subtree_control").split()
    return os.path.exists(os.path.join(folder, "tasks"))


def _is_version_2(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "cgroup.controllers"))


def _counter(folder: str, name: str, key: str) -> int:
    words = _read(folder, name).split()
    return int(words[words.index(key) + 1]) if key in words else 0


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _write(folder: str, name: str, number: int) -> None:
    with open(os.path.join(folder, name), "wb", buffering=0) as file:
        file.write(b"%d" % number)
