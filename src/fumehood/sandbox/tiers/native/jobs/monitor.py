"""Sees a session's jobs through, on its loop, which from the first job on has its own thread."""

from __future__ import annotations

import errno
import signal
import threading
import time
from typing import TYPE_CHECKING, Protocol

from fumehood.sandbox import protocol
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import ProtocolError
from fumehood.sandbox.supervisor import outcome as outcomes
from fumehood.sandbox.tiers.native.jobs.limits import JobLimits
from fumehood.sandbox.tiers.native.jobs.streams import JobStreams

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.supervisor.outcome import RunOutcome
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.supervisor.supervisor import Supervisor
    from fumehood.sandbox.tiers.native.jobs.state import JobState
    from fumehood.sandbox.tiers.native.tier import NativeTier
    from fumehood.sandbox.work import Work

_KILLED = 128 + signal.SIGKILL
_BLAME_SECONDS = 1.0  # A job that is killed this soon after the kernel ran out of memory.
_NO_TERMINAL = "the sandbox has all the terminals that it may"
SESSION_ENDED = outcomes.cancelled()._with(reason="the session ended")
_SANDBOX_DIED = outcomes.crashed("the sandbox died under it")


class Observer(Protocol):
    """Told from the loop, so it must not block."""

    def adopted(self, job: JobState) -> None:
        """What a run has left behind is now a job."""

    def limit_met(self, limit: str) -> None:
        """The kernel has refused the guest a process, or has killed one for its memory."""

    def ended(self, job: JobState, outcome: RunOutcome) -> None:
        """It must see to it that `job.finish` is called."""

    def closed(self) -> None:
        """Nothing more will come."""


