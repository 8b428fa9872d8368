"""The sandbox as a service: warm workers, a queue and sessions. It knows neither HTTP nor MCP."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fumehood._base.errors import FumehoodError
from fumehood._base.proc import allow_many_descriptors
from fumehood.sandbox.api.pool import Pools
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.tiers.interface import LANGUAGES
from fumehood.server import ceiling, users
from fumehood.server.capacity import Capacity
from fumehood.server.metrics import Metrics
from fumehood.server.owned import Owned
from fumehood.server.queue import Job, Queue
from fumehood.server.refusal import Refusal, for_client

T = TypeVar("T")


@dataclass(frozen=True)
class SandboxRequest:
    """The sandbox that a client asks for."""

    policy: Policy
    """From `ceiling.narrow`."""
    language: str = "python"
    tier: str = "wasm"
    callbacks: Mapping[str, Any] = field(default_factory=dict)
    """The `tools`, `approve` and `on_event` of `Sandbox`."""


@dataclass(eq=False)
class ClientSession:
    id: str
    order: SandboxRequest
    box: Session
    notes: Any
    """Whatever the front end that opened it keeps with it."""
    job: Job | None = None
    used: float = field(default_factory=time.monotonic)
    expiry: asyncio.TimerHandle | None = None

    def check_free(self) -> None:
        if self.job:
            raise Refusal("conflict", "this session is running already. Wait, or cancel that run.")


class Service:
    """Its coroutines all belong to one event loop."""

    def __init__(self, policy: Policy, capacity: Capacity) -> None:
        """Starts the first workers, so that a policy that cannot work is refused now."""
        allow_many_descriptors()
        self.capacity = capacity
        self._pools = Pools(ceiling.narrow(policy, {}), capacity.warm, for_client=True)
        self.queue = Queue(capacity, self._pools.refill)
        self._sessions: Owned[ClientSession] = Owned("sessions", lambda c: c.sessions, self.end)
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

    async def run(self, order: SandboxRequest, job: Job) -> Result:
        """In a sandbox of its own."""
        return await self.perform(order, job, lambda: job.perform(self.start(order), last=True))

    async def run_in(self, session: ClientSession, job: Job) -> Result:
        session.check_free()
        session.job = job
        try:
            box = session.box
            return await self.perform(session.order, job, lambda: job.perform(box, last=False))
        except Refusal as refusal:
            if refusal.kind == "request" and not session.box.alive:
                raise Refusal("conflict", str(refusal)) from None
            raise
        finally:
            session.job, session.used = None, time.monotonic()

    async def perform(self, order: SandboxRequest, job: Job, work: Callable[[], Result]) -> Result:
        """Call `work` in a thread when its turn comes."""
        self._check(order)
        try:
            result = await self.queue.run(job, work)
        except FumehoodError as error:
            raise for_client(error, "request") from None
        self.metrics.count(order.tier, order.language, result)
        return result

    async def open(self, order: SandboxRequest, notes: Any = None) -> ClientSession:
        self._check(order)
        self.queue.check_open()
        with self._sessions.room():
            box = await asyncio.to_thread(self._start_and_refill, order)
            session = ClientSession(secrets.token_hex(16), order, box, notes)
            self._sessions.mine[session.id] = session
        self._expire(session)
        return session

    def session(self, name: str) -> ClientSession:
        if session := self._sessions.mine.get(name):
            session.used = time.monotonic()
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
            return self._pools.session(order.tier, order.language, order.policy, **order.callbacks)
        except FumehoodError as error:
            raise for_client(error, "unavailable") from None

    def _check(self, order: SandboxRequest) -> None:
        if order.tier not in self.tiers:
            raise Refusal("policy", "tier: the operator's policy does not set allow_native")
        if order.language not in (languages := self.tiers[order.tier]):
            raise Refusal("request", f"the {order.tier} tier runs only {' and '.join(languages)}")

    def _expire(self, session: ClientSession) -> None:
        unused = 0 if session.job else time.monotonic() - session.used
        if (left := self.capacity.idle_timeout - unused) > 0:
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
