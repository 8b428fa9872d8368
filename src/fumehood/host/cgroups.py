"""The cgroup limits on a process, in version 1 or 2, and whether they are its own."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from fumehood._base.errors import FumehoodError, quoted
from fumehood.host import procfs
from fumehood.host.mounts import parse_mounts

Read = Callable[[str], str | None]

# limit: (its controller, its file in version 1, and in version 2)
_FILES = {
    "memory": ("memory", "memory.limit_in_bytes", "memory.max"),
    "swap": ("memory", "memory.memsw.limit_in_bytes", "memory.swap.max"),
    "pids": ("pids", "pids.max", "pids.max"),
    "cpu": ("cpu", "cpu.cfs_quota_us", "cpu.max"),
}
# Version 1 spells "no memory limit" as the largest multiple of the page size.
_UNLIMITED = 1 << 62
_UNIFIED = ""
_USUAL_PERIOD = "100000"
# The files that hold no limit, but can loosen or tighten one, and what each may hold.
_SETTINGS = {
    "devices.list": "(?s).*",  # A rule that is not a usual one is reported, whatever its form.
    "memory.oom_control": "oom_kill_disable [01](\n[a-z_]+ [0-9]+)*",
    **dict.fromkeys(("cpu.shares", "cpu.weight"), "[0-9]{1,20}"),
    "cpuset.cpus": "([0-9]{1,9}(-[0-9]{1,9})?(,|$))*",
}


@dataclass(frozen=True)
class Limit:
    """In bytes, tasks, or thousandths of a processor."""

    own: int | None = None
    inherited: int | None = None
    """Set on a cgroup that holds the harness too."""


def limits_of(
    process: procfs.Process, harness: procfs.Process, read: Read = procfs.read
) -> dict[str, Limit | None]:
    """`None` where the cgroup cannot be seen from here."""
    limits: dict[str, Limit | None] = {}
    for name, (controller, old, new) in _FILES.items():
        own: list[int] = []
        inherited: list[int] = []
        levels = _levels(controller, process, harness, read)
        for folder, holds_harness in levels:
            text = read(f"{folder}/{old if controller in memberships(process.cgroups) else new}")
            if name == "cpu":
                quota, _, rest = (text or "").partition(" ")
                period = _number(rest or read(f"{folder}/cpu.cfs_period_us") or _USUAL_PERIOD)
                share = _number(quota)
                value = 1000 * share // period if share and period else None
            else:
                value = _number(text)
            if value is not None:
                (inherited if holds_harness else own).append(value)
        found = Limit(min(own, default=None), min(inherited, default=None))
        limits[name] = found if levels else None
    return limits


def own_settings(process: procfs.Process, harness: procfs.Process) -> dict[str, str]:
    """The files of a cgroup of its own that hold no limit, but can loosen or tighten it."""
    files = {
        name: text
        for name in _SETTINGS
        for folder, holds_harness in _levels(name.split(".")[0], process, harness, procfs.read)[:1]
        if not holds_harness and (text := procfs.read(f"{folder}/{name}")) is not None
    }
    for name, text in files.items():
        if text and not re.fullmatch(_SETTINGS[name], text.removesuffix("\n")):
            raise FumehoodError(f"cannot read the cgroup's file {name}: it holds {quoted(text)}")
    return files


def times_throttled() -> int:
    """How often a processor quota has held back our own cgroup, or one above it that we can see."""
    ours = procfs.inspect(os.getpid())
    levels = _levels("cpu", ours, ours, procfs.read) if ours else []
    tables = (procfs.read(f"{folder}/cpu.stat") for folder, _ in levels)
    lines = (re.search(r"^nr_throttled\b(.*)", table or "", re.MULTILINE) for table in tables)
    counts = [_number(line[1]) for line in lines if line]  # Only the cpu controller adds one.
    if None in counts:
        raise FumehoodError("cannot read nr_throttled in a cgroup's file cpu.stat")
    return sum(filter(None, counts))


def memberships(text: str | None) -> dict[str, PurePosixPath]:
    """The cgroup of each controller, from the text of /proc/PID/cgroup."""
    rows = (line.split(":", 2) for line in (text or "").split("\n"))
    return {
        name: PurePosixPath(row[2]) for row in rows if len(row) == 3 for name in row[1].split(",")
    }


def _levels(
    controller: str, process: procfs.Process, harness: procfs.Process, read: Read
) -> list[tuple[PurePosixPath, bool]]:
    """The folders of its cgroup and those above it, each with whether the harness is in it too."""
    theirs, ours = memberships(process.cgroups), memberships(harness.cgroups)
    tree = controller if controller in theirs else _UNIFIED
    mounts = {
        name: (PurePosixPath(mount.root), PurePosixPath(mount.point))
        for mount in parse_mounts(harness.mounts)
        if mount.type in ("cgroup", "cgroup2")
        for name in (mount.options.split(",") if mount.type == "cgroup" else [_UNIFIED])
    }
    if tree not in theirs or tree not in ours or tree not in mounts:
        return []
    (root, folder), group = mounts[tree], theirs[tree]
    levels = [
        (folder / level.relative_to(root), ours[tree].is_relative_to(level))
        for level in (group, *group.parents)
        if level.is_relative_to(root) and ".." not in group.parts
    ]
    return levels if levels and read(f"{levels[0][0]}/cgroup.procs") is not None else []


def _number(text: str | None) -> int | None:
    digits = re.fullmatch(r"[0-9]{1,20}", (text or "").strip())
    return int(digits[0]) if digits and int(digits[0]) < _UNLIMITED else None
