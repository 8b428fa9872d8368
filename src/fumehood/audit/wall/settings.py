"""What can loosen a sandbox and leave every layer's state as it was: a higher limit, a flag.

None of these decides a qualification. They are recorded so that `diff` can name a change.
"""

import re
from collections.abc import Iterator

from fumehood._base.units import format_size
from fumehood.audit.runtime.recognition import Recognition
from fumehood.audit.runtime.snapshot import JOINABLE, ProcessSnapshot
from fumehood.host.mounts import parse_mounts
from fumehood.host.procfs import Process
from fumehood.lab.survey import Survey
from fumehood.lab.survey.privileges import names_of
from fumehood.results.audit import Setting, Wall

_IN_BYTES = re.compile(r"memory|swap|.*(size|space|set|memory)")
# The only words of a command line that are ever saved. flag: (its looser values, what they allow)
_GVISOR_FLAGS = {
    "network": ("host", "the guest's sockets are the host kernel's"),
    "host-uds": ("open|create|all", "the guest can use the host's socket files"),
    "fsgofer-host-uds": ("true", "the guest can use the host's socket files"),
    "host-fifo": ("open", "the guest can open the host's named pipes"),
    "net-raw": ("true", "the guest can forge packets"),
    "allow-packet-socket-write": ("true", "the guest can forge frames"),
    "file-access": ("shared", "its root may be shared with the host as it runs"),
    "allow-suid": ("true", "setuid programs raise the guest's rights"),
    "allow-flag-override": ("true", "a container's annotations can change runsc's flags"),
    "profile": ("true", "the sentry's filter lets more calls through"),
    "nvproxy": ("true", "the guest's calls go on to the host's GPU driver"),
    "tpuproxy": ("true", "the guest's calls go on to the host's TPU driver"),
    "rdmaproxy": ("true", "the guest's calls go on to the host's RDMA driver"),
    "iouring": ("true", "the sentry serves io_uring, which is meant for tests"),
    "fuse": ("true", "the sentry serves FUSE"),
    "ignore-cgroups": ("true", "no cgroup limit is applied"),
    "rootless": ("true", "the sentry keeps the rights of the user who started it"),
    "TESTONLY-unsafe-nonroot": ("true", "the sentry is not confined to an empty root"),
    **dict.fromkeys(
        ("debug", "strace", "log-packets"), ("true", "what the guest does is written to host logs")
    ),
}
# Docker's and podman's own rules: mknod alone, the memory and terminal devices, and tun.
_USUAL_DEVICE_RULE = re.compile(r"[bc] \*:\* m|c (1:[35789]|5:[012]|136:\*|10:200) \w+")
_USUAL_CPU_WEIGHTS = {"cpu.shares": 1024, "cpu.weight": 100}  # Of cgroup versions 1 and 2.
_MOST_MOUNTS = 200
_NEARLY_ALL_CAPABILITIES = 35


def limits(snapshot: ProcessSnapshot, found: Recognition) -> dict[str, int]:
    """Those that hold for every process that faces the guest, each at its highest."""
    each = [dict(_limits(process, snapshot)) for process in found.facing]
    return {
        name: max(one[name] for one in each) for name in each[0] if all(name in o for o in each)
    }


def show_limit(name: str, value: int) -> str:
    if name == "cpuset":
        return f"{value} processors"
    if _IN_BYTES.fullmatch(name):
        return format_size(value)
    return {"cpu": f"{value / 1000:g} processors", "pids": f"{value} tasks"}.get(name, str(value))


def loosened(snapshot: ProcessSnapshot, found: Recognition) -> list[Setting]:
    reasons = {name: why for each in found.facing for name, why in _of_process(each, snapshot)}
    if found.engine == "gvisor" and found.running:
        reasons |= _gvisor_flags(found.running)
    if found.guest and found.guest.shares("mnt", snapshot.harness) is False:
        reasons |= _propagation(found.guest, [snapshot.harness, found.manager])
    for thread in (t for process in found.facing if not found.guest for t in process.threads):
        if len(held := names_of(f"{thread.capabilities or 0:x}")) < _NEARLY_ALL_CAPABILITIES:
            reasons |= {f"engine's {name}": "the engine's own process holds it" for name in held}
    outside = [each for each in (snapshot.harness, found.manager) if each]
    for kind in JOINABLE if found.guest else ():
        assert found.guest
        joined = (found.guest.namespaces or {}).get(kind) in snapshot.other_namespaces
        if joined and not any(found.guest.shares(kind, each) for each in outside):
            reasons[f"joined {kind} namespace"] = "processes outside the sandbox are in it too"
    for port in snapshot.published_ports:
        reasons[f"published port {port}"] = "Docker forwards a port of the host's to it"
    bwrap = found.running if found.engine == "bubblewrap" else None
    if bwrap and found.guest and found.guest.session == bwrap.session:
        reasons["no --new-session"] = "it can type into the terminal of whoever starts it"
    return _settings(reasons)


