"""Runs take turns on a fixed number of threads, so that the event loop never waits for a guest.

Each user waits in a lane of their own, and has no more turns at once than their share.
"""

import asyncio
import contextvars
import io
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from fumehood.sandbox.api.session import Session
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Work
from fumehood.server import priority, users
from fumehood.server.capacity import Capacity
from fumehood.server.pacing import SECONDS_PER_BYTE
from fumehood.server.refusal import Refusal
from fumehood.server.users import User

if TYPE_CHECKING:
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin

T = TypeVar("T")

_LOOK_EVERY = 0.02
_HEAD_START = 0.001
# About what a run costs outside the request's own task: a thread, and a worker to replace.
_SECONDS_PER_RUN = 0.003


@dataclass(eq=False)
class Job:
    """One run. Another thread can stop it at any stage, even before it has a sandbox."""

    work: Work
    stdin: "Stdin" = None
    timeout: float | None = None
    on_output: "OnOutput | None" = None
    _box: Session | None = field(default=None, init=False)
    _spent: Session | None = field(default=None, init=False)
    _began: float = field(default=0, init=False)
    _priority: tuple[int, bool] = field(default=(0, False), init=False)

    def perform(self, box: Session, *, last: bool) -> Result:
        self._box, self._began = box, time.monotonic()
        self.work.last = last
        self._spent = box if last else None
        try:
            return box.execute(self.work, self.stdin, self.timeout, self.on_output)
        finally:
            self._box = None
            if not last:
                self._set_priority(box, 0, confined=False)

    @property
    def long(self) -> bool:
        return bool(self._box) and time.monotonic() - self._began > priority.LONG_SECONDS

    def give_way(self, niceness: int, *, confined: bool) -> None:
        """To other users' guests. A native sandbox has the lowest priority from its start."""
        if (box := self._box) and "wasm" in box.worker.walls:
            self._set_priority(box, niceness, confined=confined)

    def _set_priority(self, box: Session, niceness: int, *, confined: bool) -> None:
        if (niceness, confined) != self._priority and box.alive:
            self._priority = niceness, confined
            priority.set_niceness(box.worker.pid, niceness)
            priority.set_confined(box.worker.pid, confined)

    def stop(self) -> None:
        self.work.cancelled = True
        if box := self._box:
            box.cancel(self.work)

    def discard_sandbox(self) -> None:
        """Close one that was for this run alone. The result need not wait for that."""
        if self._spent:
            self._spent.close(wait=False)

    def release(self) -> None:
        """Once no thread works on it."""
        if isinstance(self.stdin, io.IOBase):
            self.stdin.close()


@dataclass
class _Lane:
    """One user's jobs. A waiting one is let in by setting its future."""

    running: set[Job] = field(default_factory=set)
    waiting: deque[tuple[Job, asyncio.Future[None]]] = field(default_factory=deque)

    def stop(self) -> None:
        for job in (*self.running, *(job for job, _ in self.waiting)):
            job.stop()


