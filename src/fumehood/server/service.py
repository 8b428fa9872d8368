"""The sandbox as a service: warm workers, a queue and sessions. It knows neither HTTP nor MCP."""

import asyncio
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from fumehood._base.errors import FumehoodError
from fumehood._base.proc import allow_many_descriptors
from fumehood.sandbox.api.pools import Pools
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.snapshots.snapshot import Snapshot
from fumehood.sandbox.tiers.interface import LANGUAGES
from fumehood.sandbox.work import Work
from fumehood.server import ceiling, priority, users
from fumehood.server.capacity import Capacity
from fumehood.server.metrics import Metrics
from fumehood.server.owned import Owned
from fumehood.server.queue import Job, Queue
from fumehood.server.refusal import Refusal, for_client

T = TypeVar("T")

_SECONDS_TO_NOTICE_A_HANG_UP = 0.1


@dataclass(frozen=True)
class SandboxRequest:
    """The sandbox that a client asks for."""

    policy: Policy
    """From `ceiling.narrow`."""
    language: str = "python"
    tier: str = "wasm"
    callbacks: Mapping[str, Any] = field(default_factory=dict)
    """The `tools`, `approve` and `on_event` of `Sandbox`."""
    start: Snapshot | None = None


@dataclass(eq=False)
class ClientSession:
    id: str
    order: SandboxRequest
    box: Session
    notes: Any
    """Whatever the front end that opened it keeps with it."""
    labels: Mapping[str, str] = field(default_factory=dict)
    opened: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)
    expiry: asyncio.TimerHandle | None = None
    runs: int = 0
    cpu_time: float = 0
    ports: set[int] = field(default_factory=set)
    """The guest's, which its client has exposed."""
    ended: bool = False
    job: Job | None = None
    """The run that has its turn, or waits for it."""
    _job_name: str | None = None
    # What has the sandbox: that run, or something between two runs, such as a snapshot.
    _holder: asyncio.Task[Any] | None = None
    # The names of runs that were cancelled when they were not here, and may be on their way.
    _withdrawn: deque[str] = field(default_factory=lambda: deque(maxlen=16))

    @property
    def idle(self) -> float:
        return 0 if self._holder else time.monotonic() - self.used

    def touch(self) -> None:
        self.used = time.monotonic()

    async def wait_until_free(self) -> None:
        """A live run is a conflict. One that was stopped is waited for: it may be recovering."""
        if self._holder:  # Its client may have hung up, just before it asked again.
            await asyncio.wait([self._holder], timeout=_SECONDS_TO_NOTICE_A_HANG_UP)
        while self._holder:
            if self.job and not self.job.work.cancelled:
                raise Refusal(
                    "conflict", "this session is running already. Wait, or cancel that run."
                )
            await asyncio.wait([self._holder])

    def hold(self, holder: asyncio.Task[Any], run: Job | None, name: str | None) -> None:
        """Straight after `wait_until_free`. The sandbox is free again when `holder` is done."""
        self._holder, self.job, self._job_name = holder, run, name
        holder.add_done_callback(self._free)
        if run and name and name in self._withdrawn:
            self._withdrawn.remove(name)
            run.stop()

    def cancel(self, name: str | None) -> None:
        """Stop the run of that name, or else the current one."""
        if self.job and name in (None, self._job_name):
            self.job.stop()
        elif name and name not in self._withdrawn:
            self._withdrawn.append(name)

    def _free(self, holder: asyncio.Task[Any]) -> None:
        self._holder, self.job, self.used = None, None, time.monotonic()
        if not holder.cancelled():
            holder.exception()  # Its client may have gone, and asyncio would log it as unseen.


