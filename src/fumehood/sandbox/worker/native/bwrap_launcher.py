"""What a native worker does first: make the sandbox's own mounts, then become bubblewrap.

It enters its cgroup first, since it may no longer write there from a user namespace. Then it makes
the network namespace that bubblewrap shares, over which nothing in the sandbox has a capability.
The mounts are staged in a mount namespace of its own, from where bubblewrap binds them in.
bubblewrap then starts the executor as process 1, and stays as its parent.
"""

from __future__ import annotations

import os

from fumehood._base import tree
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox import protocol
from fumehood.sandbox.protocol import (
    MADE_UP_PROC,
    OWN_FOLDER,
    PACKAGE_ROOT,
    NativeSpec,
    StartFailure,
)
from fumehood.sandbox.worker import channel
from fumehood.sandbox.worker.native.confine import SPEC_FILE, WRITABLE
from fumehood.sandbox.worker.walls import limits, namespaces, privileges, procfs

if TYPE_CHECKING:
    from collections.abc import Callable

# Covered only in the worker's own mount namespace. No policy may mount anything from below it.
_STAGE = "/sys"
# `tty` is the opener's controlling terminal. The sandbox is a new session, so never the caller's.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_MOST_TERMINALS = 32  # They come from one pool for the whole machine.
_DEVICE_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
# The folders of made-up files. They are writable until bubblewrap has made its mount points there.
_MADE_UP = ("/etc", OWN_FOLDER)
# bubblewrap and the executor are in the group too.
_OUR_PROCESSES = 2

_next_processor = 0


def prepare(spec: NativeSpec) -> Callable[[int], None]:
    processors = _choose_processors(spec.cpus) if spec.cpus and spec.is_pinned else []
    return lambda parent: _become_bubblewrap(spec, parent, processors)


