"""Shares out the daemon's own time, which Python's one interpreter lock makes scarce.

A user's load is the time that the daemon has lately spent on them, by the clock, since that is what
others wait. While others are active, a user who is over their part waits: before a request, and
between the pieces of a body. An upload that has waited too long is refused.
"""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Coroutine, Generator
from typing import Any

from fumehood.server.refusal import Refusal

# Load fades exponentially with this time constant, so it reads as a fraction of one processor.
_MEMORY_SECONDS = 1.0
_ACTIVE_SECONDS = 2.0
# What the active users may take between them before any has to wait.
_ALLOWANCE = 0.4
# What any user may take, however small their share. It bounds the wait for a turn.
_LEAST_ALLOWED = 0.01
# A user who asks one small thing at a time takes turns with the others anyway, so may have more.
_MODEST_FACTOR = 3
# Above the allowance, how far one may get ahead of the least loaded. So when all are busy, none
# waits, and the daemon is used in full.
_LEAD = 1.25
_LONGEST_NAP = 0.05
# Copying to and from sockets and pipes happens where it cannot be timed for one user.
SECONDS_PER_BYTE = 4e-9
UPLOAD_SECONDS = 5


class Pace:
    """One user's. It costs nothing until `peers` is set."""

    def __init__(self, weight: float = 1) -> None:
        self.weight = weight
        self.peers: list[Pace] = []
        """Those that it must leave time for."""
        self._load, self._charged = 0.0, -math.inf
        self._adding = threading.Lock()
        self._line = asyncio.Lock()

    def charge(self, seconds: float) -> None:
        """From any thread."""
        if self.peers:
            with self._adding:
                now = time.monotonic()
                self._load, self._charged = self._load_at(now) + seconds / _MEMORY_SECONDS, now

    def rivals(self) -> list["Pace"]:
        """The other users who are active."""
        since = time.monotonic() - _ACTIVE_SECONDS
        return [each for each in self.peers if each._charged > since and each is not self]

    def delay(self, *, modest: bool = False) -> float:
        """The seconds to sleep before asking again, or 0."""
        if not (rivals := self.rivals()):
            return 0
        now = time.monotonic()
        allowed = self.weight * max(
            _ALLOWANCE / (self.weight + sum(each.weight for each in rivals)),
            _LEAD * min(each._load_at(now) / each.weight for each in rivals),
        )
        allowed = max(allowed, _LEAST_ALLOWED) * (_MODEST_FACTOR if modest else 1)
        if (load := self._load_at(now)) <= allowed:
            return 0
        return min(_MEMORY_SECONDS * math.log(load / allowed) + 0.001, _LONGEST_NAP)

    async def wait(self, *, modest: bool = False) -> None:
        """One at a time, so that each sees what the one before it cost."""
        if self._line.locked() or self.delay(modest=modest):
            async with self._line:
                await asyncio.sleep(0)
                if self.delay(modest=modest):
                    # In a task of its own, which `timed` does not see: waiting must add no load.
                    await asyncio.create_task(self._sleep_it_off(modest))

    def timed(self, work: Coroutine[Any, Any, None]) -> Awaitable[None]:
        """`work`, charged for each stretch in which it has the event loop."""
        return _Timed(work, self) if self.peers else work

    async def _sleep_it_off(self, modest: bool) -> None:
        while seconds := self.delay(modest=modest):
            await asyncio.sleep(seconds)

    def _load_at(self, now: float) -> float:
        return self._load * math.exp(min(self._charged - now, 0) / _MEMORY_SECONDS)


class Patience:
    """Bounds one request's waits for its user's pace. One that need not wait is never refused."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.deadline = time.monotonic() + seconds

    async def wait(self, pace: Pace, *, modest: bool = False) -> None:
        if self.deadline == math.inf:
            return await pace.wait(modest=modest)
        try:
            async with asyncio.timeout(self.deadline - time.monotonic()):
                return await pace.wait(modest=modest)
        except TimeoutError:
            raise _out_of_patience() from None

    def sleep(self, seconds: float) -> None:
        if time.monotonic() > self.deadline:
            raise _out_of_patience()
        time.sleep(seconds)


def _out_of_patience() -> Refusal:
    return Refusal(
        "full",
        "your share is at its limit of the server's time, which others need too. This upload was "
        f"dropped after {UPLOAD_SECONDS} s. Try again shortly, or send less at a time.",
    )


class ThreadMeter:
    """For long work in a thread, which calls `rest` every millisecond or so."""

    def __init__(self, pace: Pace, patience: Patience | None = None) -> None:
        self._pace, self._since = pace, time.monotonic()
        self._sleep = patience.sleep if patience else time.sleep

    def rest(self) -> None:
        self._pace.charge(time.monotonic() - self._since)
        while seconds := self._pace.delay():
            self._sleep(seconds)
        self._since = time.monotonic()


class _Timed:
    """Drives a coroutine exactly as `await` would, with a stopwatch around each step."""

    def __init__(self, work: Coroutine[Any, Any, None], pace: Pace) -> None:
        self._work, self._pace = work, pace

    def __await__(self) -> Generator[Any, None, None]:
        thrown: BaseException | None = None
        while True:
            start = time.monotonic()
            try:
                awaited = self._work.send(None) if thrown is None else self._work.throw(thrown)
            except StopIteration:
                return
            finally:
                thrown = None
                self._pace.charge(time.monotonic() - start)
            try:
                yield awaited
            except BaseException as error:
                thrown = error
