"""A session: a guest whose state lasts from run to run.

This is the sandbox as the rest of fumehood uses it. `Sandbox` is its public face. The rest of
its work is in `running`, `branching`, `background` and `reviewing`, which share its private state.
"""

from __future__ import annotations

import _thread
import sys

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.api.running import broker_for, see_through
from fumehood.sandbox.api.slot import WorkerSlot
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.events.recorder import Recorder
from fumehood.sandbox.policy.limits import read_limit
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.supervisor.output import Output
from fumehood.sandbox.supervisor.run import Input, Run
from fumehood.sandbox.supervisor.worker import Worker

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from socket import socket
    from typing import Self

    from fumehood.sandbox.api.background import Background
    from fumehood.sandbox.api.jobs import Job
    from fumehood.sandbox.broker.tools import Approve, Toolbox, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.protocol import Spec
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.snapshots.memory import BeforeCopying
    from fumehood.sandbox.snapshots.snapshot import Ledger, Snapshot
    from fumehood.sandbox.supervisor.files import Files
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin
    from fumehood.sandbox.tiers.interface import Tier
    from fumehood.sandbox.work import Command, Work
    from fumehood.sandbox.workspace.change import Change


class _Default(str):
    """Equal to its text, but not what a caller has said."""


# Where no language is named, it is this one, or that of the snapshot to start from.
PYTHON: str = _Default("python")


def language_for(language: str, snapshot: Snapshot | None) -> str:
    if snapshot is None:
        return str(language) if language is PYTHON else language
    from fumehood.sandbox.snapshots.snapshot import state_of

    own = state_of(snapshot).language
    return own if language is PYTHON else language


def policy_or_default(policy: Policy | None) -> Policy:
    if not isinstance(policy, Policy | None):
        raise PolicyError(f"expected a Policy, not {type(policy).__name__}. See Policy.load.")
    return policy or Policy()


