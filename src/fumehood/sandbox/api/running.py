"""A session's part in one run: its events, its recovery, its result and its broker."""

from __future__ import annotations

import time

from fumehood._base import proc
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.result import Result
from fumehood.sandbox.supervisor.outcome import crashed

if TYPE_CHECKING:
    from fumehood.sandbox.api.session import Session
    from fumehood.sandbox.broker.broker import Broker
    from fumehood.sandbox.supervisor.outcome import RunOutcome
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.supervisor.worker import Worker


def see_through(session: Session, run: Run) -> Result:
    session._recorder.run += 1
    session._recorder.deadline = time.monotonic() + run.seconds
    try:
        if session._recorder.active:
            from fumehood.sandbox.api import run_events

            fields = run_events.start_fields(run.work, run.seconds, session.tier, session.toolbox)
            session._recorder.record("start", **fields)
        worker = session.worker  # A recovery may put another in its place.
        outcome = session._slot.execute(run)
        session.lost, session.variables_lost = outcome.lost, run.variables_lost
        enforced = []
        if session._recorder.active or outcome.exit_code:
            from fumehood.sandbox.api.run_events import enforced_silently

            enforced = enforced_silently(session.tier)
        if outcome.exit_code and not outcome.reason:
            run.notes += filter(None, [session.tier.explain(run, outcome.exit_code, enforced)])
        if not session._ended:
            outcome = session._slot.recover(run, outcome)
        if not outcome.survives:
            session._ended = session._ended or outcome.reason or "the program ended its process"
        if outcome.exit_code and run.last_refusal:
            run.notes.append(run.last_refusal)
        for note in () if outcome.stopped_by else run.notes:
            outcome = outcome.with_note(note)
        if run.held_up and outcome.stopped_by == "timeout":
            outcome = outcome.with_note(run.held_up)
        result = _result(session, worker, run, outcome)
        if session._recorder.active:
            for event, fields in run_events.ending(session.policy, outcome, result, enforced):
                session._recorder.record(event, **fields)
        return result
    except BaseException as error:  # Ctrl-C, or an error in one of the caller's callbacks.
        why = f"a run was interrupted by {type(error).__name__}"
        session.tier.kill()
        recovered = False
        try:
            recovered = not session._ended and session._slot.recover(run, crashed(why)).recovered
        finally:
            session._ended = session._ended or (None if recovered else why)
        try:
            session._recorder.record("interrupted", reason=why)
        except Exception:
            pass  # The error that is on its way to the caller matters more.
        raise


def _result(session: Session, worker: Worker, run: Run, outcome: RunOutcome) -> Result:
    scrub = session._vault.for_caller().scrub_data
    return Result(
        status=outcome.status,
        exit_code=outcome.exit_code,
        stdout_bytes=run.output.whole("stdout"),
        stderr_bytes=run.output.whole("stderr"),
        value=scrub(outcome.value),
        walls=list(worker.walls),
        approximate=session.approximate,
        stopped_by=outcome.stopped_by,
        reason=scrub(outcome.reason),  # It may name a file that the guest made.
        session_alive=not (session._ended or run.work.last),
        duration=round(run.duration, 6),
        displays=run.output.displays(),
        recovered=outcome.recovered,
        cpu_time=round(run.cpu_time, 6),
        peak_memory=run.peak_memory,
        reused_worker=worker.spec.reused,
    )


def broker_for(session: Session, run: Run) -> Broker:
    from fumehood.sandbox.broker.broker import Broker

    proc.fill_standard_streams()  # It will open sockets.
    toolbox = session.toolbox or session.set_tools(session.policy, {}, None)
    # The run holds its broker. If that held the run, its output would await the collector.
    supervisor, recorder, number = session._slot.supervisor, session._recorder, run.order.id

    def move_deadline(seconds: float) -> None:
        recorder.deadline = (recorder.deadline or 0) + seconds
        supervisor.move_deadline(number, seconds)

    return Broker(session.policy, toolbox, session._vault, recorder.record, move_deadline)
