"""`Snapshot`, the limit on all snapshots of a process, and the check that one fits a policy."""

from __future__ import annotations

import os
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from fumehood._base.errors import FumehoodError
from fumehood._base.units import format_size, parse_size
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.snapshots.files import Content, FolderImage
from fumehood.sandbox.snapshots.memory import Layer, MemoryImage

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.policy.model import Policy

_LIMIT, _DEFAULT_LIMIT = "FUMEHOOD_SNAPSHOT_MEMORY", "2G"
_BYTES_AN_ENTRY = 1024


class OpenFiles(NamedTuple):
    """What a guest's open files mean for its next worker."""

    deleted: int = 0  # The bytes of those with no name. The guest writes them to /tmp again.
    lost: bool = False  # Whether the guest failed to note one, and so cannot open it again.


class State(NamedTuple):
    """All that a session needs to go on in a new worker."""

    language: str
    build: str  # The SHA-256 of the guest.
    memory: MemoryImage | None  # None before the first run.
    least_memory: int  # A guest may begin with more than its limit, which holds only its growth.
    files: FolderImage
    open_files: OpenFiles
    runs: int
    born: float  # By `time.monotonic()`, no later than the zero of the guest's own clock.
    env: dict[str, str]  # What its policy gave it, placeholders of secrets included.
    packages: tuple[str, ...]
    exposed: bool = False  # Whether its guest may have been given a secret: see `Vault`.

    @property
    def parts(self) -> set[Layer | Content]:
        """What takes up memory. Other states may share any of it."""
        return {*(self.memory.layers if self.memory else ()), *self.files.contents}

    def check_guest(self, language: str, build: str) -> None:
        if build != self.build and language != self.language:
            raise SandboxError(f"this snapshot is of a {self.language} sandbox, not {language}")
        if build != self.build:
            raise SandboxError("this snapshot is of another build of fumehood's guest")

    def check_fits(self, policy: Policy) -> None:
        longest = max((e.status.st_size for e in self.files.entries if e.content), default=0)
        filled = sum(each.size for each in self.files.contents) + self.open_files.deleted
        for name, needed, show in (
            ("memory", self.least_memory, format_size),
            ("disk", max(longest, filled), format_size),
            ("files", len(self.files.entries), str),
        ):
            if needed > (limit := getattr(policy, name)):
                raise PolicyError(
                    f"the snapshot does not fit this policy: it needs {name} = {show(needed)}, "
                    f"and the policy has {show(limit)}"
                )
        if self.memory and set(policy.packages) != set(self.packages):
            had = ", ".join(self.packages) or "none"
            raise PolicyError(
                f"the snapshot does not fit this policy: it needs the packages that it had ({had})"
            )


class _Index:
    """Stands in a ledger for a snapshot's list of files, which takes memory even if empty."""

    def __init__(self, files: FolderImage) -> None:
        self.size = sum(_BYTES_AN_ENTRY + len(entry.path) for entry in files.entries)


class Snapshot:
    """A sandbox's variables and /tmp at one moment, from `Sandbox.snapshot`.

    It never changes, and any number of sandboxes can start from it, in any thread. It lives in this
    process's memory until nothing refers to it.
    """

    __slots__ = ("_id", "_index", "_state")

    _id: str
    _index: _Index
    _state: State

    def __init__(self) -> None:
        raise SandboxError("a snapshot comes from a sandbox's `snapshot` method")

    @property
    def size(self) -> int:
        """The bytes that it holds. It may share some with other snapshots of its session."""
        return sum(part.size for part in self._state.parts)

    def __repr__(self) -> str:
        return (
            f"<Snapshot {self._id} of a {self._state.language} sandbox, {format_size(self.size)}>"
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a snapshot lives in memory only, as it is tied to one build of the guest")


def keep(state: State, ledger: Ledger | None = None) -> Snapshot:
    """Raises if the snapshots of `ledger`, or else of this process, would then hold too much."""
    index = _Index(state.files)
    (ledger or _ledger).charge({*state.parts, index})
    snapshot = Snapshot.__new__(Snapshot)
    snapshot._id, snapshot._state, snapshot._index = os.urandom(8).hex(), state, index
    return snapshot


def state_of(given: object) -> State:
    if not isinstance(given, Snapshot):
        raise SandboxError(
            f"expected a Snapshot, not {type(given).__name__}. See Sandbox.snapshot."
        )
    return given._state


class Parcel(NamedTuple):
    """A snapshot as plain data, on its way to a node of a cluster. It is never stored."""

    state: State  # Without its memory, and with its age in place of its birth.
    size: int
    layers: list[tuple[int, bytes]]


def pack(snapshot: Snapshot) -> Parcel:
    state = state_of(snapshot)
    size, layers = state.memory or (0, ())
    plain = state._replace(memory=None, born=time.monotonic() - state.born)
    return Parcel(plain, size, [(layer.pages, layer.read()) for layer in layers])


def unpack(parcel: Parcel) -> Snapshot:
    layers = tuple(Layer.holding(pages, data) for pages, data in parcel.layers)
    memory = MemoryImage(parcel.size, layers) if layers else None
    return keep(parcel.state._replace(memory=memory, born=time.monotonic() - parcel.state.born))


class Ledger:
    """Counts each part once, from its first snapshot until nothing uses it."""

    def __init__(self, check: Callable[[int], None]) -> None:
        """`check` gets the bytes that would be held, and raises if those are too many."""
        self._check = check
        self._sizes: dict[weakref.ref[Any], int] = {}
        self._freed: list[weakref.ref[Any]] = []  # The collector may add to it at any moment.
        self._held = 0
        self._lock = threading.Lock()

    @property
    def held(self) -> int:
        with self._lock:
            return self._settle()

    def charge(self, parts: set[Layer | Content | _Index]) -> None:
        with self._lock:
            new = [part for part in parts if weakref.ref(part) not in self._sizes]
            self._check(held := self._settle() + sum(part.size for part in new))
            self._sizes.update({weakref.ref(part, self._freed.append): part.size for part in new})
            self._held = held

    def _settle(self) -> int:
        while self._freed:
            self._held -= self._sizes.pop(self._freed.pop())
        return self._held


def _check_process_limit(held: int) -> None:
    try:
        limit = parse_size(os.environ.get(_LIMIT) or _DEFAULT_LIMIT)
    except FumehoodError as error:
        raise SandboxError(f"{_LIMIT}: {error}") from None
    if held > limit:
        raise SandboxError(
            f"this process's snapshots would hold {format_size(held)}, over their limit of "
            f"{format_size(limit)}. Drop some, or raise the variable {_LIMIT}."
        )


_ledger = Ledger(_check_process_limit)
