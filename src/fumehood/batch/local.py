"""Runs a batch's tasks on this machine."""

import atexit
import os
import threading
from queue import SimpleQueue

from fumehood.batch.plan import Plan, complaint_about
from fumehood.batch.task import Task
from fumehood.sandbox.api.pools import Pools
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.errors import FileError, SandboxError
from fumehood.sandbox.result import Result
from fumehood.sandbox.snapshots import files
from fumehood.sandbox.work import Program

_TRIES = 3
_NOT_RUN = 125


class Sandboxes:
    """Runs each task in a fresh sandbox, from warm workers. Safe from several threads."""

    def __init__(self, plan: Plan, size: int) -> None:
        self._plan = plan
        self._pools = Pools(plan.policy, size, plan.reuse, tools=plan.tools, snapshot=plan.start)
        self._running: set[Session] = set()
        self._closed = False

    def run(self, task: Task) -> Result:
        """A crash that is the host's fault is not the task's result, so the task runs again."""
        # The task's `timeout` is for its own run alone, and not for a set-up before it.
        limits = {name: most for name, most in (task.limits or {}).items() if name != "timeout"}
        policy = self._plan.policy._narrowed(limits) if limits else None
        for _ in range(_TRIES):
            session = self._pools.session(self._plan.tier, task.language, policy)
            self._running.add(session)
            try:
                self._pools.refill()
                if self._closed:
                    session.end("the batch has ended")
                result = self._run_in(session, task)
            finally:
                session.close(wait=False)
                self._running.remove(session)
            if not session.lost:
                return result
        raise SandboxError(f"a task's sandbox was killed from outside {_TRIES} times in a row")

    def _run_in(self, session: Session, task: Task) -> Result:
        if self._plan.setup is not None and not self._plan.start:
            setup = session.execute(Program(self._plan.setup, want_value=False))
            if complaint := complaint_about(setup):
                return _not_run(session, complaint)
        if self._plan.tmp:
            folder = session.worker.open_tmp()
            try:
                files.restore(self._plan.tmp, folder)
            except OSError as error:
                return _not_run(
                    session, f"the set-up's files could not be written: {error.strerror}"
                )
            finally:
                os.close(folder)
        try:
            for path, data in (task.files or {}).items():
                session.files.put(path, data)
        except FileError as error:
            return _not_run(session, f"the task's files could not be written: {error}")
        return session.execute_last(Program(task.code, task.inputs), task.stdin, task.timeout)

    def close(self) -> None:
        self._closed = True
        for session in list(self._running):
            session.end("the batch has ended")
        self._pools.close()


def _not_run(session: Session, reason: str) -> Result:
    return Result(
        status="error",
        exit_code=_NOT_RUN,
        stdout_bytes=b"",
        stderr_bytes=b"",
        value=None,
        walls=list(session.worker.walls),
        approximate=[],
        stopped_by=None,
        reason=reason,
        session_alive=False,
        duration=0.0,
        recovered=False,
        cpu_time=0.0,
        peak_memory=0,
        reused_worker=session.worker.spec.reused,
    )


class LocalRunner:
    """Its threads are daemons. An executor's would see every task through before Python exits."""

    def __init__(self, plan: Plan, jobs: int | None) -> None:
        self._jobs = jobs or len(os.sched_getaffinity(0))
        self._sandboxes = Sandboxes(plan, min(self._jobs, 64))
        self._threads: list[threading.Thread] = []
        self._waiting = SimpleQueue[tuple[int, Task] | None]()
        self._done = SimpleQueue[tuple[int, Result] | BaseException]()
        self._owner, self._closed = os.getpid(), False
        atexit.register(self.close)

    def capacity(self) -> int:
        # One more for each thread, so that none waits for the caller.
        return 2 * self._jobs

    def submit(self, number: int, task: Task) -> None:
        self._check_usable()
        self._waiting.put((number, task))
        if len(self._threads) < self._jobs:
            thread = threading.Thread(None, self._work, "fumehood-batch", daemon=True)
            thread.start()
            self._threads.append(thread)

    def collect(self) -> tuple[int, Result]:
        self._check_usable()
        if isinstance(done := self._done.get(), BaseException):
            raise done
        return done

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._closed or os.getpid() != self._owner:
            return
        self._closed = True
        self._waiting.put(None)
        self._sandboxes.close()
        for thread in self._threads:
            thread.join()

    def _check_usable(self) -> None:
        if os.getpid() != self._owner:
            raise SandboxError("this batch belongs to the process that made it. Make another here.")
        if self._closed:
            raise SandboxError("this batch has ended")

    def _work(self) -> None:
        while (waiting := self._waiting.get()) and not self._closed:
            try:
                self._done.put((waiting[0], self._sandboxes.run(waiting[1])))
            except BaseException as error:
                self._done.put(error)
        self._waiting.put(None)  # For the next thread.