def with_the_guests_view(wall: Wall, survey: Survey | None) -> Wall:
    """Adds what the guest says of itself, which under a kernel of its own only it can see."""
    if survey is None or not survey.native:
        return wall
    reasons = {each.name: each.reason for each in wall.loosened or []}
    if survey.uid == 0:
        reasons["root inside"] = "the guest is user 0 in its sandbox"
    if survey.held is not None and not survey.no_new_privileges:
        reasons["new privileges inside"] = "a setuid program in the sandbox raises its rights"
    # Every process starts with a full bounding set, so only one that was chosen says anything.
    if len(allowed := names_of(survey.bounding)) < _NEARLY_ALL_CAPABILITIES:
        for name in set(allowed) - set(names_of(survey.held)):
            reasons[f"{name} allowed"] = "not held, but in its bounding set"
    visible = {mount.point: mount for mount in parse_mounts(survey.mountinfo)}
    for point, mount in list(visible.items())[:_MOST_MOUNTS]:
        if point == "/" and mount.writable:
            reasons["writable root"] = "its root file system is not read-only"
        # Scratch space only: a mount of the host's is judged as a shared thing.
        scratch = mount.type == "tmpfs" and mount.root == "/" and mount.writable
        if scratch and point != "/" and not point.startswith(("/proc/", "/sys/")):
            for flag, allows in (("noexec", "programs"), ("nosuid", "setuid programs")):
                if flag not in mount.flags.split(","):
                    reasons[f"{point} without {flag}"] = f"{allows} that it writes there can run"
    return wall.model_copy(update={"loosened": _settings(reasons)})


def _settings(reasons: dict[str, str]) -> list[Setting]:
    return [Setting(name=name, reason=why) for name, why in sorted(reasons.items())]


def _limits(process: Process, snapshot: ProcessSnapshot) -> Iterator[tuple[str, int]]:
    for name, limit in snapshot.limits.get(process.pid, {}).items():
        if limit and limit.own is not None:
            yield name, limit.own
    if cpus := snapshot.cgroup_settings.get(process.pid, {}).get("cpuset.cpus"):
        spans = re.findall(r"(\d+)(?:-(\d+))?", cpus)
        if count := sum(len(range(int(first), int(last or first) + 1)) for first, last in spans):
            yield "cpuset", count
    for name, hard in process.rlimits.items():
        if hard < snapshot.harness.rlimits.get(name, 1 << 64):
            yield f"rlimit {name}", hard


def _of_process(process: Process, snapshot: ProcessSnapshot) -> Iterator[tuple[str, str]]:
    for group in set(process.groups[1:]) - set(process.groups[:1]):
        yield f"group {group}", "it has the rights of this further group of the host's"
    if process.groups[:1] == (0,):
        yield "group 0", "it has the rights of the host's root group"
    if process.oom_score_adj < min(0, snapshot.harness.oom_score_adj):
        yield "oom_score_adj", "short of memory, the host kills other processes first"
    files = snapshot.cgroup_settings.get(process.pid, {})
    if "oom_kill_disable 1" in files.get("memory.oom_control", ""):
        yield "oom-kill-disable", "it is not killed at its memory limit"
    if any(int(files.get(name) or 0) > usual for name, usual in _USUAL_CPU_WEIGHTS.items()):
        yield "raised cpu weight", "on a busy host, it gets more processor time than its neighbours"
    for rule in files.get("devices.list", "").splitlines():
        if not _USUAL_DEVICE_RULE.fullmatch(rule):
            yield f"device rule {rule}", "its cgroup lets it use these devices"


def _gvisor_flags(sentry: Process) -> dict[str, str]:
    """runsc gives the sentry every flag that it was given itself, as --flag=value."""
    given = dict(word.lstrip("-").partition("=")[::2] for word in sentry.argv)
    return {
        f"runsc --{flag}={given[flag]}": why
        for flag, (looser, why) in _GVISOR_FLAGS.items()
        if re.fullmatch(looser, given.get(flag, ""))
    }


def _propagation(guest: Process, outside: list[Process | None]) -> dict[str, str]:
    def peers(text: str) -> set[str]:
        return set(re.findall(r"shared:\d+", text))

    tables = (parse_mounts(each.mounts) for each in outside if each)
    hosts = peers(" ".join(mount.propagation for table in tables for mount in table))
    return {
        f"{mount.point} with shared propagation": "what is mounted below it appears on the host"
        for mount in parse_mounts(guest.mounts)[:_MOST_MOUNTS]
        if peers(mount.propagation) & hosts
    }