def _choose_processors(cpus: float) -> list[int]:
    """In the fork parent, so that sandboxes get the machine's processors in turn."""
    global _next_processor
    ours = sorted(os.sched_getaffinity(0))
    first, count = _next_processor % len(ours), min(-int(-cpus // 1), len(ours))
    _next_processor = first + count
    return (ours + ours)[first : first + count]


def _become_bubblewrap(spec: NativeSpec, parent: int, processors: list[int]) -> None:
    if processors:
        os.sched_setaffinity(0, processors)
    if group := spec.cgroup(os.getpid()):
        try:
            limits.enter_cgroup(
                group, memory=spec.memory, processes=spec.processes + _OUR_PROCESSES
            )
        except OSError as error:
            raise StartFailure("cgroups", str(error.strerror)) from None
    try:
        # The network comes first, and from us: only as its root can we close its files in /proc.
        namespaces.enter(("user",), inner_id=0)
        namespaces.enter_network()
        procfs.close_network_counters()
        namespaces.enter(("user", "mount"))
        _stage(spec)
    except OSError as error:
        raise namespaces.failure(error) from None
    channel.announce(os.open(f"{_STAGE}/workspace/tmp", tree.OPEN_FOLDER))
    privileges.die_with_parent(parent)
    os.execve(spec.bubblewrap, _command(spec), spec.loader)


def _stage(spec: NativeSpec) -> None:
    """bubblewrap's own tmpfs caps bytes but not files, and its /dev has no cap at all."""
    namespaces.attach(namespaces.new_tmpfs(size=1 << 20, files=256), _STAGE)
    os.chdir(_STAGE)
    os.makedirs("dev/shm")
    os.mkdir("workspace")
    workspace = namespaces.new_tmpfs(
        size=spec.disk, files=spec.files + len(WRITABLE), executable=True
    )
    namespaces.attach(workspace, "workspace")
    for name in WRITABLE:
        os.mkdir(f"workspace/{name}")
    for name in _DEVICES:
        # Read-only, or a guest that root started could change the mode of the host's /dev/null.
        _create(f"dev/{name}", b"")
        namespaces.attach(namespaces.bind_device(f"/dev/{name}"), f"dev/{name}")
    os.mkdir("dev/pts")
    namespaces.attach(namespaces.new_devpts(most=_MOST_TERMINALS), "dev/pts")
    os.symlink("pts/ptmx", "dev/ptmx")
    for name, number in _DEVICE_LINKS.items():
        os.symlink(f"/proc/self/fd{number}", f"dev/{name}")
    _stage_made_up(spec)
    _create("spec", protocol.encode(_without_host_paths(spec)))
    for index, (host, _, writable) in enumerate(spec.mounts):
        os.mkdir(f"mount-{index}")
        namespaces.attach(
            namespaces.bind(host, writable=writable, executable=True), f"mount-{index}"
        )
    namespaces.seal(_STAGE)


def _stage_made_up(spec: NativeSpec) -> None:
    """On a mount of its own, which stays writable here: the supervisor keeps some files current."""
    os.mkdir("made-up")
    namespaces.attach(namespaces.new_tmpfs(size=1 << 26, files=4096, executable=True), "made-up")
    files = {path: os.fsencode(text) for path, text in spec.made_up.items()}
    files[f"{MADE_UP_PROC}/{procfs.EMPTY_FILE}"] = b""
    for path in spec.copied:
        try:
            with open(path, "rb", buffering=0) as file:
                files[path] = file.read()
        except (FileNotFoundError, PermissionError):  # The host has changed since it was listed.
            continue
    for folder in {f"{MADE_UP_PROC}/{procfs.EMPTY_FOLDER}", *map(os.path.dirname, files)}:
        os.makedirs(f"made-up{folder}", exist_ok=True)
    for path, data in files.items():
        _create(f"made-up{path}", data, 0o755 if data.startswith(b"#!") else 0o644)


def _create(name: str, data: bytes, mode: int = 0o644) -> None:
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def _without_host_paths(spec: NativeSpec) -> NativeSpec:
    """The executor's copy, which a guest could read on a kernel without Landlock."""
    mounts = [("", guest, writable) for _, guest, writable in spec.mounts]
    shown, prefixes = dict.fromkeys(spec.shown, ""), dict.fromkeys(spec.cgroup_prefixes, "")
    spec = spec._with(made_up={}, copied=[])
    return spec._with(mounts=mounts, shown=shown, cgroup_prefixes=prefixes, bubblewrap="")


def _command(spec: NativeSpec) -> list[str]:
    command = [
        *("bwrap", "--unshare-all", "--unshare-user", "--share-net", "--hostname", "sandbox"),
        # As process 1 the executor cannot be signalled from inside, and all end when it does.
        *("--as-pid-1", "--die-with-parent", "--new-session"),
        # The executor covers /proc with these, and drops them before any guest code runs.
        *("--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP", "--proc", "/proc"),
        *("--dev-bind", f"{_STAGE}/dev", "/dev"),
    ]
    for path in _MADE_UP:
        command += ["--bind", f"{_STAGE}/made-up{path}", path]
    command += ["--ro-bind", f"{_STAGE}/spec", SPEC_FILE]
    for name, path in WRITABLE.items():
        command += ["--bind", f"{_STAGE}/workspace/{name}", path]
    for path, host in sorted(spec.shown.items()):
        command += ["--ro-bind", host, path]
    for path, target in spec.links.items():
        command += ["--symlink", target, path]
    # An outer mount goes before those inside it. Each is read-only already, if it should be.
    for guest, index in sorted((mount[1], index) for index, mount in enumerate(spec.mounts)):
        command += ["--bind", f"{_STAGE}/mount-{index}", guest]
    for path in _MADE_UP:
        command += ["--remount-ro", path]
    start = (
        f"import sys; sys.path.append({PACKAGE_ROOT!r}); "
        "from fumehood.sandbox.worker.native.executor import main; main()"
    )
    return [
        *(*command, "--remount-ro", "/", "--chdir", "/tmp", "--"),
        *(spec.executor, "-I", "-S", "-B", "-X", "utf8", "-c", start),
    ]
