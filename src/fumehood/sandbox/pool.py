"""Workers that are started ahead, and used once each."""

from __future__ import annotations

import os
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.process.launcher import launcher
from fumehood.sandbox.process.worker import Worker
from fumehood.sandbox.request import Program
from fumehood.sandbox.session import Sandbox

if TYPE_CHECKING:
    from collections.abc import Mapping

    from fumehood.sandbox.broker.tools import Approve, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.output import OnOutput
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.stdin import Stdin

_LARGEST = 1024


class Pool:
    """Keeps `size` workers warm, for any number of threads. No worker serves two sandboxes.

    When none is warm, one more is started, so a busy pool never makes a caller wait for another.
    The other arguments are those of `Sandbox`.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        size: int = 4,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        language: str = "python",
        tier: str = "wasm",
    ) -> None:
        if not isinstance(size, int) or not 1 <= size <= _LARGEST:
            raise SandboxError(f"a pool's size is between 1 and {_LARGEST}, not {size!r}")
        self._warm: deque[Worker] = deque()
        self._lock = threading.Lock()
        self._owner = os.getpid()
        self._size = size
        # Ending a worker and asking for the next take longer than a small program does.
        self._chores = ThreadPoolExecutor(1, "fumehood-pool")
        self._room_for_chores = threading.Semaphore(size)
        self._options: dict[str, Any] = {"tools": tools, "approve": approve, "on_event": on_event}
        self._options |= {"language": language, "tier": tier}
        # A first sandbox shows any error now, and not at the first run.
        with Sandbox(policy, **self._options) as first:
            self.policy = first.policy
            # Where namespaces are forbidden, each worker needs a host folder for its /tmp.
            self._needs_scratch = bool(first._worker.spec.get("scratch"))
        self._spec = first._driver.tier.spec(self.policy, language)
        self._refill()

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
        program, box = Program(code, inputs, last=True), self._sandbox(self.policy)
        try:
            return box._execute(program, stdin, timeout, on_output)
        finally:
            self._replace_soon(box)

    def sandbox(self) -> Sandbox:
        """A fresh session, which the caller closes."""
        try:
            return self._sandbox(self.policy)
        finally:
            self._refill()

    def close(self) -> None:
        """End the warm workers. Sandboxes that were handed out go on."""
        with self._lock:
            self._size = 0
            workers, self._warm = self._warm, deque()
        self._chores.shutdown()
        for worker in workers:
            worker.interrupt()
        for worker in workers:
            worker.kill()
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        for worker in getattr(self, "_warm", ()):
            worker.close()

    def _sandbox(self, policy: Policy, **options: Any) -> Sandbox:
        """A sandbox under any policy. It is warm if that policy asks for the same walls."""
        return Sandbox(policy, **self._options | options, _start=self._take)

    def _take(self, spec: dict[str, Any]) -> Worker:
        if os.getpid() != self._owner:
            raise SandboxError("this pool belongs to the process that made it. Make another here.")
        with self._lock:
            if not self._size:
                raise SandboxError("this pool is closed")
            if self._warm and spec == self._spec:
                return self._warm.popleft()
        return Worker(spec)

    def _replace_soon(self, spent: Sandbox) -> None:
        """In the background, unless that has fallen behind, so that spent workers never pile up."""
        if self._room_for_chores.acquire(blocking=False):
            try:
                chore = self._chores.submit(self._replace, spent)
                chore.add_done_callback(lambda _: self._room_for_chores.release())
                return
            except RuntimeError:
                pass  # The pool, or the interpreter, is closing.
        self._replace(spent)

    def _replace(self, spent: Sandbox) -> None:
        spent._close(wait=False)
        self._refill()

    def _refill(self) -> None:
        if os.getpid() != self._owner:
            return  # A fork may have copied the lock while it was held.
        with self._lock:
            while len(self._warm) < self._size:
                try:
                    scratch = {"scratch": launcher.new_scratch()} if self._needs_scratch else {}
                    self._warm.append(Worker(self._spec | scratch | {"warm_up": True}))
                except (SandboxError, OSError):
                    return  # A finished run keeps its result. The next start reports the cause.
