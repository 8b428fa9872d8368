"""Sees a session's runs through, on its loop, and holds each to its limits.

Nothing here waits for the caller or for the fork parent. Output is handed over through `Output`,
and tools, requests and events take place in the broker's threads.
"""

from __future__ import annotations

import errno
import select
import time

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox import protocol
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import NEVER, ProtocolError
from fumehood.sandbox.supervisor import outcome as outcomes
from fumehood.sandbox.supervisor.limits import PolledLimits
from fumehood.sandbox.supervisor.loop import Loop

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fumehood.sandbox.broker.task import BrokerTask
    from fumehood.sandbox.supervisor.outcome import RunOutcome
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.tiers.interface import Tier

_LOOK_EVERY = 0.01
_TIME_TO_LEAVE_A_LIMIT = 0.03
_MOST_OPEN_REQUESTS = 1  # A guest's one import blocks until its reply.
# A pipe holds 1 MiB at the most, unless root says otherwise.
_READS_TO_EMPTY_A_PIPE = 64


class Supervisor:
    def __init__(self, tier: Tier, before: Supervisor | None = None) -> None:
        """`tier` has a worker that is ready. `before` saw to the session's last worker."""
        self._tier, self._worker, self._policy = tier, tier.worker, tier.policy
        self._channel = tier.worker.channel
        self._run: Run | None = None
        self._limits: PolledLimits = PolledLimits(tier, before._limits if before else None)
        self.approximate, self.quota = self._limits.names, self._limits.quota
        self.loop = Loop()
        self._watch_channel()

    # For the caller's thread.

    def execute(self, run: Run) -> RunOutcome:
        """Returns with all output delivered, and nothing of the guest's still running."""
        try:
            if run.output.on_output:
                self.detach()
            try:
                self.loop.run(lambda: self._start(run), until=lambda: run.outcome is not None)
            except OSError as error:
                self._on_error(error)
            run.output.deliver()
            if isinstance(run.error, OSError) and run.error.errno in (errno.EMFILE, errno.ENFILE):
                raise SandboxError(f"cannot go on with the run: {run.error.strerror}")
            if run.error:
                raise run.error
        except BaseException:  # Ctrl-C, or an error in one of the caller's callbacks.
            self._tier.kill()
            self.loop.close()
            self._withdraw(run)
            raise
        finally:
            while run.tasks:
                run.tasks.pop().await_event()
        assert run.outcome
        return run.outcome

    def detach(self) -> None:
        """Give the loop a thread of its own from now on. For any thread."""
        self.loop.detach(self._on_error)

    def check_cancelled(self) -> None:
        """Have the loop notice that the work of its run has been cancelled. For any thread."""
        self.loop.submit(self._check)

    def close(self, *, wait: bool) -> None:
        self.loop.close(in_fork=not self._worker.is_ours)
        if self.quota:
            self.quota.drop_walk()
        self._tier.close(wait=wait)

    def move_deadline(self, number: int, seconds: float) -> None:
        """Lend the run with that number time for an approval, or take back what is left of it.

        Only waiting is free: what the guest computes meanwhile is on its clock. For any thread.
        """

        def in_loop() -> None:
            if (run := self._run) and run.order.id == number and not run.stopping:
                meter = self._tier.meter
                meter.read()
                if seconds > 0:
                    run.clock_stopped = (run.deadline - time.monotonic(), meter.cpu_time)
                elif run.clock_stopped:
                    run.deadline -= meter.cpu_time - run.clock_stopped[1]
                    run.clock_stopped = None
                run.deadline += seconds
                self._worker.tell_fork_parent(protocol.Deadline(at=run.deadline + self._tier.grace))
                self.loop.call_at(run.deadline, self._on_deadline)

        self.loop.submit(in_loop)

    def display(self, run: Run, piece: dict[str, Any]) -> dict[str, object]:
        """Take a piece of a display, and return the reply. For any thread."""
        reply = run.output.add_to_display(piece)
        if run.output.overflowed:
            self.loop.submit(self._check)
        return reply

    # For the tiers, in the loop.

    @property
    def run(self) -> Run | None:
        return self._run

    def stop_at(self, limit: str) -> None:
        self._stop(outcomes.over_limit(self._policy, limit))

    def is_sending(self, descriptors: list[int]) -> bool:
        return any({*waiting} & {*descriptors} for _, waiting in self._channel.outbox)

    def send(self, message: protocol.Message, *descriptors: int) -> None:
        self._channel.send(message, *descriptors)
        if self._channel.outbox:
            self._watch_channel()

    def start_task(
        self, run: Run, work: Callable[[BrokerTask], bytes], then: Callable[[bytes], object]
    ) -> None:
        """Do the broker's `work` in a thread. The loop passes its result to `then`, in this run."""
        from fumehood.sandbox.broker.task import BrokerTask, BudgetSpent, Threads

        def on_done() -> None:
            if run.outcome or run.stopping:
                return
            run.tasks.discard(task)
            try:
                then(task.result())
            except BudgetSpent as spent:
                self.stop_at(spent.limit)

        run.threads = run.threads or Threads()
        task = run.context.run(BrokerTask, work, lambda: self.loop.submit(on_done), run.threads)
        run.tasks.add(task)

    def after_output(self, run: Run, action: Callable[[], None]) -> None:
        """Let the caller see what the guest has printed before it is asked for anything."""

        def in_loop() -> None:
            if not (run.outcome or run.stopping):
                action()

        if run.output.on_output:
            self._collect_output()
        if run.outcome or run.stopping:  # That output passed the limit.
            return
        if not run.output.after_delivery(lambda: self.loop.submit(in_loop)):
            action()

    # The rest runs in the loop.

    def _start(self, run: Run) -> None:
        self._run, run.started = run, time.monotonic()
        run.deadline = run.started + run.seconds
        self._worker.tell_fork_parent(protocol.Deadline(at=run.deadline + self._tier.grace))
        self._limits.begin()
        self.renew_lease()
        self._tier.begin(run, self)  # The guest is at work while we do the rest.
        self.loop.call_at(run.deadline, self._on_deadline)
        self.loop.call_at(run.started + _LOOK_EVERY, self._look)
        for descriptor in self._worker.streams:
            self.loop.watch(descriptor, lambda each=descriptor: self._on_output(each))  # type: ignore[misc]
        self._watch_channel()  # If the worker died while it was idle, we now hear of it again.
        self._check()

    def _look(self) -> None:
        run, limit = self._run, self._limits.look()
        assert run
        if limit and run.stopping:  # It has used its time to yield to pass a limit.
            return self.send(protocol.Stop(id=run.order.id, force=True))
        if not run.stopping and (limit := limit or self._limits.out_of_cpu_time()):
            return self.stop_at(limit)
        if run.clock_stopped and not run.stopping:
            seconds_left, cpu_time_then = run.clock_stopped
            if self._tier.meter.cpu_time - cpu_time_then > seconds_left:
                return self._stop(outcomes.timed_out(run.seconds))
        self.renew_lease()
        wait = 0 if self._limits.walking else _LOOK_EVERY
        return self.loop.call_at(time.monotonic() + wait, self._look)

    def renew_lease(self) -> None:
        self._limits.renew_lease(self._run, lambda lease: self._tier.lease(lease, self))

    def _check(self) -> None:
        if self._run and self._run.work.cancelled:
            self._stop(outcomes.cancelled())
        elif self._run and self._run.output.overflowed:
            self.stop_at("output")

    def _on_deadline(self) -> None:
        assert self._run
        if self._run.stopping:
            self._finish(self._run.stopping)  # It did not stop when it was told to.
        else:
            self._stop(outcomes.timed_out(self._run.seconds))

    def _on_output(self, descriptor: int) -> bool:
        """Returns whether there may be more."""
        assert self._run
        data = self._worker.read_output(descriptor)
        if data:
            self._run.output.add(self._worker.streams[descriptor], data)
            self._check()
        elif data is not None:
            self.loop.unwatch(descriptor)
        return bool(data)

    def _collect_output(self) -> None:
        for descriptor in self._worker.streams_with_output():
            for _ in range(_READS_TO_EMPTY_A_PIPE):
                if not (self._run and self._on_output(descriptor)):
                    break

    def _watch_channel(self) -> None:
        events = select.POLLIN | (select.POLLOUT if self._channel.outbox else 0)
        self.loop.watch(self._channel.socket.fileno(), self._on_channel, events)

    def _on_channel(self) -> None:
        if self._channel.outbox:
            self._channel.flush()
            self._watch_channel()
        try:
            if not self._channel.read():
                return self._on_hang_up()
            while report := self._channel.next_report(self._policy._largest_question):
                self._on_report(report)
        except ProtocolError as error:
            self._channel.inbox.clear()
            self._finish(outcomes.crashed(f"the worker broke the protocol, with {error}"))
        return None

    def _on_hang_up(self) -> None:
        self._worker.note_hang_up()
        self.loop.unwatch(self._channel.socket.fileno())
        if not self._run or self._run.stopping:
            return self._finish(outcomes.crashed("the worker has gone"))
        self._tier.kill()
        status = -9 if self._run.work.cancelled else self._worker.exit_status()
        signal = 9 if status is None else -status  # The fork parent's death killed it.
        how = f"was killed by signal {signal}" if signal > 0 else "ended without a result"
        return self._finish(outcomes.crashed(f"the worker {how}")._with(lost=signal == 9))

    def _on_report(self, report: protocol.Report) -> None:
        run = self._run
        if self._tier.take_report(report, run):
            return
        if run is None or len(run.open_requests) >= _MOST_OPEN_REQUESTS:
            raise ProtocolError("a message out of turn")
        if isinstance(report, protocol.Request) and not self._channel.outbox:
            run.open_requests.add(report.id)
            request = outcomes.read_table(report.body)
            self._on_request(run, report.id, request)
        elif isinstance(report, protocol.VariablesLost) and self._tier.stops_on_request:
            run.variables_lost = self._policy.recover
        else:
            self._finish(outcomes.reported(report, run, self._policy))

    def _on_request(self, run: Run, request_id: int, request: dict[str, Any]) -> None:
        def reply(body: bytes) -> None:
            run.open_requests.remove(request_id)
            self.send(protocol.Reply(id=request_id, body=body))

        if request.get("op") == "exit":
            self._finish(outcomes.exited(outcomes.read_number(request, "status", 255)))
            return
        if run.requests is None:
            from fumehood.sandbox.supervisor.requests import GuestRequests

            run.requests = GuestRequests(self, self._policy)
        run.requests.handle(run, request, reply)

    def _stop(self, outcome: RunOutcome) -> None:
        """End a run that is still going: by asking, where its tier can, so the session lasts."""
        run = self._run
        if run is None or run.stopping or run.outcome:
            return
        if not (self._tier.stops_on_request and outcome.stopped_by):
            self._finish(outcome)
            return
        run.stopping = outcome
        # An interpreter that kept its memory or its threads would only be stopped again.
        force = outcome.stopped_by in {"memory", "processes"} & {*self.approximate}
        self.send(protocol.Stop(id=run.order.id, force=force))
        self._withdraw(run)
        if self._policy.recover:  # The guest goes on for a moment, and so must its limits.
            self.loop.call_at(time.monotonic() + _TIME_TO_LEAVE_A_LIMIT, self._look)
        self.loop.call_at(time.monotonic() + self._tier.grace, self._on_deadline)

    def _finish(self, outcome: RunOutcome) -> None:
        """The guest has said that it is done, which `survives` shows, or else it is killed now."""
        self._tier.meter.read()
        if not outcome.survives:
            self._tier.kill()
        if (run := self._run) is None:
            return
        idle, now = outcome.survives, time.monotonic()
        if run.stopping:
            outcome = run.stopping._with(survives=idle)
        elif outcome.status == "crashed" and run.work.cancelled:
            outcome = outcomes.cancelled()  # Closing the sandbox killed the worker.
        elif outcome.status == "crashed" and now >= run.deadline:
            outcome = outcomes.timed_out(run.seconds)  # The fork parent was first.
        if idle and not run.work.last:
            self._worker.tell_fork_parent(protocol.Deadline(at=NEVER))
            if now >= run.deadline + self._tier.grace / 2:
                outcome = outcome._with(survives=False)  # It may not hear of that in time.
        run.stopping = outcome  # From here on, no limit stops the run a second time.
        self._withdraw(run)
        self._collect_output()
        for descriptor in self._worker.streams:
            self.loop.unwatch(descriptor)
        limit = self._limits.last_look(run, self.renew_lease, was_stopped=bool(outcome.stopped_by))
        if limit and not outcome.stopped_by:
            survives = outcome.survives and self._tier.stops_on_request
            outcome = outcomes.over_limit(self._policy, limit)._with(survives=survives)
        if idle and not outcome.survives:
            self._tier.kill()
        self.loop.cancel(self._on_deadline)
        self._run, run.outcome, run.duration = None, outcome, time.monotonic() - run.started
        run.cpu_time, run.peak_memory = self._tier.meter.cpu_time, self._tier.meter.peak_memory
        run.output.close()

    def _withdraw(self, run: Run) -> None:
        """Stop all work on the guest's behalf."""
        self.loop.cancel(self._look)
        self.loop.unwatch(run.stdin.descriptor)
        self._tier.end(self)
        if run.requests:
            run.requests.close()
        if run.threads:
            run.threads.close()
        for task in run.tasks:
            task.abandon()

    def _on_error(self, error: BaseException) -> None:
        """An error of ours in the loop. `execute` raises it, and clears up."""
        self._tier.kill()
        if run := self._run:
            self._withdraw(run)
            self.loop.cancel(self._on_deadline)
            for descriptor in self._worker.streams:
                self.loop.unwatch(descriptor)
            self._run, run.error = None, error
            run.output.close()
