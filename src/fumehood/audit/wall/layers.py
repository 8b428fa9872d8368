"""Reads each layer of the second wall from the processes that face the guest."""

from collections.abc import Callable, Iterable
from functools import partial

from fumehood.audit.runtime.recognition import Recognition
from fumehood.audit.runtime.snapshot import ProcessSnapshot
from fumehood.audit.wall import settings
from fumehood.host.procfs import CAP_SYS_ADMIN, Process, Thread
from fumehood.results.audit import Availability, Layer, LayerState, Wall

Reading = tuple[LayerState, str]

NAMESPACE_LAYERS = {
    "user": "user-namespace",
    "mnt": "mount-namespace",
    "pid": "pid-namespace",
    "net": "network-namespace",
    "ipc": "ipc-namespace",
    "uts": "uts-namespace",
    "cgroup": "cgroup-namespace",
}
_HIDDEN: Reading = ("unknown", "This user may not read it: the process is another user's.")
_MOST_LISTED = 8
# A process that is on in one place and off in another is as weak as its weakest part.
_WEAKEST_FIRST: tuple[LayerState, ...] = ("off", "inherited", "partial", "unknown", "on")
_RLIMITS = ("cpu time", "file size", "data size", "address space", "processes")


def read_wall(snapshot: ProcessSnapshot, found: Recognition) -> Wall:
    """The wall under one profile. `compare_profiles` refines each layer's availability."""
    seccomp = [
        (process, thread, filter_state(thread, snapshot))
        for process in found.facing
        for thread in process.threads
    ]
    states = [state for _, _, state in seccomp]
    lacking = sorted(
        (thread.tid != process.pid, thread.tid, thread.name)
        for process, thread, state in seccomp
        if state != "on"
    )
    readings = {"seccomp": _seccomp(states, leader_lacks=bool(lacking) and not lacking[0][0])}
    for name, check in _CHECKS.items():
        readings[name] = _weakest(check(each, snapshot, found) for each in found.facing)
    no_new_privs = readings["no-new-privs"][0]
    return Wall(
        threads=len(states),
        filtered_threads=None if "unknown" in states else states.count("on"),
        no_new_privs=None if no_new_privs == "unknown" else no_new_privs == "on",
        unfiltered=[
            f"{name} ({tid}{'' if follower else ', a leader'})"
            for follower, tid, name in lacking[:_MOST_LISTED]
        ],
        layers=as_layers(readings),
        limits=settings.limits(snapshot, found),
        loosened=settings.loosened(snapshot, found),
    )


def as_layers(readings: dict[str, Reading]) -> list[Layer]:
    return [
        Layer(id=name, state=state, availability=availability(state, state), reason=reason)
        for name, (state, reason) in readings.items()
    ]


def opaque_wall(reason: str) -> Wall:
    layers = [
        Layer(id=name, state="opaque", availability="opaque", reason=reason)
        for name in ("seccomp", *_CHECKS)
    ]
    return Wall(threads=None, filtered_threads=None, no_new_privs=None, layers=layers)


def compare_profiles(shown: Wall, *, default: Wall, hardened: Wall) -> Wall:
    layers = [
        layer.model_copy(update={"availability": availability(plain.state, best.state)})
        for layer, plain, best in zip(shown.layers, default.layers, hardened.layers, strict=True)
    ]
    return shown.model_copy(update={"layers": layers}) if shown.threads else shown


def filter_state(thread: Thread, snapshot: ProcessSnapshot) -> LayerState:
    if not thread.seccomp:
        return "unknown" if thread.seccomp is None else "off"
    ours = snapshot.harness.threads[0]
    everyone = [each for process in snapshot.processes for each in process.threads]
    # Filters pass to every descendant. If any thread has none, the sandbox does not stem from us.
    if ours.seccomp == 0 or any(each.seccomp == 0 for each in everyone):
        return "on"
    if thread.filters is None or ours.filters is None:
        return "unknown"
    return "on" if thread.filters > ours.filters else "inherited"


def availability(default: LayerState, hardened: LayerState) -> Availability:
    if default == "on":
        return "default"
    if {default, hardened} & {"unknown", "opaque"}:
        return "unknown"
    if hardened == "on" or (hardened == "partial" and default != "partial"):
        return "opt-in"
    if default == "partial":
        return "default"
    return "inherited" if default == "inherited" else "absent"


def _weakest(readings: Iterable[Reading]) -> Reading:
    return min(readings, key=lambda reading: _WEAKEST_FIRST.index(reading[0]))


def _seccomp(states: list[LayerState], *, leader_lacks: bool) -> Reading:
    count = f"{states.count('on')} of {len(states)} threads are filtered"
    if set(states) == {"on"}:
        return "on", f"{count}."
    if "unknown" in states and "off" not in states:
        return "unknown", "This kernel does not count filters, and the audit runs under one."
    if "on" in states:
        which = "A process's leader is not" if leader_lacks else "The others are not"
        return "partial", f"{count}. {which}, and threads share their memory."
    if "inherited" in states:
        return "inherited", "The only filter is one that the audit itself runs under."
    return "off", f"{count}."


