"""Workers that are started ahead."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Self

from fumehood.sandbox.api.sandbox import Sandbox, sandbox_of
from fumehood.sandbox.api.session import PYTHON, Session, language_for
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.protocol import Spec
from fumehood.sandbox.supervisor.launcher import launcher
from fumehood.sandbox.supervisor.reuse import ReusableWorker, check_reuse
from fumehood.sandbox.supervisor.worker import Worker
from fumehood.sandbox.work import Program

if TYPE_CHECKING:
    from collections.abc import Mapping

    from fumehood.sandbox.broker.tools import Approve, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.snapshots.snapshot import Snapshot
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin

_LARGEST = 1024
_RUSH_SECONDS = 0.008
_GIVE_BACK_SECONDS = 0.5


class Pools:
    """The one registry of warm workers, `size` of each kind that has been asked for.

    The server, batches and `Pool` all start their sessions here. Safe from several threads.
    """

    def __init__(self, policy: Policy | None, size: int, reuse: int = 1, **options: Any) -> None:
        """`reuse` is that of `Pool`. `options` are those of `Session`, for every session."""
        self._policy, self._size, self._reuse, self._options = policy, size, reuse, options
        # By kind: the spec that its workers fit, whether they need a scratch folder, and them.
        self._kinds: dict[str, tuple[Spec, bool, deque[Worker]]] = {}
        self._lock = threading.Lock()
        self._owner = os.getpid()

    def prepare(self, tier: str, language: str) -> None:
        """Keep this kind warm from now on. A first sandbox shows any error now, and not later."""
        if self._policy and self._policy.workspace:
            return  # A worker has the workspace as it was at its start, so none is started ahead.
        kind = language if tier == "wasm" else tier  # A native worker serves both its languages.
        kind = "javascript" if kind == "typescript" else kind  # And so does that guest.
        if kind not in self._kinds:
            with Session(self._policy, tier=tier, language=language, **self._options) as first:
                needs_scratch = bool(first.worker.spec.scratch)
            with self._lock:
                self._kinds.setdefault(kind, (first.tier.spec, needs_scratch, deque()))
            self.refill()

    def session(
        self, tier: str, language: str, policy: Policy | None = None, **options: Any
    ) -> Session:
        """Under any policy. It is warm if that policy asks for the same walls. Refill later."""
        self.prepare(tier, language)
        options = self._options | options | {"tier": tier, "language": language}
        return Session(policy or self._policy, start=self._take, **options)

    def refill(self, *, held: int = 0) -> None:
        """`held` is how many warm workers the caller keeps for itself."""
        if os.getpid() != self._owner:
            return  # A fork may have copied the lock while it was held.
        with self._lock:
            for spec, needs_scratch, warm in self._kinds.values():
                warm_up = _is_keeping_up(warm)
                while len(warm) + held < self._size:
                    try:
                        scratch = launcher.new_scratch() if needs_scratch else None
                        warm.append(self._new(spec._with(scratch=scratch, warm_up=warm_up), warm))
                    except SandboxError:
                        return  # A finished run keeps its result. The next start reports the cause.

    def has_one_ready(self) -> bool:
        with self._lock:
            return any(warm and warm[0].greet_early() for *_, warm in self._kinds.values())

    def close(self, *, wait: bool = True) -> None:
        # The collector may call us with the lock held, and a fork may have copied it so.
        with self._lock if wait and os.getpid() == self._owner else threading.Lock():
            self._size = 0
            self._options = self._options | {"snapshot": None}  # It counts against a limit.
            workers = [warm.pop() for *_, warm in self._kinds.values() for _ in range(len(warm))]
        for worker in workers:
            worker.kill(wait=False)
        for worker in workers:
            worker.close(wait=wait)

    def __del__(self) -> None:
        self.close(wait=False)

    def _take(self, spec: Spec) -> Worker:
        if os.getpid() != self._owner:
            raise SandboxError("this pool belongs to the process that made it. Make another here.")
        with self._lock:
            if not self._size:
                raise SandboxError("this pool is closed")
            warm = next((each for fitted, _, each in self._kinds.values() if spec == fitted), None)
            if warm:
                return warm.popleft()
        return Worker(spec) if warm is None else self._new(spec, warm)

    def _new(self, spec: Spec, warm: deque[Worker]) -> Worker:
        if self._reuse == 1:
            return Worker(spec)
        pools = weakref.ref(self)  # Or its warm workers would keep a forgotten pool alive.

        def give_back(worker: ReusableWorker) -> None:
            # This very thread may hold the lock, if the collector or a signal closes a sandbox.
            if (owner := pools()) and owner._lock.acquire(timeout=_GIVE_BACK_SECONDS):
                try:
                    # Others were started while it was out, so there is room for twice the size.
                    if len(warm) < 2 * owner._size:
                        worker.renew(warm_up=_is_keeping_up(warm))
                        warm.append(worker)
                        return
                finally:
                    owner._lock.release()
            worker.close()

        return ReusableWorker(spec, self._reuse, give_back)


def _is_keeping_up(warm: deque[Worker]) -> bool:
    """A warm-up shortens a worker's first run, but adds to its whole cost: so not in a rush."""
    if warm and time.monotonic() - warm[-1].born < _RUSH_SECONDS:
        return False
    return not warm or (warm[0].greet_early() and warm[-1].greet_early())


