"""Runs take turns on a fixed number of threads, so that the event loop never waits for a guest."""

import asyncio
import contextvars
import io
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fumehood.sandbox.api.session import Session
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Work
from fumehood.server.capacity import Capacity
from fumehood.server.refusal import Refusal

if TYPE_CHECKING:
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin

_LOOK_EVERY = 0.02
_HEAD_START = 0.001


@dataclass(eq=False)
class Job:
    """One run. Another thread can stop it at any stage, even before it has a sandbox."""

    work: Work
    stdin: "Stdin" = None
    timeout: float | None = None
    on_output: "OnOutput | None" = None
    _box: Session | None = field(default=None, init=False)
    _spent: Session | None = field(default=None, init=False)

    def perform(self, box: Session, *, last: bool) -> Result:
        self._box = box
        self.work.last = last
        self._spent = box if last else None
        try:
            return box.execute(self.work, self.stdin, self.timeout, self.on_output)
        finally:
            self._box = None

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


class Queue:
    """Used only from the event loop."""

    def __init__(self, capacity: Capacity, tidy: Callable[[], None]) -> None:
        """`tidy` is called in a run's thread, once its result is on its way."""
        self._capacity, self._tidy = capacity, tidy
        self._threads = ThreadPoolExecutor(capacity.runs, "run")
        self._turns = asyncio.Semaphore(capacity.runs)
        self._jobs: set[Job] = set()
        self.running = 0
        self.draining = False

    @property
    def waiting(self) -> int:
        return len(self._jobs) - self.running

    def check_open(self) -> None:
        if self.draining:
            raise Refusal("unavailable", "the server is shutting down")

    async def run(self, job: Job, work: Callable[[], Result]) -> Result:
        """Cancelling this stops the job, whose turn then lasts until its thread is free."""
        try:
            self._admit(job)
            await self._turns.acquire()
        except BaseException:
            self._forget(job)
            raise
        self.running += 1
        outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._threads.submit(contextvars.copy_context().run, self._work, job, work, outcome)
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
        while self._jobs and time.monotonic() < deadline and not hurry():
            await asyncio.sleep(_LOOK_EVERY)
        for job in self._jobs:
            job.stop()

    def close(self) -> None:
        for job in self._jobs:
            job.stop()
        self._threads.shutdown()

    def _admit(self, job: Job) -> None:
        self.check_open()
        if len(self._jobs) >= self._capacity.runs + self._capacity.queue:
            raise Refusal(
                "full",
                f"the server is at its limit of {self._capacity.runs} runs and "
                f"{self._capacity.queue} waiting. Try again shortly.",
            )
        self._jobs.add(job)

    def _forget(self, job: Job) -> None:
        self._jobs.discard(job)
        job.release()

    def _work(self, job: Job, work: Callable[[], Result], outcome: asyncio.Future[Result]) -> None:
        tell = outcome.get_loop().call_soon_threadsafe
        try:
            result = work()
        except Exception as error:
            tell(self._finish, job, outcome, error)
        else:
            tell(self._finish, job, outcome, result)
        # Ending one worker and starting the next would take the processor from the reply.
        time.sleep(_HEAD_START)
        job.discard_sandbox()
        self._tidy()

    def _finish(self, job: Job, outcome: asyncio.Future[Result], end: Result | Exception) -> None:
        self._forget(job)
        self.running -= 1
        self._turns.release()
        if outcome.cancelled():
            return
        if isinstance(end, Exception):
            outcome.set_exception(end)
        else:
            outcome.set_result(end)
