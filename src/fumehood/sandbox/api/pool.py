"""`Pool`: fresh sandboxes from warm workers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from fumehood.sandbox.api.pools import Pools
from fumehood.sandbox.api.sandbox import Sandbox, sandbox_of
from fumehood.sandbox.api.session import PYTHON, language_for, policy_or_default
from fumehood.sandbox.api.turnover import Turnover, is_timeless
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.supervisor.reuse import check_reuse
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
        self.policy = policy_or_default(policy)
        options = {"tools": tools, "approve": approve, "on_event": on_event, "snapshot": start}
        pools = Pools(self.policy, size, reuse, **options)
        pools.prepare(tier, language)
        self._turnover = Turnover(
            pools,
            tier,
            language,
            # A worker that could serve again must not wait, or others are started in its place.
            most_spent=size if reuse == 1 else 1,
            # The caller may yet change its tools, and a restore must not be logged early.
            makes_ahead=tier == "wasm" and tools is None and not start and is_timeless(self.policy),
        )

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
        program, session = Program(code, inputs, last=True), self._turnover.take()
        try:
            return session.execute(program, stdin, timeout, on_output)
        finally:
            self._turnover.give_up(session)

    def tool_stubs(self) -> str:
        """As `Sandbox.tool_stubs`."""
        with self.sandbox() as box:
            return box.tool_stubs()

    def sandbox(self) -> Sandbox:
        """A fresh session, which the caller closes."""
        try:
            return sandbox_of(self._turnover.take())
        finally:
            self._turnover.refill()

    def close(self) -> None:
        """End the warm workers. Sandboxes that were handed out go on."""
        self._turnover.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