class Session:
    def __init__(
        self,
        policy: Policy | None = None,
        *,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        language: str = PYTHON,
        tier: str = "wasm",
        snapshot: Snapshot | None = None,
        for_client: bool = False,
        start: Callable[[Spec], Worker] = Worker,
    ) -> None:
        """`for_client` says that the caller, such as a daemon's client, may not learn the secrets.

        `start` gives a worker for a spec, and `snapshot` is what `Sandbox` calls `start`. The other
        arguments are those of `Sandbox`.
        """
        self.policy = policy = policy_or_default(policy)
        self._vault = Vault(policy, for_client=for_client)
        self._recorder = Recorder(policy.event_log, on_event, self._vault, policy._user)
        self.toolbox: Toolbox | None = None
        if tools or policy.tools:
            self.set_tools(policy, tools or {}, approve)
        # Held for the whole of a run, and while the worker's descriptors are given up.
        self._busy = _thread.allocate_lock()
        self._copying = _thread.RLock()  # Threads that fork one sandbox wait for each other.
        self._making_background = _thread.allocate_lock()
        self._work: Work | None = None
        self._background: Background | None = None
        self._ended: str | None = None
        self._closed = False
        # Whether its last run crashed through the host's fault, and is worth another try.
        self.lost = False
        self.variables_lost = False  # Whether a native interpreter died in its last run.
        self._on_event, self._for_client = on_event, for_client
        language = language_for(language, snapshot)
        self._slot = WorkerSlot(policy, tier, language, self._vault, snapshot, start)
        if snapshot:
            self._recorder.record("restore", snapshot=snapshot._id)

    @property
    def tier(self) -> Tier:
        return self._slot.tier

    @property
    def worker(self) -> Worker:
        return self._slot.tier.worker

    @property
    def approximate(self) -> list[str]:
        return list(self._slot.supervisor.approximate)

    def set_tools(self, policy: Policy, tools: Tools, approve: Approve | None) -> Toolbox:
        """For the runs from now on."""
        from fumehood.sandbox.broker.tools import Toolbox

        self.toolbox = Toolbox(policy, tools, approve)
        return self.toolbox

    def tool_stubs(self, *, passed: bool = True) -> str:
        """Without `passed`, only of the tools whose function the policy names."""
        from fumehood.sandbox.broker.stubs import stubs

        if not (toolbox := self.toolbox):
            return ""
        tools = (
            each for name, each in toolbox.tools.items() if passed or name not in toolbox.passed
        )
        return stubs(tools, self.tier.language)

    def execute(
        self,
        work: Work,
        stdin: Stdin = None,
        timeout: float | str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """The arguments are those of `Sandbox.run`."""
        seconds = self._seconds(timeout)
        self._take_turn()
        try:
            self._work = work  # Before the check, so that `end` either fails it or cancels it.
            self._check_not_over()
            work.context = {
                "tools": self.toolbox.declarations if self.toolbox else [],
                "typescript": self.tier.language == "typescript",
            }
            if self.tier.keeps_leftovers(work) and not work.last:
                self._in_background().let_outlast(self, work)
            order = self._slot.prepare(work)
            output = Output(self.policy.output, self._vault, on_output)
            run = Run(work, order, seconds, output, Input(stdin), lambda run: broker_for(self, run))
            return see_through(self, run)
        finally:
            self._work = None
            self._end_turn()

    def execute_last(
        self,
        work: Work,
        stdin: Stdin = None,
        timeout: float | str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Execute, and close without waiting for the worker's memory to be freed."""
        work.last = True
        try:
            return self.execute(work, stdin, timeout, on_output)
        finally:
            self.close(wait=False)

    def start(
        self,
        command: Command,
        *,
        tty: bool = False,
        size: tuple[int, int] = (24, 80),
        timeout: float | str | None = None,
        lossless: bool = False,
    ) -> Job:
        """For any thread. A `lossless` job waits for its reader, and so drops no output."""
        background, terminal = self._in_background(), size if tty else None
        if not self._slot.workspace:
            return background.start(self, command, terminal, timeout, lossless)
        with self._slot.workspace.in_use():
            return background.start(self, command, terminal, timeout, lossless)

    @property
    def jobs(self) -> list[Job]:
        return self._background.jobs(self) if self._background else []

    def expose(self, port: int, host_port: int = 0) -> int:
        return self._in_background().expose(port, host_port)

    def announce_port(self, port: int) -> None:
        """Record that the caller will `connect` to it for others, as a daemon does."""
        self._in_background().announce_port(port)

    def connect(self, port: int) -> socket:
        """One connection to the guest's port, for the caller to close. Raises `OSError`."""
        return self._in_background().connect(port)

    def snapshot(
        self, before_copying: BeforeCopying | None = None, ledger: Ledger | None = None
    ) -> Snapshot:
        """It counts against `ledger`, or else against the limit of the whole process."""
        from fumehood.sandbox.api import branching

        return branching.snapshot(self, before_copying, ledger)

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from there in a new worker, even if the session was over."""
        from fumehood.sandbox.api import branching

        branching.restore(self, snapshot)

    def fork(self) -> Session:
        from fumehood.sandbox.api import branching

        return branching.fork(self)

    def cancel(self, work: Work | None = None) -> None:
        """Stop that work, even before it has begun, or else the current run. For any thread."""
        if (work := work or self._work) and self.worker.is_ours:
            work.cancelled = True
            self._slot.supervisor.check_cancelled()

    def end(self, why: str) -> None:
        """End the session from any thread, whether its run has begun or not. Its files stay."""
        self._ended = why
        self.cancel()
        self.worker.kill(wait=False)

    @property
    def alive(self) -> bool:
        return self._ended is None and self._slot.alive

    @property
    def files(self) -> Files:
        from fumehood.sandbox.supervisor.files import Files

        if self._closed:
            raise SandboxError("this sandbox is closed, and its files are gone")
        self.check_ours()
        return Files(self.policy, self.worker, self._slot.workspace)

    def changes(self) -> list[Change]:
        from fumehood.sandbox.api.reviewing import review_of

        with review_of(self) as review:
            return [change for change, _ in review.differences()]

    def apply(self, paths: Iterable[str] | None = None, *, protected: bool = True) -> list[Change]:
        """Without `protected`, as for a daemon's client, no protected change may be named."""
        from fumehood.sandbox.api.reviewing import review_of

        with review_of(self, still=True) as review:
            return review.apply(paths, protected=protected, before=self._record_apply)

    def _record_apply(self, changes: list[Change]) -> None:
        named = [change.path for change in changes if change.protected]
        self._recorder.record("apply", changes=len(changes), protected=named)

    def close(self, *, wait: bool = True) -> None:
        self._closed = True
        if self.worker.spec.reused and not self._ended and self._busy.acquire(blocking=False):
            try:
                self._ended = "it was closed"
                self._slot.pass_on()
            finally:
                self._busy.release()
        self.end("it was closed")
        # A run that is under way, perhaps in this very thread, releases the worker as it ends.
        if self._busy.acquire(blocking=False):
            try:
                self._slot.close(wait=wait)
            finally:
                self._busy.release()
            if self._background and wait:
                self._background.await_events()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # At exit the fork parent has cleared up, and the loop's thread may be frozen in a lock.
        if hasattr(self, "_slot") and not (self._closed or sys.is_finalizing()):
            self._ended = "it was dropped"  # Its worker is not passed on, which takes a lock.
            self.close(wait=False)

    def _seconds(self, timeout: float | str | None) -> float:
        if timeout is None:
            return self.policy.timeout
        seconds = read_limit("timeout", timeout)
        if seconds > self.policy.timeout:
            raise PolicyError(f"timeout: the policy allows at most {self.policy.timeout:g} s")
        return seconds

    def _in_background(self) -> Background:
        from fumehood.sandbox.api.background import Background

        self.check_ours()
        self._check_not_over()
        with self._making_background:
            if not self._background:
                self._background = Background(self._slot, self._vault, self._recorder)
        if not self.worker.alive:
            raise SandboxError("this session is over: its worker has gone. Start a new sandbox.")
        return self._background

    def _take_turn(self) -> None:
        self.check_ours()
        if not self._busy.acquire(blocking=False):
            if self._closed:
                raise SandboxError("this session is over: it was closed. Start a new sandbox.")
            raise SandboxError("this sandbox is running already. Use one sandbox for each thread.")

    def _end_turn(self) -> None:
        self._busy.release()
        if self._closed:
            self.close(wait=False)

    def check_ours(self) -> None:
        if not self.worker.is_ours:
            raise SandboxError("this sandbox belongs to the process that made it. Make one here.")

    def _check_not_over(self) -> None:
        if self._ended:
            raise SandboxError(f"this session is over: {self._ended}. Start a new sandbox.")