class Pool:
    """Keeps `size` workers warm, for any number of threads.

    When none is warm, one more is started, so a busy pool never makes a caller wait for another.
    With `reuse` a worker serves up to that many sandboxes, each from a pristine state. That is
    quicker, but leaves only WebAssembly between them: see docs/security-model.md.
    The other arguments are those of `Sandbox`.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        size: int = 4,
        reuse: int = 1,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        language: str = PYTHON,
        tier: str = "wasm",
        start: Snapshot | None = None,
    ) -> None:
        if not isinstance(size, int) or not 1 <= size <= _LARGEST:
            raise SandboxError(f"a pool's size is between 1 and {_LARGEST}, not {size!r}")
        check_reuse(reuse, tier)
        language = language_for(language, start)
        self.policy, self._kind = Policy() if policy is None else policy, (tier, language)
        self._pools = Pools(
            self.policy,
            size,
            reuse,
            tools=tools,
            approve=approve,
            on_event=on_event,
            snapshot=start,
        )
        self._pools.prepare(*self._kind)
        # Ending a session and making the next take longer than a small program does, so a thread
        # does both. A session is not made ahead if that would log a restore early, or read secrets
        # or tools that the caller may yet take back.
        self._spent = SimpleQueue[tuple[Pool, Session] | None]()
        # A worker that could serve again must not wait there, or others are started in its place.
        self._most_spent = size if reuse == 1 else 1
        self._makes_ahead = (tier == "wasm" and tools is None) and not (
            self.policy.secrets or self.policy.workspace or start
        )
        self._ahead: deque[Session] = deque()
        self._chores = threading.Thread(
            None, _do_chores, "fumehood-pool", [self._spent], daemon=True
        )
        self._chores.start()
        self._end_chores = weakref.finalize(self, self._spent.put, None)

    def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, object] | None = None,
        stdin: Stdin = None,
        timeout: float | str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Run one program in a fresh sandbox. The arguments are those of `Sandbox.run`."""
        program, session = Program(code, inputs, last=True), self._session()
        try:
            return session.execute(program, stdin, timeout, on_output)
        finally:
            self._replace_soon(session)

    def tool_stubs(self) -> str:
        """As `Sandbox.tool_stubs`."""
        with self.sandbox() as box:
            return box.tool_stubs()

    def sandbox(self) -> Sandbox:
        """A fresh session, which the caller closes."""
        try:
            return sandbox_of(self._session())
        finally:
            self._pools.refill(held=len(self._ahead))

    def close(self) -> None:
        """End the warm workers. Sandboxes that were handed out go on."""
        self._pools.close()
        self._end_chores()
        self._chores.join()
        with suppress(Empty):  # Other threads may take from these too.
            while True:
                if chore := self._spent.get_nowait():  # From a run that ended just now.
                    chore[1].close()
        with suppress(IndexError):
            self._ahead.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _session(self) -> Session:
        with suppress(IndexError):
            if (session := self._ahead.pop()).alive:
                return session
            session.close(wait=False)
        return self._pools.session(*self._kind)

    def _replace_soon(self, spent: Session) -> None:
        """In the background, unless that has fallen behind, so that spent workers never pile up."""
        if self._spent.qsize() < self._most_spent and self._end_chores.alive:
            self._spent.put((self, spent))
        else:
            spent.close(wait=False)
            self._pools.refill(held=len(self._ahead))

    def _replace(self, spent: Session) -> None:
        spent.close(wait=False)
        if self._makes_ahead and not self._ahead and self._pools.has_one_ready():
            self._ahead.append(self._pools.session(*self._kind))
        self._pools.refill(held=len(self._ahead))


def _do_chores(spent: SimpleQueue[tuple[Pool, Session] | None]) -> None:
    while chore := spent.get():
        with suppress(SandboxError, OSError):  # The next run reports the cause.
            Pool._replace(*chore)
        del chore  # Between chores this thread must not keep the pool alive.
