"""Who a request is from. The guard says so once, and all that serves the request asks here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from fumehood._base.units import format_size
from fumehood.sandbox.policy.model import Policy
from fumehood.server.capacity import Capacity
from fumehood.server.pacing import Pace
from fumehood.server.refusal import Refusal

_LARGEST_BODIES = 16


@dataclass(eq=False)
class User:
    """Lasts until its token is revoked. A later user of the same name inherits nothing."""

    name: str | None
    """None where the server has one token, and so one user."""
    ceiling: Policy
    share: Capacity
    """Its part of the server's capacity."""
    fraction: float = 1
    """The size of that part."""
    sees_metrics: bool = True
    pace: Pace = field(default_factory=Pace)
    requests: int = 0
    """Those under way."""
    held: int = 0
    """The bytes of memory that their bodies take."""
    unread: int = 0
    """The bytes of large answers that are on their way to the user."""
    revoked: bool = False
    on_revoke: list[Callable[[], object]] = field(default_factory=list)

    @property
    def room_for_bodies(self) -> int:
        """The most for `held`, and again for `unread`, before more of either has to wait."""
        return int(_LARGEST_BODIES * self.share.body * self.fraction)

    @contextmanager
    def sending(self, size: int) -> Iterator[None]:
        self.unread += size
        try:
            yield
        finally:
            self.unread -= size

    def check_room_for_answers(self) -> None:
        if self.unread > self.room_for_bodies:
            limit = self.at_limit(f"{format_size(self.room_for_bodies)} of unread answers")
            raise Refusal("full", f"{limit}. Read those first.")

    def check_not_revoked(self) -> None:
        if self.revoked:
            raise Refusal("token", "the token has been revoked")

    def revoke(self) -> None:
        """Ends all that it has. From the event loop."""
        self.revoked = True
        with acting_as(self):
            while self.on_revoke:
                self.on_revoke.pop()()

    def at_limit(self, limit: str) -> str:
        """The start of a refusal's message."""
        return f"{'your share' if self.name else 'the server'} is at its limit of {limit}"


_current: ContextVar[User | None] = ContextVar("user", default=None)


def current() -> User:
    """There is no default, so code that has lost track of its user fails, and grants nothing."""
    if (user := _current.get()) is None:
        raise RuntimeError("this code runs for no user")
    return user


def current_if_any() -> User | None:
    return _current.get()


@contextmanager
def acting_as(user: User | None) -> Iterator[None]:
    """Tasks, timers and `asyncio.to_thread` calls that start inside keep this user."""
    before = _current.set(user)
    try:
        yield
    finally:
        _current.reset(before)
