"""The jobs that clients have started in their sessions, and the output that waits for them.

A job's place in its user's share lasts beyond its end, for as long as that output is kept.
"""

import asyncio
import functools
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from fumehood._base.threads import in_thread
from fumehood._base.units import format_size
from fumehood.sandbox.api.jobs import Job
from fumehood.sandbox.work import Command
from fumehood.server import users
from fumehood.server.owned import Owned
from fumehood.server.refusal import Refusal
from fumehood.server.service import ClientSession, Service

_WATCH_SECONDS = 1.0
_LONGEST_COMMAND = 256 << 10  # It is kept with the job, and is part of its state.


@dataclass(eq=False)
class HeldJob:
    job: Job
    session: str
    wanted: bool = True
    """Until its client has seen how it ended, or has let go. Then its place may be taken."""
    used: float = field(default_factory=time.monotonic)
    expiry: asyncio.TimerHandle | None = None
    # By whether output is news: the one thread that waits, however many requests do.
    watchers: dict[bool, asyncio.Future[bool]] = field(default_factory=dict)


class BackgroundJobs:
    """Used from the event loop."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._held: Owned[HeldJob] = Owned("jobs", lambda c: c.jobs, self._forget)
        service.on_session_end.append(self._forget_those_of)
        service.metrics.watch(
            "jobs", "Jobs that run, or whose output is kept.", lambda: len(self._held.of_everyone())
        )

    async def start(
        self,
        session: ClientSession,
        command: Command,
        terminal: tuple[int, int] | None,
        timeout: float | None,
    ) -> HeldJob:
        self._service.queue.check_open()
        if sum(map(len, (command.code, *command.env, *command.env.values()))) > _LONGEST_COMMAND:
            limit = format_size(_LONGEST_COMMAND)
            raise Refusal("too_large", f"a job's arguments and variables are over {limit}")
        start = functools.partial(
            session.box.start, command, tty=bool(terminal), size=terminal or (1, 1), timeout=timeout
        )
        with self._room():
            job = await self._service.on_files(start)
            self._service.session(session.id)  # It may have been closed meanwhile.
            held = self._held.mine[_key(session.id, job.id)] = HeldJob(job, session.id)
        self._expire(held)
        return held

    def of(self, session: ClientSession) -> list[HeldJob]:
        return [each for each in self._held.mine.values() if each.session == session.id]

    def find(self, session: str, number: int) -> HeldJob:
        self._service.session(session)
        if held := self._held.mine.get(_key(session, number)):
            held.used = time.monotonic()
            return held
        raise Refusal(
            "not_found",
            "there is no such job. One that has ended is forgotten once it has lain unused for "
            f"{self._service.capacity.idle_timeout:g} s, or sooner if its result has been read.",
        )

    async def wait(self, held: HeldJob, seconds: float, *, output: bool) -> None:
        """Until it ends, or has `output` to read."""
        job, deadline = held.job, time.monotonic() + seconds
        while not job._has_news(0, output) and (left := deadline - time.monotonic()) > 0:
            self._service.queue.check_open()
            if output not in held.watchers or held.watchers[output].done():
                held.watchers[output] = in_thread(lambda: job._has_news(_WATCH_SECONDS, output))
            await asyncio.wait([held.watchers[output]], timeout=left)
            if session := self._service.sessions.get(held.session):
                session.touch()  # A wait can be longer than the idle timeout.

    def let_go(self, held: HeldJob) -> None:
        held.wanted = False
        if not held.job.running:
            self._forget(held)

    def _room(self) -> ExitStack:
        """A place in the user's share. If there is none, the oldest unwanted job gives way."""
        place = ExitStack()
        try:
            place.enter_context(self._held.room())
        except Refusal:
            mine = self._held.mine.values()
            if not (spent := next((e for e in mine if not (e.wanted or e.job.running)), None)):
                raise
            self._forget(spent)
            place.enter_context(self._held.room())
        return place

    def _expire(self, held: HeldJob) -> None:
        if held.job.running:
            held.used = time.monotonic()
        unused = time.monotonic() - held.used
        if (left := self._service.capacity.idle_timeout - unused) > 0:
            held.expiry = asyncio.get_running_loop().call_later(left, self._expire, held)
        else:
            self._forget(held)

    def _forget_those_of(self, session: ClientSession) -> None:
        if not users.current().revoked:  # Then `Owned` releases them all, and has no table to give.
            for held in self.of(session):
                self._forget(held)

    def _forget(self, held: HeldJob) -> None:
        self._held.mine.pop(_key(held.session, held.job.id), None)
        if held.expiry:
            held.expiry.cancel()


def _key(session: str, number: int) -> str:
    return f"{session}/{number}"
