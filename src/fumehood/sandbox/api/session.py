"""A session: a guest whose state lasts from run to run.

This is the sandbox as the rest of fumehood uses it. `Sandbox` is its public face.
"""

from __future__ import annotations

import _thread
import sys
import time

from fumehood._base import proc
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.api.slot import WorkerSlot
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.events.recorder import Recorder
from fumehood.sandbox.policy.limits import read_limit
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.supervisor.outcome import crashed
from fumehood.sandbox.supervisor.output import Output
from fumehood.sandbox.supervisor.run import Input, Run
from fumehood.sandbox.supervisor.worker import Worker

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from socket import socket
    from typing import Self

    from fumehood.sandbox.api.background import Background
    from fumehood.sandbox.api.jobs import Job
    from fumehood.sandbox.broker.broker import Broker
    from fumehood.sandbox.broker.tools import Approve, Toolbox, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.protocol import Spec
    from fumehood.sandbox.snapshots.memory import BeforeCopying
    from fumehood.sandbox.snapshots.snapshot import Ledger, Snapshot
    from fumehood.sandbox.supervisor.files import Files
    from fumehood.sandbox.supervisor.outcome import RunOutcome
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
        if not isinstance(policy, Policy | None):
            raise PolicyError(f"expected a Policy, not {type(policy).__name__}. See Policy.load.")
        self.policy = policy = policy or Policy()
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
            return self._see_through(Run(work, order, seconds, output, Input(stdin), self._broker))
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
        from fumehood.sandbox.snapshots.snapshot import keep

        with self._copying:
            self._take_turn()
            try:
                self._check_not_over()
                snapshot = keep(self._slot.capture(before_copying), ledger)
                self._recorder.record("snapshot", snapshot=snapshot._id, size=snapshot.size)
                return snapshot
            finally:
                self._end_turn()

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from there in a new worker, even if the session was over."""
        state = self._slot.state_in(snapshot)
        self._take_turn()
        try:
            if self._closed:
                raise SandboxError("this sandbox is closed. Use Sandbox(policy, start=snapshot).")
            self._recorder.record("restore", snapshot=snapshot._id)
            self._slot.move_to(state)
            self._ended = None
        finally:
            self._end_turn()

    def fork(self) -> Session:
        """Its worker raises its walls while a large memory is being copied for it."""
        if self.policy.review:
            raise SandboxError("a sandbox under review cannot fork: its changes are its own")
        early: list[Worker] = []
        try:
            twin = Session(
                self.policy,
                on_event=self._on_event,
                language=self.tier.language,
                snapshot=self.snapshot(lambda image: early.append(self._slot.worker_for(image))),
                for_client=self._for_client,
                start=lambda spec: early.pop() if early else self._slot.another_worker(spec),
            )
        finally:
            for unused in early:
                unused.close()
        twin.toolbox = self.toolbox
        return twin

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

    def _see_through(self, run: Run) -> Result:
        self._recorder.run += 1
        self._recorder.deadline = time.monotonic() + run.seconds
        try:
            if self._recorder.active:
                from fumehood.sandbox.api import run_events

                fields = run_events.start_fields(run.work, run.seconds, self.tier, self.toolbox)
                self._recorder.record("start", **fields)
            outcome = self._slot.execute(run)
            self.lost, self.variables_lost = outcome.lost, run.variables_lost
            enforced = []
            if self._recorder.active or outcome.exit_code:
                from fumehood.sandbox.api.run_events import enforced_silently

                enforced = enforced_silently(self.tier)
            if outcome.exit_code and not outcome.reason:
                run.notes += filter(None, [self.tier.explain(run, outcome.exit_code, enforced)])
            if not self._ended:
                outcome = self._slot.recover(run, outcome)
            if not outcome.survives:
                self._ended = self._ended or outcome.reason or "the program ended its process"
            if outcome.exit_code and run.last_refusal:
                run.notes.append(run.last_refusal)
            for note in () if outcome.stopped_by else run.notes:
                outcome = outcome.with_note(note)
            result = self._result(run, outcome)
            if self._recorder.active:
                for event, fields in run_events.ending(self.policy, outcome, result, enforced):
                    self._recorder.record(event, **fields)
            return result
        except BaseException as error:  # Ctrl-C, or an error in one of the caller's callbacks.
            why = f"a run was interrupted by {type(error).__name__}"
            self.tier.kill()
            recovered = False
            try:
                recovered = not self._ended and self._slot.recover(run, crashed(why)).recovered
            finally:
                self._ended = self._ended or (None if recovered else why)
            try:
                self._recorder.record("interrupted", reason=why)
            except Exception:
                pass  # The error that is on its way to the caller matters more.
            raise

    def _result(self, run: Run, outcome: RunOutcome) -> Result:
        return Result(
            status=outcome.status,
            exit_code=outcome.exit_code,
            stdout_bytes=run.output.whole("stdout"),
            stderr_bytes=run.output.whole("stderr"),
            value=self._vault.for_caller().scrub_data(outcome.value),
            walls=list(self.worker.walls),
            approximate=self.approximate,
            stopped_by=outcome.stopped_by,
            reason=outcome.reason,
            session_alive=not (self._ended or run.work.last),
            duration=round(run.duration, 6),
            displays=run.output.displays(),
            recovered=outcome.recovered,
            cpu_time=round(run.cpu_time, 6),
            peak_memory=run.peak_memory,
            reused_worker=self.worker.spec.reused,
        )

    def _broker(self, run: Run) -> Broker:
        from fumehood.sandbox.broker.broker import Broker

        proc.fill_standard_streams()  # It will open sockets.
        toolbox = self.toolbox or self.set_tools(self.policy, {}, None)
        # The run holds its broker. If that held the run, its output would await the collector.
        supervisor, recorder, number = self._slot.supervisor, self._recorder, run.order.id

        def move_deadline(seconds: float) -> None:
            recorder.deadline = (recorder.deadline or 0) + seconds
            supervisor.move_deadline(number, seconds)

        return Broker(self.policy, toolbox, self._vault, recorder.record, move_deadline)