class Service:
    """Its coroutines all belong to one event loop."""

    def __init__(self, policy: Policy, capacity: Capacity) -> None:
        """Starts the first workers, so that a policy that cannot work is refused now."""
        allow_many_descriptors()
        self.capacity = capacity
        self._pools = Pools(ceiling.narrow(policy, {}), capacity.warm, for_client=True)
        self.queue = Queue(capacity, self._pools.refill)
        self._sessions: Owned[ClientSession] = Owned("sessions", lambda c: c.sessions, self.end)
        self.on_session_end: list[Callable[[ClientSession], None]] = []
        self.metrics = metrics = Metrics()
        metrics.watch("running", "Runs under way.", lambda: self.queue.running)
        metrics.watch("queued", "Runs that wait for their turn.", lambda: self.queue.waiting)
        metrics.watch("sessions", "Open sessions.", lambda: len(self._sessions.of_everyone()))
        for tier in _tiers(policy):
            self._pools.prepare(tier, "python")

    @property
    def ceiling(self) -> Policy:
        """The current user's."""
        return users.current().ceiling

    @property
    def tiers(self) -> Mapping[str, tuple[str, ...]]:
        return _tiers(self.ceiling)

    @property
    def sessions(self) -> Mapping[str, ClientSession]:
        """The current user's, by id. Looking here does not count as a use."""
        return self._sessions.mine

    async def run(self, order: SandboxRequest, job: Job) -> Result:
        """In a sandbox of its own."""
        return await self.perform(order, job, lambda: job.perform(self.start(order), last=True))

    async def run_in(self, session: ClientSession, job: Job, name: str | None = None) -> Result:
        """`name` is what its client may cancel it by."""

        def work(box: Session) -> Result:
            result = job.perform(box, last=False)
            session.runs += 1
            session.cpu_time += result.cpu_time
            return result

        return await self._occupy(
            session, job, work, lambda call: self.perform(session.order, job, call), name
        )

    async def between_runs(self, session: ClientSession, work: Callable[[Session], T]) -> T:
        """For what needs the sandbox to itself, such as a snapshot. It takes turns with runs."""
        job = Job(Work())
        return await self._occupy(session, None, work, lambda call: self._in_turn(job, call))

    async def perform(self, order: SandboxRequest, job: Job, work: Callable[[], Result]) -> Result:
        """Call `work` in a thread when its turn comes."""
        self._check(order)
        result = await self._in_turn(job, work)
        self.metrics.count(order.tier, order.language, result)
        return result

    async def open(
        self, order: SandboxRequest, notes: Any = None, labels: Mapping[str, str] | None = None
    ) -> ClientSession:
        self._check(order)
        self.queue.check_open()
        with self._sessions.room():
            box = await asyncio.to_thread(self._start_and_refill, order)
            order = replace(order, start=None)  # Or it would be held until the session ends.
            session = ClientSession(secrets.token_hex(16), order, box, notes, labels or {})
            self._sessions.mine[session.id] = session
        self._expire(session)
        return session

    def session(self, name: str) -> ClientSession:
        if session := self._sessions.mine.get(name):
            session.touch()
            return session
        raise Refusal(
            "not_found",
            f"there is no such session. It was closed, or lay unused for "
            f"{self.capacity.idle_timeout:g} s. Open a new one.",
        )

    async def on_files(self, method: Callable[..., T], *arguments: object) -> T:
        """Call one of a sandbox's file methods. It does not wait behind any run."""
        try:
            return await asyncio.to_thread(method, *arguments)
        except FumehoodError as error:
            raise for_client(error, "conflict") from None

    def end(self, session: ClientSession) -> asyncio.Future[None]:
        """The session is gone at once. Awaiting this waits for its worker too."""
        self._sessions.mine.pop(session.id, None)
        session.ended = True
        for forget in self.on_session_end:
            forget(session)
        if session.expiry:
            session.expiry.cancel()
        return asyncio.get_running_loop().run_in_executor(None, session.box.close)

    def close(self) -> None:
        self.queue.close()
        for session in self._sessions.of_everyone():
            session.box.close(wait=False)
        self._pools.close()

    def start(self, order: SandboxRequest) -> Session:
        """Blocks, so it is for another thread."""
        try:
            options = {**order.callbacks, "snapshot": order.start}
            box = self._pools.session(order.tier, order.language, order.policy, **options)
        except FumehoodError as error:
            raise for_client(error, "request" if order.start else "unavailable") from None
        if order.tier == "native" and users.current().name:
            # It can start processes, which go on between runs. They all inherit this.
            priority.set_niceness(box.worker.pid, priority.LOWEST)
        return box

    async def _in_turn(self, job: Job, work: Callable[[], T]) -> T:
        try:
            return await self.queue.run(job, work)
        except FumehoodError as error:
            raise for_client(error, "request") from None

    async def _occupy(
        self,
        session: ClientSession,
        run: Job | None,
        work: Callable[[Session], T],
        in_thread: Callable[[Callable[[], T]], Coroutine[Any, Any, T]],
        name: str | None = None,
    ) -> T:
        """If the client hangs up, `run` is stopped, and the session is busy until it has ended."""
        await session.wait_until_free()
        # Whichever gets this first decides: the thread that would begin, or the hang-up.
        first = threading.Lock()

        def begin() -> T:
            if not first.acquire(blocking=False):
                raise Refusal("conflict", "the client hung up")
            return work(session.box)

        holder = asyncio.create_task(in_thread(begin))
        session.hold(holder, run, name)
        try:
            return await asyncio.shield(holder)
        except asyncio.CancelledError:
            if run:
                run.stop()
            if first.acquire(blocking=False):
                holder.cancel()
            raise
        except Refusal as refusal:
            if refusal.kind == "request" and not session.box.alive:
                raise Refusal("conflict", str(refusal)) from None
            raise
        finally:
            del holder  # With an error in it, it would keep this frame and its snapshot in a cycle.

    def _check(self, order: SandboxRequest) -> None:
        if order.tier not in self.tiers:
            raise Refusal("policy", "tier: the operator's policy does not set allow_native")
        if order.language not in (languages := self.tiers[order.tier]):
            raise Refusal("request", f"the {order.tier} tier runs only {' and '.join(languages)}")

    def _expire(self, session: ClientSession) -> None:
        if (left := self.capacity.idle_timeout - session.idle) > 0:
            session.expiry = asyncio.get_running_loop().call_later(left, self._expire, session)
        else:
            self.end(session)

    def _start_and_refill(self, order: SandboxRequest) -> Session:
        try:
            return self.start(order)
        finally:
            self._pools.refill()


def _tiers(policy: Policy) -> Mapping[str, tuple[str, ...]]:
    return {tier: LANGUAGES[tier] for tier in LANGUAGES if tier == "wasm" or policy.allow_native}
