"""A snapshot that a daemon holds for its client."""

from typing import Any, NoReturn, Self

from fumehood._base.units import format_size
from fumehood.client._connection import Endpoint
from fumehood.sandbox.errors import SandboxError


class Snapshot:
    """`fumehood.Snapshot`, in a daemon's memory. It is deleted there once nothing refers to it."""

    id: str
    _size: int
    _language: str

    def __init__(self) -> None:
        raise SandboxError("a snapshot comes from a sandbox's `snapshot` method")

    @classmethod
    def _held(cls, endpoint: Endpoint, state: dict[str, Any]) -> Self:
        snapshot = cls.__new__(cls)
        snapshot.id, snapshot._size = state["id"], state["size"]
        snapshot._language = state["language"]
        endpoint.delete_with(snapshot, f"/v1/snapshots/{snapshot.id}")
        return snapshot

    @property
    def size(self) -> int:
        """The bytes that it holds. It may share some with other snapshots of its session."""
        return self._size

    def __repr__(self) -> str:
        return f"<Snapshot {self.id} of a {self._language} sandbox, {format_size(self.size)}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a snapshot lives in its daemon's memory only, until this object is gone")


def id_of(given: object) -> str:
    if isinstance(given, Snapshot):
        return given.id
    if type(given).__name__ == "Snapshot":
        raise SandboxError("this snapshot is of a local sandbox, so a daemon cannot use it")
    raise SandboxError(f"expected a Snapshot, not {type(given).__name__}. See Sandbox.snapshot.")
