"""Tries the kernel's features that sandboxes are built from. For `fumehood doctor`."""

import os
import struct
from collections.abc import Callable

from fumehood.bench.checkup import Checkup

_ALLOW_EVERY_CALL = struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)
_NEW_PID_NAMESPACE = 0x20000000


def examine() -> list[Checkup]:
    return [_in_a_child(name, *rest) for name, rest in _FEATURES.items()]


def _namespaces_remedy() -> str:
    from fumehood.sandbox.tiers.native.forbidden import advice

    loss = "`fumehood run` works without them; `fumehood exec`, bubblewrap and srt do not."
    return f"{loss}\n{advice()}"


def _seccomp() -> str:
    from fumehood.sandbox.worker.walls import privileges, seccomp

    privileges.forbid_new_privileges()
    try:
        seccomp.apply(_ALLOW_EVERY_CALL)
    except OSError as error:
        # Once a filter is loaded the wall checks that it bites, which this one is not meant to.
        if error.filename != "seccomp":
            raise
    return "filters system calls"


def _landlock() -> str:
    from fumehood.sandbox.worker.walls import landlock

    return f"confines file access (ABI {landlock.abi()})"


def _user_namespaces() -> str:
    from fumehood.sandbox.worker.walls import namespaces
    from fumehood.sandbox.worker.walls.libc import call

    namespaces.enter()
    namespaces.new_tmpfs(size=4096, files=1)  # Ubuntu allows the namespace, and then no mount.
    call("unshare", _NEW_PID_NAMESPACE)
    if (child := os.fork()) == 0:
        status = 1
        try:
            namespaces.new_bare_proc()  # Refused where a container hides parts of its own.
            status = 0
        finally:
            os._exit(status)
    if os.waitpid(child, 0)[1]:
        raise OSError(0, "they can be made, but /proc cannot be mounted in them")
    return "give a sandbox its own network and an exact disk quota"


def _cgroups() -> str:
    """Only looks, and by the native tier's own rule."""
    from fumehood.sandbox.tiers.native.processes import usable_cgroup

    if not usable_cgroup():
        raise OSError(0, "we may not make a cgroup with the memory and pids controllers")
    return "give `fumehood exec` exact limits on memory and processes"


def _kvm() -> str:
    os.close(os.open("/dev/kvm", os.O_RDWR))
    return "/dev/kvm opens, yet may run no guest. To try it: fumehood doctor qemu"


# name: (the trial, what to do if it fails)
_FEATURES: dict[str, tuple[Callable[[], str], str | Callable[[], str]]] = {
    "seccomp": (_seccomp, "fumehood's sandbox needs a kernel with CONFIG_SECCOMP_FILTER."),
    "landlock": (
        _landlock,
        "fumehood's sandbox needs Linux 5.13 or later, with landlock in its lsm= list.",
    ),
    "user-namespaces": (_user_namespaces, _namespaces_remedy),
    "cgroups": (
        _cgroups,
        "Without them the limits of `fumehood exec` are approximate. "
        "Set FUMEHOOD_CGROUP to an empty, delegated group that hands both controllers down.",
    ),
    "kvm": (
        _kvm,
        "Without it qemu is emulated and microsandbox cannot run. "
        "Turn on virtualization, and join the group kvm.",
    ),
}


def _in_a_child(name: str, trial: Callable[[], str], remedy: str | Callable[[], str]) -> Checkup:
    """A wall cannot be taken down again, so each trial gets a process of its own."""
    hear, tell = os.pipe()
    child = os.fork()
    if child == 0:
        status = 1
        try:
            os.write(tell, trial().encode())
            status = 0
        except OSError as error:
            os.write(tell, str(error.strerror).encode())
        finally:
            os._exit(status)
    os.close(tell)
    with open(hear) as pipe:
        said = pipe.read()
    if os.waitpid(child, 0)[1] == 0:
        return Checkup(name, "untried" if trial is _kvm else "works", detail=said)
    remedy = remedy if isinstance(remedy, str) else remedy()
    return Checkup(name, "missing", detail=f"Unavailable ({said or 'the trial died'}). {remedy}")