class Queue:
    """Used only from the event loop."""

    def __init__(self, capacity: Capacity, tidy: Callable[[], None]) -> None:
        """`tidy` is called in a run's thread, once its result is on its way."""
        self._capacity, self._tidy = capacity, tidy
        self._threads = ThreadPoolExecutor(capacity.runs, "run")
        self._lanes: dict[User, _Lane] = {}
        self._next_look: asyncio.TimerHandle | None = None
        self.running = self.waiting = 0
        self.draining = False

    def check_open(self) -> None:
        if self.draining:
            raise Refusal("unavailable", "the server is shutting down")

    async def run(self, job: Job, work: Callable[[], T]) -> T:
        """Cancelling this stops the job, whose turn then lasts until its thread is free."""
        user = users.current()
        try:
            await self._take_turn(user, job)
        except BaseException:
            job.release()
            raise
        user.pace.charge(_SECONDS_PER_RUN)
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._threads.submit(contextvars.copy_context().run, self._work, job, work, [outcome])
        try:
            return await outcome
        except asyncio.CancelledError:
            job.stop()
            raise
        finally:
            del outcome  # With an error in it, it would keep this frame and the job in a cycle.

    async def drain(self, hurry: Callable[[], bool]) -> None:
        """Take nothing new, let the rest finish for a while, and then stop it."""
        self.draining = True
        deadline = time.monotonic() + self._capacity.drain
        while self.running + self.waiting and time.monotonic() < deadline and not hurry():
            await asyncio.sleep(_LOOK_EVERY)
        self._stop_all()

    def close(self) -> None:
        self._stop_all()
        self._threads.shutdown()

    def _stop_all(self) -> None:
        for lane in list(self._lanes.values()):
            lane.stop()

    async def _take_turn(self, user: User, job: Job) -> None:
        lane = self._admit(user)
        turn = asyncio.get_running_loop().create_future()
        lane.waiting.append((job, turn))
        self.waiting += 1
        self._give_turns()
        try:
            if not turn.done():
                await asyncio.shield(turn)
            # Results that nobody reads would pile up in memory.
            while user.unread > user.room_for_bodies and not job.work.cancelled:
                await asyncio.sleep(_LOOK_EVERY)
            user.check_not_revoked()
        except BaseException:
            if turn.done():
                self._end_turn(user, job)
            else:
                lane.waiting.remove((job, turn))
                self.waiting -= 1
            raise

    def _admit(self, user: User) -> _Lane:
        self.check_open()
        user.check_not_revoked()
        if not (lane := self._lanes.get(user)):
            lane = self._lanes[user] = _Lane()
            user.on_revoke.append(lane.stop)
        share = user.share
        if len(lane.running) + len(lane.waiting) >= share.runs + share.queue:
            limit = user.at_limit(f"{share.runs} runs and {share.queue} waiting")
            raise Refusal("full", f"{limit}. Try again shortly.")
        return lane

    def _give_turns(self) -> None:
        """Shares can add up to more than the server has. Then the least served user goes first."""
        while self.waiting and self.running < self._capacity.runs:
            ready = [
                user
                for user, lane in self._lanes.items()
                if lane.waiting and len(lane.running) < user.share.runs
            ]
            if not ready:
                return
            user = min(ready, key=lambda each: len(self._lanes[each].running) / each.pace.weight)
            lane = self._lanes[user] = self._lanes.pop(user)  # Last, among equals, next time.
            job, turn = lane.waiting.popleft()
            lane.running.add(job)
            self.running, self.waiting = self.running + 1, self.waiting - 1
            turn.set_result(None)
            if user.pace.peers:
                self._look_soon()

    def _end_turn(self, user: User, job: Job) -> None:
        lane = self._lanes[user]
        lane.running.remove(job)
        self.running -= 1
        if user.revoked and not (lane.running or lane.waiting):
            del self._lanes[user]
        self._give_turns()

    def _look_soon(self) -> None:
        if not self._next_look:
            loop = asyncio.get_running_loop()
            self._next_look = loop.call_later(_LOOK_EVERY, self._share_processors)

    def _share_processors(self) -> None:
        self._next_look = None
        if self.running:
            self._look_soon()
        busy = {user.pace: lane.running for user, lane in self._lanes.items() if lane.running}
        computing = {pace for pace, jobs in busy.items() if any(job.long for job in jobs)}
        for pace, jobs in busy.items():
            pace.charge(0)  # One whose guests are running is active.
            rivals = pace.rivals()
            weight = pace.weight / max(each.weight for each in (pace, *rivals))
            make_room = not computing.issuperset(rivals)
            for job in jobs:
                niceness = priority.niceness(len(jobs), weight, long=job.long) if rivals else 0
                job.give_way(niceness, confined=make_room and pace in computing)

    def _work(self, job: Job, work: Callable[[], T], outcome: list[asyncio.Future[T]]) -> None:
        """It takes the future out of its list. An error holds this frame and those that called it,
        so if they held the future, that cycle would keep a large request in memory.
        """
        tell = outcome[0].get_loop().call_soon_threadsafe
        try:
            result = work()
        except Exception as error:
            tell(self._finish, job, outcome.pop(), error)
        else:
            if isinstance(result, Result):
                printed = len(result.stdout_bytes) + len(result.stderr_bytes)
                users.current().pace.charge(printed * SECONDS_PER_BYTE)
            tell(self._finish, job, outcome.pop(), result)
        # Ending one worker and starting the next would take the processor from the reply.
        time.sleep(_HEAD_START)
        job.discard_sandbox()
        self._tidy()

    def _finish(self, job: Job, outcome: asyncio.Future[T], end: T | Exception) -> None:
        job.release()
        self._end_turn(users.current(), job)
        if outcome.cancelled():
            return
        if isinstance(end, Exception):
            outcome.set_exception(end)
        else:
            outcome.set_result(end)
