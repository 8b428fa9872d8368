"""Raises the second wall around a new WebAssembly worker.

Each step takes away something that the one before it needs, so no other order works:

1. Namespaces and mounts. `unshare` refuses a process that has a second thread.
2. The guest's folders are handed over. A worker for `reuse` also opens its own memory map.
3. rlimits, which read /proc as well, and no_new_privs, which Landlock and seccomp require.
4. Landlock. It is then tried on `/`, which must still be the host's.
5. An empty root, which needs a capability that the new user namespace gave us.
6. No capabilities. That clears the request to die with the parent, so it is made again.
7. seccomp, which forbids the calls of all the earlier steps.
"""

from __future__ import annotations

import os

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.protocol import StartFailure, WasmSpec
from fumehood.sandbox.worker import channel
from fumehood.sandbox.worker.walls import (
    landlock,
    limits,
    namespaces,
    privileges,
    required,
    seccomp,
)
from fumehood.sandbox.worker.wasm.binding import WASM_STACK

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.worker.wasm.binding import Folder

_OPEN_FILES = 256
# Before Linux 5.14, RLIMIT_NPROC counted all of a user's threads, and not one namespace's.
_COUNTS_THREADS_APART = not os.uname().release.startswith(("4.", "5.13."))


def confine(
    spec: WasmSpec, parent: int, bpf: bytes, grant: Callable[[list[Folder]], None]
) -> list[str]:
    """Apply every wall, and return their names. `grant` gets the guest's folders on the way."""
    # Landlock and seccomp bind only the calling thread and its later offspring.
    if len(os.listdir("/proc/self/task")) != 1:
        raise StartFailure("start", "a thread was started before the walls")
    isolated = spec.scratch is None
    walls = [f"{name}-namespace" for name in namespaces.FLAGS] if isolated else []
    folders = _host_folders(spec, spec.scratch) if spec.scratch else _isolated_folders(spec)
    tmp = folders[0][0]
    channel.announce(tmp)
    grant(folders)

    limits.apply(
        extra_memory=spec.memory + spec.allowance,
        file_size=spec.disk,
        open_files=_OPEN_FILES + 2 * len(folders),
        stack=2 * WASM_STACK,
        processes=spec.threads if isolated and _COUNTS_THREADS_APART else None,
    )
    privileges.forbid_new_privileges()
    walls += ["rlimits", "no-new-privs"]
    rights = {each: landlock.WRITE if writable else landlock.READ for each, _, writable in folders}
    walls += required("landlock", lambda: landlock.apply(rights), unsafe=spec.unsafe)
    if isolated:
        namespaces.change_root(tmp)
    privileges.drop_capabilities()
    walls.append("no-capabilities")
    privileges.die_with_parent(parent)
    return walls + required("seccomp", lambda: seccomp.apply(bpf), unsafe=spec.unsafe)


def _isolated_folders(spec: WasmSpec) -> list[Folder]:
    try:
        namespaces.enter()
        if spec.covers:  # At the host's own paths, from where they are bound with the workspace.
            from fumehood.sandbox.worker.walls import covers

            covers.apply(spec.workspace, spec.covers, copying=True)
        folders = [(namespaces.new_tmpfs(size=spec.disk, files=spec.files), "/tmp", True)]
        for host, guest, writable in spec.mounts:
            folders.append((namespaces.bind(host, writable=writable), guest, writable))
    except OSError as error:
        raise namespaces.failure(error) from None
    return folders


def _host_folders(spec: WasmSpec, scratch: str) -> list[Folder]:
    mounts = [(scratch, "/tmp", True), *spec.mounts]
    return [(namespaces.open_host_folder(host), guest, w) for host, guest, w in mounts]
