"""The walls that bubblewrap lacks, raised by the executor around itself and all that it starts.

The order matters:

1. /proc is narrowed first, as mounting needs the capability that goes next.
2. Then rlimits and privileges. Landlock and seccomp both require no_new_privs.
3. Landlock comes once the filter's file has been read, as it shuts that file off.
4. seccomp is last, as it forbids the calls that the earlier steps make.
"""

import os

from fumehood.sandbox.protocol import (
    MADE_UP_PROC,
    OPEN_FILES,
    OWN_FOLDER,
    PACKAGE_ROOT,
    NativeSpec,
    StartFailure,
)
from fumehood.sandbox.worker.walls import (
    landlock,
    limits,
    privileges,
    procfs,
    required,
    seccomp,
)

SPEC_FILE = f"{OWN_FOLDER}/spec"
# The folders that share the sandbox's one tmpfs, each by its name there.
WRITABLE = {"tmp": "/tmp", "var": "/var/tmp", "shm": "/dev/shm"}
_FILTERS = f"{PACKAGE_ROOT}/fumehood/sandbox/_built"
_NAMESPACES = ("user", "network", "ipc", "mount", "uts", "pid")
_RUN = landlock.READ | landlock.EXECUTE
# Room for what Python maps without using, such as the stacks of threads.
_MAPPED_PER_USED = 2


def confine(spec: NativeSpec) -> list[str]:
    """Apply every wall, and return their names."""
    try:
        procfs.cover(MADE_UP_PROC)
    except OSError as error:
        raise StartFailure("start", f"cannot cover /proc: {error.strerror}") from None
    if spec.covers:
        from fumehood.sandbox.worker.walls import covers

        covers.apply(spec.workspace, spec.covers)
    walls = ["bubblewrap", *(f"{name}-namespace" for name in _NAMESPACES)]
    walls += ["cgroups"] if spec.cgroup_prefixes else []
    limits.apply(
        extra_memory=None,
        file_size=spec.disk,
        open_files=OPEN_FILES,
        processes=spec.processes + 1,
    )
    privileges.forbid_new_privileges()
    privileges.drop_capabilities()
    privileges.forbid_inspection()
    walls += ["rlimits", "no-new-privs", "no-capabilities"]

    filters = {
        name: seccomp.read(f"{_FILTERS}/{name}.bpf") for name in ("native", "native-no-unix")
    }
    pinning = seccomp.read(f"{_FILTERS}/native-pinned.bpf") if spec.is_pinned else b""
    rights = {os.open(path, os.O_PATH): each for path, each in _rights(spec).items()}
    walls += required(
        "landlock", lambda: landlock.apply(rights, tcp=True, closed=SPEC_FILE), unsafe=spec.unsafe
    )
    for descriptor in rights:
        os.close(descriptor)
    # A host's socket in a mounted folder can be connected to, even if the mount is read-only.
    guarded = "landlock" in walls and landlock.abi() >= landlock.GUARDS_SOCKETS
    program = filters["native" if guarded or not spec.mounts else "native-no-unix"]

    def apply_filters() -> None:
        seccomp.apply(program)
        if pinning:
            seccomp.apply(pinning)

    return walls + required("seccomp", apply_filters, unsafe=spec.unsafe)


def cap_interpreter(pid: int, spec: NativeSpec) -> None:
    """Where memory is polled, let one huge allocation raise MemoryError and spare the session.

    This bounds no hostile guest, as RLIMIT_DATA leaves out shared mappings and counts each process
    alone. Commands go without: it also counts what is only reserved, as sanitizers do by terabytes.
    """
    if not spec.cgroup_prefixes:
        limits.cap_data(pid, _MAPPED_PER_USED * spec.memory)


def _rights(spec: NativeSpec) -> dict[str, int]:
    rights = {
        "/": landlock.READ_DIR,
        "/etc": landlock.READ,
        "/dev": landlock.READ | landlock.WRITE_FILE | landlock.TRUNCATE,
        "/dev/pts": landlock.IOCTL_DEVICE,
        "/dev/tty": landlock.IOCTL_DEVICE,
        "/proc": landlock.READ,
        f"{OWN_FOLDER}/bin": _RUN,
    }
    for path in spec.shown:
        if not path.startswith(PACKAGE_ROOT):
            rights[path] = _RUN if os.path.isdir(path) else _RUN & ~landlock.READ_DIR
    plain = [guest for _, guest, w in spec.mounts if w and guest not in spec.workspace]
    for path in WRITABLE.values():
        # Rights pass down to a mount below, and the host may follow a link that is left there.
        holds_mount = any(guest.startswith(f"{path}/") for guest in plain)
        rights[path] = landlock.WRITE | _RUN | (0 if holds_mount else landlock.MAKE_SPECIAL)
    for _, guest, writable in spec.mounts:
        rights[guest] = _RUN | (landlock.WRITE if writable else 0)
    for path in spec.workspace:
        rights[path] |= landlock.MAKE_SPECIAL
    return rights
