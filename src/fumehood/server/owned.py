"""What clients name by id. Each user has a table of their own, so no id leads to another's."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from fumehood.server import users
from fumehood.server.capacity import Capacity
from fumehood.server.refusal import Refusal, log
from fumehood.server.users import User

T = TypeVar("T")


class Owned(Generic[T]):
    """All the objects of one kind. Used from the event loop."""

    def __init__(
        self,
        plural: str,
        limit: Callable[[Capacity], int] | None = None,
        release: Callable[[T], object] | None = None,
    ) -> None:
        """`limit` picks from a share how many fit. `release` ends one whose user is revoked."""
        self._plural, self._limit, self._release = plural, limit, release
        self._tables: dict[User, dict[str, T]] = {}
        self._being_made: Counter[User] = Counter()

    @property
    def mine(self) -> dict[str, T]:
        """The current user's, by id. A revoked user has it too while their things are ended."""
        user = users.current()
        if user not in self._tables:
            self._tables[user] = {}
            user.on_revoke.append(lambda: self._release_all(user))
        return self._tables[user]

    @contextmanager
    def room(self) -> Iterator[None]:
        """Keeps a place in the user's share while one is made and put into `mine`."""
        user = users.current()
        user.check_not_revoked()
        taken = len(self.mine) + self._being_made[user]
        if self._limit and taken >= (limit := self._limit(user.share)):
            raise Refusal("full", f"{user.at_limit(f'{limit} {self._plural}')}. Close one.")
        self._being_made[user] += 1
        try:
            yield
        finally:
            self._being_made[user] -= 1
            if user.revoked:
                self._release_all(user)
        user.check_not_revoked()

    def of_everyone(self) -> list[T]:
        """For the server's own use, such as shutting down. Never for an answer."""
        return [each for table in list(self._tables.values()) for each in list(table.values())]

    def _release_all(self, user: User) -> None:
        """The empty table stays, for whatever of that user's is still under way."""
        table = self._tables[user]
        for each in list(table.values()):
            try:
                if self._release:
                    self._release(each)
            except Exception:  # The rest must still be ended.
                log.exception("one of a revoked user's %s could not be ended", self._plural)
        table.clear()
