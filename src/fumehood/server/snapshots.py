"""The snapshots that clients hold. Each user's are counted and bounded, and expire unused."""

import asyncio
import time
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from fumehood._base.units import format_size
from fumehood.sandbox.snapshots.snapshot import Ledger, Snapshot, state_of
from fumehood.server import users
from fumehood.server.owned import Owned
from fumehood.server.refusal import Refusal
from fumehood.server.service import ClientSession, Service
from fumehood.server.users import User


@dataclass(eq=False)
class HeldSnapshot:
    snapshot: Snapshot
    session: str
    """The id of the session that it was taken from."""
    size: int
    made: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)
    expiry: asyncio.TimerHandle | None = None

    @property
    def id(self) -> str:
        """The one that events show."""
        return self.snapshot._id

    @property
    def language(self) -> str:
        return state_of(self.snapshot).language


class Snapshots:
    """Used from the event loop."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._held: Owned[HeldSnapshot] = Owned("snapshots", lambda c: c.snapshots, self.delete)
        # A ledger goes on counting a deleted snapshot for as long as a session rests on it.
        self._ledgers: WeakKeyDictionary[User, Ledger] = WeakKeyDictionary()
        watch = service.metrics.watch
        watch("snapshots", "Snapshots that clients hold.", lambda: len(self._held.of_everyone()))
        watch(
            "snapshot_bytes",
            "The memory of snapshots, and of those behind forks.",
            lambda: sum(ledger.held for ledger in list(self._ledgers.values())),
        )

    @property
    def ledger(self) -> Ledger:
        """The current user's."""
        user = users.current()
        if user not in self._ledgers:
            self._ledgers[user] = Ledger(_check_share)
        return self._ledgers[user]

    async def copy(self, session: ClientSession) -> Snapshot:
        """One that counts as the user's memory, but gets no id: what a fork starts from."""
        ledger = self.ledger
        return await self._service.between_runs(session, lambda box: box.snapshot(ledger=ledger))

    async def take(self, session: ClientSession) -> HeldSnapshot:
        with self._held.room():
            snapshot = await self.copy(session)
            held = HeldSnapshot(snapshot, session.id, snapshot.size)
            self._held.mine[held.id] = held
        self._expire(held)
        return held

    def find(self, name: str) -> HeldSnapshot:
        if held := self._held.mine.get(name):
            held.used = time.monotonic()
            return held
        raise Refusal(
            "not_found",
            "there is no such snapshot. It was deleted, or lay unused for "
            f"{self._service.capacity.idle_timeout:g} s.",
        )

    def mine(self) -> list[HeldSnapshot]:
        return list(self._held.mine.values())

    def delete(self, held: HeldSnapshot) -> None:
        self._held.mine.pop(held.id, None)
        if held.expiry:
            held.expiry.cancel()

    def _expire(self, held: HeldSnapshot) -> None:
        """Using its session counts too, since whoever does may yet want to go back."""
        unused = time.monotonic() - held.used
        if source := self._service.sessions.get(held.session):
            unused = min(unused, source.idle)
        if (left := self._service.capacity.idle_timeout - unused) > 0:
            held.expiry = asyncio.get_running_loop().call_later(left, self._expire, held)
        else:
            self.delete(held)


def _check_share(size: int) -> None:
    user = users.current()
    if size > (limit := user.share.snapshot_memory):
        raise Refusal(
            "full",
            f"{user.at_limit(f'{format_size(limit)} for snapshots')}, and would hold "
            f"{format_size(size)}. Delete some, and close the sessions that rest on them.",
        )
