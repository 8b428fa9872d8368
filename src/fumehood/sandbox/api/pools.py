"""Workers that are started ahead."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from typing import Any

from fumehood.sandbox.api.session import Session
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.protocol import Spec
from fumehood.sandbox.supervisor.launcher import launcher
from fumehood.sandbox.supervisor.reuse import ReusableWorker
from fumehood.sandbox.supervisor.worker import Worker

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
