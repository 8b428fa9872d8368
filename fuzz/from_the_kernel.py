"""Parsers of cgroup files, and of the table of mounts that leads to them."""

import os
import re
from unittest import mock

from fumehood import Policy
from fumehood._base import proc
from fumehood.audit.runtime.recognition import Recognition
from fumehood.audit.runtime.snapshot import ProcessSnapshot
from fumehood.audit.wall import settings
from fumehood.host import cgroups, procfs
from fumehood.sandbox.tiers.native import forbidden, meters, processes
from fuzz.target import text

# Each input is a file's name and, from the next line on, its text. Other files are as here.
COUNTERS = {
    "memory.events": "low 0\nmax 3\noom 1\noom_kill 1\n",
    "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n",
    "pids.events": "max 1\n",
    "cpu.stat": "usage_usec 5000000\nnr_throttled 2\n",
    "cpuacct.usage": "5000000000\n",
    **dict.fromkeys(("memory.current", "memory.peak"), "4096\n"),
    **dict.fromkeys(("memory.usage_in_bytes", "memory.max_usage_in_bytes"), "4096\n"),
}
LIMITS = {
    **dict.fromkeys(("memory.max", "memory.swap.max", "memory.limit_in_bytes"), "4096\n"),
    **dict.fromkeys(("cpu.cfs_quota_us", "cpu.cfs_period_us", "cpu.shares", "cpu.weight"), "100\n"),
    "pids.max": "max\n",
    "cpu.max": "50000 100000\n",
    "cpu.stat": "nr_periods 5\nnr_throttled 2\n",
    "cpuset.cpus": "0-1,3\n",
    "devices.list": "c 1:3 rwm\na *:* rwm\n",
    "memory.oom_control": "oom_kill_disable 1\n",
    "cgroup.procs": "7\n",
}
_MOUNT = "30 20 0:25 / /cgroup rw - {} cgroup rw,memory,pids,cpu,cpuset,devices\n"


def _files(sound: dict[str, str], data: bytes) -> dict[str, str]:
    name, _, content = text(data).partition("\n")
    return sound | {name if name in sound else next(iter(sound)): content}


def _says_zero(content: str, key: str = "") -> bool:
    """Or is empty, as the files of a cgroup are that has been removed."""
    return not content or bool(re.search(rf"{key}[\s:]*0+(\s|:|$)", content))


def counters(data: bytes) -> None:
    """Every sound file says that a limit was met. Nothing but a count of 0 may say otherwise."""
    files = _files(COUNTERS, data)
    for version_2 in (True, False):
        cgroup = dict.fromkeys(("memory", "pids", *(() if version_2 else ("cpuacct",))), "cgroup")
        with (
            mock.patch.object(proc, "read", lambda path: files[os.path.basename(path)]),
            mock.patch.object(processes, "_is_version_2", return_value=version_2),
        ):
            guest = processes.Processes(Policy(), -1, cgroup, -1)
            meter = meters.CgroupMeter(cgroup)
            meter.read()
            events = files["memory.events" if version_2 else "memory.oom_control"]
            assert guest.exceeded() == "memory" or _says_zero(events, "oom_kill")
            assert guest.refused_forks() or _says_zero(files["pids.events"], "max")
            used = (files["cpu.stat"], "usage_usec") if version_2 else (files["cpuacct.usage"], "")
            assert meter.cpu_time > 0 or _says_zero(*used)


def limits(data: bytes) -> None:
    """The audit finds a limit only where the kernel's files give its numbers."""
    files = _files(LIMITS, data)
    _limits_in(files, "cgroup", "memory,pids,cpu,cpuset,devices")
    _limits_in({name: each for name, each in files.items() if "cfs" not in name}, "cgroup2", "")


def _limits_in(files: dict[str, str], kind: str, tree: str) -> None:
    harness = procfs.Process(1, 0, "a", mounts=_MOUNT.format(kind), cgroups=f"0:{tree}:/\n")
    guest = procfs.Process(7, 1, "b", mounts=harness.mounts, cgroups=f"0:{tree}:/b\n")

    def read(path: str) -> str | None:
        return files.get(path.removeprefix("/cgroup/b/"))

    found = cgroups.limits_of(guest, harness, read)
    numbers = {
        "memory": files["memory.limit_in_bytes" if tree else "memory.max"],
        "pids": files["pids.max"],
        "cpu": f"{files['cpu.cfs_quota_us']} {files['cpu.cfs_period_us']}"
        if tree
        else files["cpu.max"],
    }
    for name, content in numbers.items():
        if (limit := found[name]) and limit.own is not None:
            assert re.fullmatch(r"[0-9\s]+", content)
    with (
        mock.patch.object(procfs, "read", read),
        mock.patch.object(procfs, "inspect", lambda _: guest),
    ):
        own = cgroups.own_settings(guest, harness)
        if not cgroups.times_throttled() and re.search(r"(?m)^nr_throttled ", files["cpu.stat"]):
            assert _says_zero(files["cpu.stat"], "nr_throttled")
    snapshot = ProcessSnapshot((guest,), harness, {7: found}, cgroup_settings={7: own})
    recognised = Recognition(facing=(guest,))
    if "oom-kill-disable" not in [each.name for each in settings.loosened(snapshot, recognised)]:
        assert _says_zero(files["memory.oom_control"], "oom_kill_disable")
    for name, amount in settings.limits(snapshot, recognised).items():
        in_bytes = re.search("bytes|iB", settings.show_limit(name, amount))
        assert amount >= 0 and bool(in_bytes) == (name in ("memory", "swap"))
        assert name != "cpuset" or re.fullmatch(r"[0-9,-]+\s*", files["cpuset.cpus"])


def mount_names(data: bytes) -> None:
    """Any user may name a mount or a cgroup. No name keeps the native tier from its own cgroup."""
    name = data.replace(b"\0", b"").decode(errors="surrogateescape")
    escaped = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", name)  # As the kernel.
    group = name.replace("\n", "").replace("/", "")
    files = {
        "/proc/self/mountinfo": f"31 20 0:26 /{escaped} /{escaped} rw - fuse {escaped} rw\n"
        + _MOUNT.format("cgroup2"),
        "/proc/self/cgroup": f"0::/a{group}\n",
    }
    with mock.patch.object(proc, "read", files.get):
        assert processes._own_cgroup()["memory"] == f"/cgroup/a{group}"
    assert forbidden.advice(lambda path: files.get(path, ""))