class JobMonitor:
    def __init__(self, tier: NativeTier, supervisor: Supervisor, observer: Observer) -> None:
        self._tier, self._supervisor, self._observer = tier, supervisor, observer
        self._loop, self._policy = supervisor.loop, tier.policy
        self._streams: dict[JobState, JobStreams] = {}
        self._cpu_before: dict[JobState, float] = {}  # Of the jobs that are running.
        self._expected: tuple[Work, JobState, Run] | None = None
        self._of_run: JobState | None = None  # What the run may leave behind.
        self._limits: JobLimits | None = None
        self._told: set[str] = set()
        self._lock = threading.RLock()  # Guards the next two.
        self._waiting: list[JobState] = []  # For the loop to start them.
        self._closed = False
        self._loop.at_close(self._close)

    # For any thread.

    def start(self, job: JobState, order: protocol.StartJob, account: Run) -> None:
        """`account` pays for the requests that jobs make between runs, from now on."""
        with self._lock:
            if self._closed:
                raise SandboxError("this session is over. Start a new sandbox.")
            self._waiting.append(job)
        self._supervisor.detach()
        self._loop.submit(lambda: self._start(job, order, account))

    def expect(self, work: Work, job: JobState, account: Run) -> None:
        """Before `work` is run: what it leaves running is to become `job`."""
        self._expected = work, job, account

    def number_for(self, work: Work) -> int:
        expected = self._expected
        return expected[1].number if expected and expected[0] is work else 0

    def kill(self, job: JobState) -> None:
        self.signal(job, signal.SIGKILL)

    def signal(self, job: JobState, number: int) -> None:
        def in_loop() -> None:
            if number == signal.SIGKILL:
                self._stop(job, outcomes.cancelled()._with(exit_code=_KILLED, reason="killed"))
            elif job in self._cpu_before:
                self._supervisor.send(protocol.SignalJob(id=job.number, signal=number))

        self._loop.submit(in_loop)

    def with_streams(self, job: JobState, action: Callable[[JobStreams], None]) -> None:
        self._loop.submit(lambda: action(self._streams[job]) if job in self._streams else None)

    # For the supervisor and the tier, in the loop.

    @property
    def active(self) -> bool:
        return bool(self._cpu_before)

    @property
    def is_ahead_of_its_share(self) -> bool:
        return bool(self.active and self._limits and self._limits.is_ahead_of_its_share)

    def lend_outputs(self, run: Run) -> list[int]:
        """For a run that may leave a job behind: outputs that can outlast it."""
        expected, self._expected = self._expected, None
        if not expected or expected[0] is not run.work:
            return []
        _, job, account = expected

        def divert(stream: str, data: bytes) -> None:
            run.output.add(stream, data)
            job.output.note_earlier(stream, data)
            if run.output.overflowed:
                self._supervisor.check_cancelled()

        self._streams[job] = streams = JobStreams(job, self._loop, self._tier.terminals)
        self._of_run, streams.diverted, job.input_closed = job, divert, True
        self._tier.proxy.serve_jobs(account, self._supervisor, self.stop_all)
        return streams.far_ends[1:]

    def collect_output(self) -> None:
        if self._of_run in self._streams:
            self._streams[self._of_run].drain()

    def take(self, report: protocol.Report) -> bool:
        """Returns whether the report was only for us."""
        if isinstance(report, protocol.JobEnded):
            self._on_ended(report)
        elif isinstance(report, protocol.LeftRunning):
            self._on_left_running(report.id)
        else:
            if isinstance(report, protocol.Finished):
                self._on_run_finished()
            return False
        return True

    def stop_all(self, limit: str) -> None:
        for job in self._cpu_before:
            self._stop(job, outcomes.over_limit(self._policy, limit))

    # The rest runs in the loop too.

    def _start(self, job: JobState, order: protocol.StartJob, account: Run) -> None:
        with self._lock:
            if self._closed:
                return
            self._waiting.remove(job)
        try:
            self._streams[job] = streams = JobStreams(job, self._loop, self._tier.terminals)
        except OSError as error:
            cause = _NO_TERMINAL if error.errno == errno.ENOSPC else error.strerror
            self._observer.ended(job, outcomes.crashed(f"cannot start a job: {cause}"))
            return
        self._tier.proxy.serve_jobs(account, self._supervisor, self.stop_all)
        self._admit(job)
        self._supervisor.send(order, *streams.far_ends)

    def _admit(self, job: JobState) -> None:
        if not self._limits:
            self._limits = JobLimits(self._supervisor, self._policy, *self._tier.new_gauges())
            self._loop.watch(self._tier.process_1, self._close)
        if not self.active:
            self._limits.begin()
        self._cpu_before[job] = self._limits.cpu_time
        self._told.clear()
        self._look_again()
        with job.changed:
            job.launched = True
            job.changed.notify_all()

    def _look(self) -> None:
        assert self._limits
        if limit := self._limits.look():
            self.stop_all(limit)
        for job, before in self._cpu_before.items():
            if self._limits.cpu_time - before > self._policy._limit("cpu_time"):
                self._stop(job, outcomes.over_limit(self._policy, "cpu_time"))
            elif time.monotonic() - job.started > job.seconds:
                self._stop(job, outcomes.timed_out(job.seconds))
        self._tell_of_limits_met()
        self._look_again()

    def _look_again(self) -> None:
        assert self._limits
        deadlines = (job.started + job.seconds for job in self._cpu_before if not job.stopping)
        self._loop.call_at(min([self._limits.next_look, *deadlines]), self._look)

    def _tell_of_limits_met(self) -> None:
        """Each once from one job's start to the next, or a guest could fill the event log."""
        assert self._limits
        for limit in self._limits.held_by_the_kernel() - self._told:
            self._told.add(limit)
            self._observer.limit_met(limit)

    def _stop(self, job: JobState, outcome: RunOutcome) -> None:
        if job in self._cpu_before and not job.stopping:
            job.stopping = outcome
            self._supervisor.send(protocol.SignalJob(id=job.number, signal=int(signal.SIGKILL)))

    def _on_left_running(self, number: int) -> None:
        job, run = self._of_run, self._supervisor.run
        if not (job and run and job.number == number) or job.launched:
            raise ProtocolError("a job out of turn")
        run.notes.append(f"what it left running goes on as job {number}")
        self._admit(job)
        self._observer.adopted(job)
        self._supervisor.detach()

    def _on_run_finished(self) -> None:
        self.collect_output()
        if self.active and self._limits:
            self._limits.read_meter()  # While the run is there to pay for it.
        job, self._of_run = self._of_run, None
        if job in self._cpu_before:
            self._streams[job].diverted = None
        elif job in self._streams:
            self._release(job)

    def _on_ended(self, report: protocol.JobEnded) -> None:
        job = next((each for each in self._cpu_before if each.number == report.id), None)
        numbers = report.body.split()
        if not (job and len(numbers) == 2 and all(n.isdigit() and len(n) < 9 for n in numbers)):
            raise ProtocolError("a job's end out of turn")
        assert self._limits
        status, leftovers = map(int, numbers)
        outcome = job.stopping or outcomes.exited(min(status, 255))
        self._limits.read_meter()
        self._limits.look_at_processes()
        job.cpu_time = max(self._limits.cpu_time - self._cpu_before.pop(job), 0.0)
        self._release(job)
        limit = None
        if not self.active:
            self._loop.cancel(self._look)
            limit = self._limits.end(settle=not outcome.limit)
        if status == _KILLED and time.monotonic() - self._limits.last_memory_kill < _BLAME_SECONDS:
            limit = "memory"
        self._tell_of_limits_met()
        if limit and not outcome.stopped_by:
            outcome = outcomes.over_limit(self._policy, limit)
        elif leftovers and not outcome.stopped_by:
            outcome = outcome._with(reason=outcomes.leftovers_killed(leftovers))
        self._end(job, outcome._with(survives=True))

    def _release(self, job: JobState) -> None:
        streams = self._streams[job]
        # Were they closed while they wait to be sent, others with their numbers would go instead.
        if not self._closed and self._supervisor.is_sending(streams.far_ends):
            raise ProtocolError("the end of a job that it had not been given")
        streams.drain()
        self._streams.pop(job).close()
        if not self._streams:
            self._tier.proxy.stop_serving_jobs()
        elif job.stopping:
            self._tier.proxy.drop_orphans()

    def _end(self, job: JobState, outcome: RunOutcome) -> None:
        job.duration = time.monotonic() - job.started
        self._observer.ended(job, outcome)

    def _close(self) -> None:
        """The sandbox is dead, or about to be. In the loop, or else after its last turn."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        self._loop.cancel(self._look)
        self._loop.unwatch(self._tier.process_1)
        outcome = SESSION_ENDED if self._tier.worker.was_ended_by_us else _SANDBOX_DIED
        if self.active:
            self._tier.kill()  # So that no job is called ended while it runs.
        for job in {*self._streams, *self._cpu_before, *self._waiting}:
            if job in self._streams:
                self._release(job)
            if job.launched or job is not self._of_run:
                self._end(job, job.stopping or outcome)
        self._cpu_before.clear()
        self._observer.closed()
