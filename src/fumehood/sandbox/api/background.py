"""A session's jobs and exposed ports, and their events. A session makes this at their first use.

The loop's thread holds it, so it must not hold the session, which closes when it is dropped.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from queue import SimpleQueue
from typing import TYPE_CHECKING

from fumehood.sandbox.api import run_events
from fumehood.sandbox.api.jobs import Job
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.limits import read_limit
from fumehood.sandbox.protocol import Message, RunCommand, StartJob
from fumehood.sandbox.supervisor.output import Output
from fumehood.sandbox.supervisor.run import Input, Run
from fumehood.sandbox.tiers.native.jobs.monitor import JobMonitor
from fumehood.sandbox.tiers.native.jobs.ports import check_port
from fumehood.sandbox.tiers.native.jobs.state import JobState
from fumehood.sandbox.tiers.native.refusals import explain
from fumehood.sandbox.tiers.native.tier import NativeTier
from fumehood.sandbox.work import Command, Work, checked_size

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable

    from fumehood.sandbox.api.session import Session
    from fumehood.sandbox.api.slot import WorkerSlot
    from fumehood.sandbox.broker.broker import Broker
    from fumehood.sandbox.broker.secrets import Vault
    from fumehood.sandbox.broker.tools import Toolbox
    from fumehood.sandbox.events.recorder import Recorder
    from fumehood.sandbox.supervisor.outcome import RunOutcome

_LAST_EVENTS_SECONDS = 10
_LOSSLESS_BACKLOG = 1 << 16


class Background:
    def __init__(self, slot: WorkerSlot, vault: Vault, recorder: Recorder) -> None:
        if not isinstance(tier := slot.tier, NativeTier):
            raise SandboxError(
                'only the native tier has jobs and ports. Ask for it with tier="native"; '
                "it shares the host's kernel."
            )
        self._tier, self._supervisor, self._policy = tier, slot.supervisor, tier.policy
        self._vault, self._recorder = vault, recorder
        self._numbers = itertools.count(1)
        self._spare_number = 0  # Most runs leave nothing, and so do not use theirs.
        self._running: dict[int, JobState] = {}
        self._given: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
        self._toolbox: Toolbox | None = None
        self._last_account: Run | None = None
        # The log's lock and `on_event` may block, so the loop leaves its events to a thread.
        self._to_record: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._recording = threading.Thread(target=self._record_in_turn, daemon=True)
        if recorder.active:
            self._recording.start()
        self._monitor = tier.jobs = JobMonitor(tier, slot.supervisor, self)

    def start(
        self,
        session: Session,
        command: Command,
        size: tuple[int, int] | None,
        timeout: float | str | None,
        lossless: bool,
    ) -> Job:
        job = JobState(next(self._numbers), command, self._policy.output, self._vault)
        if size is not None:
            job.size = checked_size(size)
            command.env.setdefault("TERM", self._policy.env.get("TERM", "xterm-256color"))
        if timeout is not None:
            job.seconds = read_limit("timeout", timeout)
        if lossless:
            job.backlog, job.lossless = min(job.backlog, _LOSSLESS_BACKLOG), True
            job.output.limit += _LOSSLESS_BACKLOG << 5  # Room for what is left in its pipes.
        account = self._account(session)
        run = self._tier.order(command, self._vault.placeholders, job.number)
        assert isinstance(run, RunCommand)
        order = StartJob(id=run.id, argv=run.argv, env=run.env, cwd=run.cwd, tty=bool(job.size))
        self._record_start(job, None if timeout is None else job.seconds)
        self._running[job.number] = job
        self._monitor.start(job, order, account)
        with job.changed:
            job.changed.wait_for(lambda: job.launched or job.outcome)
        if job.outcome and not job.launched:
            raise SandboxError(job.outcome.reason or "cannot start a job")
        return self._public(job, session)

    def let_outlast(self, session: Session, work: Work) -> None:
        """Have what the next run leaves running go on as a job."""
        command = self._tier.command_for(work)
        self._spare_number = self._spare_number or next(self._numbers)
        job = JobState(self._spare_number, command, self._policy.output, self._vault)
        self._monitor.expect(work, job, self._account(session))

    def jobs(self, session: Session) -> list[Job]:
        return [self._public(job, session) for job in list(self._running.values())]

    def connect(self, port: int) -> socket.socket:
        check_port(port)
        return self._tier.ports(self._supervisor).connect(port)

    def announce_port(self, port: int) -> None:
        check_port(port)
        self._recorder.record("expose", port=port, host_port=None)

    def expose(self, port: int, host_port: int) -> int:
        check_port(port)
        check_port(host_port, "host_port", 0)
        ports = self._tier.ports(self._supervisor)
        listener = ports.listen(host_port)
        chosen: int = listener.getsockname()[1]
        try:
            self._recorder.record("expose", port=port, host_port=chosen)
        except BaseException:
            listener.close()
            raise
        ports.forward(listener, port)
        return chosen

    def await_events(self) -> None:
        """Once the loop is closed."""
        if self._recording.is_alive() and self._recording is not threading.current_thread():
            self._recording.join(_LAST_EVENTS_SECONDS)

    # For the monitor, in the loop.

    def adopted(self, job: JobState) -> None:
        def record() -> None:
            try:
                self._record_start(job, None)
            except Exception:
                self._monitor.kill(job)  # What cannot be recorded does not happen.

        self._running[job.number], self._spare_number = job, 0
        self._later(record)

    def limit_met(self, limit: str) -> None:
        event = run_events.limit_met(self._policy, limit)
        self._later(lambda: self._try_to_record([event]))

    def ended(self, job: JobState, outcome: RunOutcome) -> None:
        fields: dict[str, object] = {"job": job.number, "duration": round(job.duration, 6)}
        fields |= {name: getattr(outcome, name) for name in ("status", "exit_code", "stopped_by")}
        events = [("job_end", fields | {"dropped": job.output.dropped})]
        if outcome.limit:
            limit: dict[str, object] = {"limit": outcome.limit, "reason": outcome.reason}
            events.insert(0, ("limit", limit | {"job": job.number}))

        if outcome.exit_code and not outcome.stopped_by:
            refusal = self._last_account.last_refusal if self._last_account else None
            cause = explain(self._policy, outcome.exit_code, job.output.last_words, [])
            for note in filter(None, [cause, refusal]):
                outcome = outcome.with_note(note)

        def record() -> None:
            failure = self._try_to_record(events)
            self._running.pop(job.number, None)
            job.finish(outcome.with_note(failure) if failure else outcome)

        self._later(record)

    def closed(self) -> None:
        self._to_record.put(None)

    def _later(self, record: Callable[[], object]) -> None:
        if self._recorder.active:
            self._to_record.put(record)
        else:
            record()

    def _record_in_turn(self) -> None:
        while record := self._to_record.get():
            record()

    def _try_to_record(self, events: list[run_events.Event]) -> str | None:
        """For what has happened already. Returns why it could not be recorded."""
        try:
            for event, fields in events:
                self._recorder.record(event, **fields)
        except Exception as error:
            return f"its end was not recorded: {error}"
        return None

    def _record_start(self, job: JobState, seconds: float | None) -> None:
        if self._recorder.active:
            fields = run_events.start_fields(job.command, seconds, self._tier, self._toolbox)
            self._recorder.record("job_start", job=job.number, tty=bool(job.size), **fields)

    def _account(self, session: Session) -> Run:
        """A run that is never executed, and holds the budgets of requests made between runs."""
        self._toolbox = session.toolbox
        make = functools.partial(_broker, session.toolbox, self._tier, self._vault, self._recorder)
        nowhere = Output(0, self._vault, None)
        self._last_account = Run(Work(), Message(), 0, nowhere, Input(None), make)
        return self._last_account

    def _public(self, job: JobState, session: Session) -> Job:
        return self._given.setdefault(job.number, Job(job, self._monitor, session))


def _broker(
    toolbox: Toolbox | None, tier: NativeTier, vault: Vault, recorder: Recorder, _: Run
) -> Broker:
    from fumehood.sandbox.broker.broker import Broker
    from fumehood.sandbox.broker.tools import Toolbox

    record = functools.partial(recorder.record, between_runs=True)
    toolbox = toolbox or Toolbox(tier.policy, {}, None)
    return Broker(tier.policy, toolbox, vault, record, move_deadline=lambda _: None)
