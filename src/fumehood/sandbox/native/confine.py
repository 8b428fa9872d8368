"""The walls that bubblewrap lacks, raised by the executor around itself and all that it starts."""

from __future__ import annotations

import os

from fumehood.sandbox import built
from fumehood.sandbox.native import places
from fumehood.sandbox.process.frames import StartFailure
from fumehood.sandbox.walls import landlock, limits, namespaces, privileges, seccomp
from fumehood.sandbox.walls.required import required

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Spec = dict[str, Any]

_NAMESPACES = ("user", "network", "ipc", "mount", "uts", "pid")
_RUN = landlock.READ | landlock.EXECUTE
_OPEN_FILES = 1024
# Without a cgroup, the supervisor polls the tree's memory. This stops one process between looks,
# and leaves room for what programs map without using, such as the stacks of threads.
_MAPPED_PER_USED = 2


def confine(spec: Spec) -> list[str]:
    """Apply every wall, and return their names."""
    try:
        namespaces.mount_bare_proc()
    except OSError as error:
        raise StartFailure("start", f"cannot mount /proc: {error.strerror}") from None
    walls = ["bubblewrap", *(f"{name}-namespace" for name in _NAMESPACES)]
    walls += ["cgroups"] if spec["cgroups"] else []
    limits.apply(
        extra_memory=None if spec["cgroups"] else _MAPPED_PER_USED * spec["memory"],
        file_size=spec["disk"],
        open_files=_OPEN_FILES,
        processes=spec["processes"] + 1,
    )
    privileges.forbid_new_privileges()
    privileges.drop_capabilities()
    privileges.forbid_inspection()
    walls += ["rlimits", "no-new-privs", "no-capabilities"]

    with open(built.path(_filter_name(spec)), "rb") as file:
        bpf = file.read()
    rights = {os.open(path, os.O_PATH): each for path, each in _rights(spec).items()}
    closed = f"{places.OWN}/spec"
    walls += required("landlock", lambda: landlock.apply(rights, tcp=True, closed=closed), spec)
    for descriptor in rights:
        os.close(descriptor)
    return walls + required("seccomp", lambda: seccomp.apply(bpf), spec)


def _filter_name(spec: Spec) -> str:
    """A host's socket in a mounted folder can be connected to, even if the mount is read-only."""
    try:
        guarded = landlock.abi() >= landlock.GUARDS_SOCKETS and "landlock" not in spec["without"]
    except OSError:
        guarded = False
    return "native.bpf" if guarded or not spec["mounts"] else "native-no-unix.bpf"


def _rights(spec: Spec) -> dict[str, int]:
    rights = {
        "/": landlock.READ_DIR,
        "/etc": landlock.READ,
        "/dev": landlock.READ | landlock.WRITE_FILE | landlock.TRUNCATE,
        "/proc": landlock.READ | landlock.WRITE_FILE,
    }
    rights |= {p: _RUN if os.path.isdir(p) else _RUN & ~landlock.READ_DIR for p in spec["readable"]}
    for path in spec["writable"]:
        # Rights pass down to a mount below, and the host may follow a link that is left there.
        holds_mount = any(w and guest.startswith(f"{path}/") for guest, w in spec["mounts"])
        rights[path] = landlock.WRITE | _RUN | (0 if holds_mount else landlock.MAKE_SPECIAL)
    for guest, writable in spec["mounts"]:
        rights[guest] = _RUN | (landlock.WRITE if writable else 0)
    return rights
