"""What forbids the native tier's namespaces on this machine, and the command that lifts it."""

import os
import shlex
import sys
from collections.abc import Callable

from fumehood._base import proc
from fumehood.sandbox.errors import SandboxError

_DOCKER = (
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined"
)
_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
_KEEP = "/etc/sysctl.d/60-fumehood.conf"
_PROFILE = "/etc/apparmor.d/fumehood"


def error(cause: str) -> SandboxError:
    return SandboxError(
        f"the native tier needs user namespaces, which are forbidden here ({cause}). "
        f"The WebAssembly tier, `fumehood run`, works without them.\n{advice()}"
    )


def advice(read: Callable[[str], str] = proc.read) -> str:
    """A paragraph for each obstacle that shows in /proc, with its commands indented."""

    def setting(name: str) -> str:
        return read(f"/proc/sys/{name.replace('.', '/')}").strip()

    # A container engine hides parts of /proc, and the kernel then refuses to mount a new one.
    points = [line.split(" ")[4] for line in proc.lines(read("/proc/self/mountinfo"))]
    contained = any(each in points for each in ("/proc/sys", "/proc/kcore", "/proc/keys"))
    where = " on the container's host" if contained else ""
    found = []
    if contained:
        found.append(
            "This looks like a container. Start it with these options, which loosen its own "
            f"walls; it needs no capability:\n  docker run {_DOCKER} ..."
        )
    for name, value in (
        ("user.max_user_namespaces", 16384),
        ("kernel.unprivileged_userns_clone", 1),
    ):
        if setting(name) == "0":
            found.append(f"{name} is 0. Raise it{where}:\n{_set(name, value)}")
    if setting(_APPARMOR) == "1":
        found.append(f"AppArmor restricts them. Lift that{where}:\n{_set(_APPARMOR, 0)}")
        if not contained:
            found.append(_profile())
    if not found and "Seccomp:\t2" in read("/proc/self/status"):
        found.append(
            "A seccomp filter is on this process. In a systemd unit, set RestrictNamespaces=no and "
            f"remove SystemCallFilter=. For a container:\n  docker run {_DOCKER} ..."
        )
    return "\n".join(found) or (
        "No setting shows why. Look for a chroot, a denial in the kernel's log (`sudo dmesg`), "
        "or a user who has used up user.max_user_namespaces."
    )


def _set(name: str, value: int) -> str:
    return f"  echo {name}={value} | sudo tee -a {_KEEP}\n  sudo sysctl -p {_KEEP}"


def _profile() -> str:
    """A profile for bwrap, the usual advice, would not do: Python makes the first namespace."""
    python = os.path.realpath(sys.executable)
    text = f'abi <abi/4.0>, profile fumehood "{python}" flags=(unconfined) {{ userns, }}'
    return (
        "Or lift it only for this Python, and whatever that runs:\n"
        f"  echo {shlex.quote(text)} | sudo tee {_PROFILE}\n  sudo apparmor_parser -r {_PROFILE}"
    )
