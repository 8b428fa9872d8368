"""Ends a pool's spent sessions and makes the next, which takes longer than a small program does."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue

from fumehood.sandbox.api.pools import Pools
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.limits import ALL_LIMITS
from fumehood.sandbox.policy.model import KEYS, Policy

# The keys for which a session that was made earlier is as good as a new one. For any other, such
# as `secrets`, a session reads something as it starts, which may have changed by its run.
_TIMELESS_KEYS = {
    *ALL_LIMITS,
    *("env", "mounts", "allow_hosts", "event_log", "recover"),
    *("allow_native", "unsafe_allow_missing_walls"),
}


def is_timeless(policy: Policy) -> bool:
    default = Policy()
    return all(getattr(policy, key) == getattr(default, key) for key in {*KEYS} - _TIMELESS_KEYS)


class Turnover:
    """It has a thread of its own, which ends when this is closed or dropped."""

    def __init__(
        self, pools: Pools, tier: str, language: str, *, most_spent: int, makes_ahead: bool
    ) -> None:
        """At most `most_spent` sessions wait for it. With `makes_ahead` it keeps a new one."""
        self.pools, self._kind = pools, (tier, language)
        self._most_spent, self._makes_ahead = most_spent, makes_ahead
        self._spent = SimpleQueue[tuple[Turnover, Session] | None]()
        self._ahead: deque[Session] = deque()
        self._thread = threading.Thread(None, _work, "fumehood-pool", [self._spent], daemon=True)
        self._thread.start()
        self._end_thread = weakref.finalize(self, self._spent.put, None)

    def take(self) -> Session:
        """A fresh session. Afterwards call `give_up` with it, or else `refill`."""
        with suppress(IndexError):
            if (session := self._ahead.pop()).alive:
                return session
            session.close(wait=False)
        return self.pools.session(*self._kind)

    def give_up(self, spent: Session) -> None:
        """In the background, unless that has fallen behind, so that spent workers never pile up."""
        if self._spent.qsize() < self._most_spent and self._end_thread.alive:
            self._spent.put((self, spent))
        else:
            spent.close(wait=False)
            self.refill()

    def refill(self) -> None:
        self.pools.refill(held=len(self._ahead))

    def close(self) -> None:
        self.pools.close()
        self._end_thread()
        self._thread.join()
        with suppress(Empty):  # Other threads may take from these too.
            while True:
                if waiting := self._spent.get_nowait():  # From a run that ended just now.
                    waiting[1].close()
        with suppress(IndexError):
            self._ahead.pop().close()

    def _replace(self, spent: Session) -> None:
        spent.close(wait=False)
        if self._makes_ahead and not self._ahead and self.pools.has_one_ready():
            self._ahead.append(self.pools.session(*self._kind))
        self.refill()


def _work(spent: SimpleQueue[tuple[Turnover, Session] | None]) -> None:
    while waiting := spent.get():
        with suppress(SandboxError, OSError):  # The next run reports the cause.
            Turnover._replace(*waiting)
        del waiting  # While it is idle this thread must not keep the pool alive.