def _no_new_privs(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    flags = {thread.no_new_privs for thread in process.threads}
    if False in flags:
        return "off", "Not set on every thread." if True in flags else "Not set."
    if None in flags:
        return "unknown", "This kernel does not show it."
    everyone = (each for other in snapshot.processes for each in other.threads)
    if snapshot.harness.threads[0].no_new_privs and all(each.no_new_privs for each in everyone):
        return "inherited", "The audit itself runs with it."
    return "on", "Set on every thread."


def _capabilities(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    held = bounding = 0
    for thread in process.threads:
        if thread.capabilities is None or thread.bounding is None:
            return _HIDDEN
        held, bounding = held | thread.capabilities, bounding | thread.bounding
    ours = snapshot.harness.threads[0]
    if not held:
        same_user = process.threads[0].uids == ours.uids
        as_we_are = process.in_host_user_namespace(snapshot.harness) and bounding == ours.bounding
        if same_user and as_we_are and not ours.capabilities:
            return "inherited", "It holds none, only because the audit holds none."
        return "on", "It holds none."
    holds = f"It holds {held.bit_count()}"
    holds += ", with CAP_SYS_ADMIN" if held & CAP_SYS_ADMIN else ""
    if process.in_host_user_namespace(snapshot.harness) is False:
        holds += ", within its user namespace"
    if held & CAP_SYS_ADMIN:
        return "off", f"{holds}."
    return ("inherited" if held == ours.capabilities else "partial"), f"{holds}."


def _user(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    uids = {uid for thread in process.threads for uid in thread.uids}
    if not uids:
        return _HIDDEN
    if 0 in uids:
        return "off", "It is the host's root."
    if uids & set(snapshot.harness.threads[0].uids):
        return "inherited", "It is the user who runs the audit."
    return "on", f"It is user {min(uids)} on the host."


def _user_namespace(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    shared = process.in_host_user_namespace(snapshot.harness)
    if shared is None:
        return _HIDDEN
    return ("off", "The host's.") if shared else ("on", "Its own.")


def _namespace(
    kind: str, process: Process, snapshot: ProcessSnapshot, found: Recognition
) -> Reading:
    # The audit may be in namespaces of its own, and a daemon's are then the host's.
    outside = [snapshot.harness, *([found.manager] if found.manager else [])]
    shared = [process.shares(kind, other) for other in outside]
    if any(shared):
        return "off", "The host's."
    return _HIDDEN if shared[0] is None else ("on", "Its own.")


def _apparmor(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    label, ours = process.label or "", snapshot.harness.label or ""
    if not any(each == "unconfined" or each.endswith(")") for each in (label, ours)):
        return "off", "AppArmor is not active on this host."
    if not label:
        return _HIDDEN
    if not label.endswith(("(enforce)", "(kill)")):
        return "off", f"Its profile is {label}."
    return ("inherited" if label == ours else "on"), f"Its profile is {label}."


def _selinux(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    theirs, ours = ((label or "").split(":") for label in (process.label, snapshot.harness.label))
    if len(ours) < 3 or ours[-1].endswith(")"):
        return "off", "SELinux is not active on this host."
    if len(theirs) < 3 or snapshot.selinux_enforcing is None:
        return "unknown", "Its context, or whether SELinux enforces, cannot be read."
    if not snapshot.selinux_enforcing:
        return "off", "SELinux is permissive on this host."
    if "unconfined" in theirs[2] or theirs[2] in ("spc_t", "container_runtime_t"):
        return "off", f"Its type, {theirs[2]}, is unconfined."
    return ("inherited" if theirs == ours else "on"), f"Its type is {theirs[2]}."


def _landlock(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    return "unknown", "Linux does not show Landlock to another process."


def _cgroup(
    controller: str, process: Process, snapshot: ProcessSnapshot, _: Recognition
) -> Reading:
    limit = snapshot.limits.get(process.pid, {}).get(controller)
    if limit is None:
        return "unknown", "Its cgroup cannot be seen from here."
    value = limit.inherited if limit.own is None else limit.own
    if value is None:
        return "off", "No cgroup limit."
    shown = settings.show_limit(controller, value)
    if limit.own is None:
        return "inherited", f"A limit of {shown}, on a cgroup that holds the audit too."
    return "on", f"A cgroup limit of {shown}."


def _rlimits(process: Process, snapshot: ProcessSnapshot, _: Recognition) -> Reading:
    if not process.rlimits:
        return _HIDDEN
    ours = snapshot.harness.rlimits
    finite = [name for name in _RLIMITS if name in process.rlimits]
    lowered = [name for name in finite if process.rlimits[name] < ours.get(name, 1 << 64)]
    # The kernel gives everyone a finite number of processes, and lets root ignore it.
    if 0 in process.threads[0].uids:
        lowered = [name for name in lowered if name != "processes"]
    if lowered:
        return "on", f"Hard limits on {', '.join(lowered)}."
    if set(finite) - {"processes"}:
        return "inherited", "Its hard limits are those that the audit runs under."
    return "off", "No hard limit on time, memory, file size or processes."


_CHECKS: dict[str, Callable[[Process, ProcessSnapshot, Recognition], Reading]] = {
    "no-new-privs": _no_new_privs,
    "capabilities": _capabilities,
    "user": _user,
    "user-namespace": _user_namespace,
    **{
        name: partial(_namespace, kind) for kind, name in NAMESPACE_LAYERS.items() if kind != "user"
    },
    "apparmor": _apparmor,
    "selinux": _selinux,
    "landlock": _landlock,
    "memory-limit": partial(_cgroup, "memory"),
    "pids-limit": partial(_cgroup, "pids"),
    "cpu-limit": partial(_cgroup, "cpu"),
    "rlimits": _rlimits,
}
