"""One thing that a guest has of the host's, and what that amounts to."""

import posixpath
from typing import Literal

from fumehood.results.audit import Standing as Standing
from fumehood.results.document import Record

Kind = Literal[
    "folder",
    "file",
    "socket",
    "descriptor",
    "device",
    "kernel-file",
    "capability",
    "namespace",
    "ipc",
    "listener",
    "proxy",
    "bridge",
]


class Shared(Record):
    """Its texts may hold a guest's words: escape them."""

    kind: Kind
    name: str
    """As the guest knows it: a path, a descriptor's number, a capability, a variable."""
    standing: Standing
    """`way`: a known way to the host. `open`: not shown to be harmless. `minor`: no way by itself.
    `expected`: what any sandbox shows. `meant`: declared by the user."""
    why: str
    """Reads after the thing's name and a colon."""
    host: str | None = None
    """Its path on the host, or a proxy's address, where that is known."""
    writable: bool = False
    holds: str | None = None
    """What is behind it: a descriptor's kind of file, a listener's protocol, or "service" for a
    socket named as one."""

    @property
    def undecided(self) -> bool:
        """No pass can be given while this stands."""
        return self.standing in ("way", "open")

    def is_part_of(self, folder: str) -> bool:
        """Of a folder of the host's. An open one is not, since '..' leads out of it."""
        is_open_folder = (self.kind, self.holds) == ("descriptor", "folder")
        return within(self.host or "", folder) and not is_open_folder

    def label(self) -> str:
        if self.kind in ("folder", "file", "socket"):
            noun = f"{'writable ' if self.writable and self.kind != 'socket' else ''}{self.kind}"
            if self.host is None:
                return f"the {noun} {self.name}"
            where = "" if self.host == self.name else f" at {self.name}"
            return f"the host's {noun} {self.host}{where}"
        if self.kind == "namespace":
            return f"the host's {self.name} namespace"
        if self.holds == "unix":
            return f"the abstract socket {self.name}"
        if self.kind == "descriptor" and self.name == ".":
            return "the working folder" + (f" ({self.host})" if self.host else "")
        noun = {"ipc": "IPC object", "listener": "port"}.get(self.kind, self.kind.replace("-", " "))
        return f"the {noun} {self.name}" + (f" ({self.host})" if self.host else "")

    def describe(self) -> str:
        return f"{self.label()}: {self.why}"


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def moved(path: str, old: str, new: str) -> str:
    """Where `path`, which is within `old`, is found when `old` is at `new`."""
    return posixpath.normpath(posixpath.join(new, path[len(old) :].lstrip("/")))
