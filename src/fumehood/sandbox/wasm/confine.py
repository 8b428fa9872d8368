"""Raises the second wall around a new worker, in the one order that works."""

from __future__ import annotations

import os

from fumehood.sandbox import tree
from fumehood.sandbox.process import frames
from fumehood.sandbox.process.frames import StartFailure
from fumehood.sandbox.walls import landlock, limits, namespaces, privileges, seccomp
from fumehood.sandbox.walls.required import required
from fumehood.sandbox.wasm.binding import WASM_STACK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OPEN_FILES = 256


class Folder:
    def __init__(self, descriptor: int, guest: str, writable: bool) -> None:
        self.descriptor, self.guest, self.writable = descriptor, guest, writable


def confine(
    spec: dict[str, Any], parent: int, bpf: bytes, grant: Callable[[list[Folder]], None]
) -> list[str]:
    """Apply every wall, and return their names. `grant` gets the guest's folders on the way."""
    # Landlock and seccomp bind only the calling thread and its later offspring.
    if len(os.listdir("/proc/self/task")) != 1:
        raise StartFailure("start", "a thread was started before the walls")
    # A folder on the host stands in for /tmp only where namespaces are forbidden.
    isolated = spec["scratch"] is None
    walls = [f"{name}-namespace" for name in namespaces.FLAGS] if isolated else []
    folders = _isolated_folders(spec) if isolated else _host_folders(spec)
    frames.announce(folders[0].descriptor)
    grant(folders)

    limits.apply(
        extra_memory=spec["memory"] + spec["allowance"],
        file_size=spec["disk"],
        open_files=_OPEN_FILES + 2 * len(folders),
        stack=2 * WASM_STACK,
    )
    privileges.forbid_new_privileges()
    walls += ["rlimits", "no-new-privs"]
    rights = {
        each.descriptor: landlock.WRITE if each.writable else landlock.READ for each in folders
    }
    walls += required("landlock", lambda: landlock.apply(rights), spec)
    if isolated:
        namespaces.change_root(folders[0].descriptor)
    privileges.drop_capabilities()
    walls.append("no-capabilities")
    privileges.die_with_parent(parent)
    return walls + required("seccomp", lambda: seccomp.apply(bpf), spec)


def _isolated_folders(spec: dict[str, Any]) -> list[Folder]:
    try:
        namespaces.enter()
        folders = [
            Folder(namespaces.new_tmpfs(size=spec["disk"], files=spec["files"]), "/tmp", True)
        ]
        for host, guest, writable in spec["mounts"]:
            source = _open_folder(host)
            folders.append(Folder(namespaces.bind(source, writable=writable), guest, writable))
            os.close(source)
    except OSError as error:
        raise StartFailure("namespaces", f"{error.filename}: {error.strerror}") from None
    return folders


def _host_folders(spec: dict[str, Any]) -> list[Folder]:
    mounts = [(spec["scratch"], "/tmp", True), *spec["mounts"]]
    return [Folder(_open_folder(host), guest, writable) for host, guest, writable in mounts]


def _open_folder(path: str) -> int:
    try:
        return tree.open_real_folder(path)
    except OSError as error:
        raise StartFailure("mount", f"cannot open {path}: {error.strerror}") from None
