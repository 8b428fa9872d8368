"""`Job`: a program that runs in a native sandbox beside its other commands."""

from __future__ import annotations

import signal as signals
from typing import TYPE_CHECKING

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.result import Result
from fumehood.sandbox.tiers.native.jobs.streams import JobStreams
from fumehood.sandbox.work import checked_seconds, checked_size

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.api.session import Session
    from fumehood.sandbox.tiers.native.jobs.monitor import JobMonitor
    from fumehood.sandbox.tiers.native.jobs.state import JobState

_INPUT_BACKLOG = 1 << 20
_CTRL_D = b"\x04"
_DEATH_SECONDS = 30


class Job:
    """`Sandbox.start` makes one. Any thread may use it, even while the sandbox runs a command."""

    def __init__(self, state: JobState, monitor: JobMonitor, session: Session) -> None:
        self._state, self._monitor, self._session = state, monitor, session
        self.id, self.argv, self.tty = state.number, list(state.command.argv), bool(state.size)

    @property
    def running(self) -> bool:
        return self._state.outcome is None

    @property
    def dropped(self) -> int:
        """Bytes that were lost, because more than the policy's `output` lay unread."""
        return self._state.output.dropped

    def read(self, timeout: float | None = 0) -> bytes:
        """What it has printed since the last read, on either stream.

        If that is nothing, wait for up to `timeout` seconds, or with None until it ends.
        """
        return b"".join(data for _, data in self.read_chunks(timeout))

    def read_chunks(self, timeout: float | None = 0) -> list[tuple[str, bytes]]:
        """Like `read`, with "stdout" or "stderr" before each piece."""
        with self._state.changed:
            self._wait_for(lambda: self._state.output.size > 0, timeout)
            return self._state.output.take()

    def write(self, data: str | bytes, timeout: float | None = 30) -> None:
        """Send it input. While 1 MiB of earlier input is unread, wait for up to `timeout` s."""
        if not isinstance(data, str | bytes | bytearray):
            raise SandboxError(f"a job's input is text or bytes, not {type(data).__name__}")
        state = self._state
        with state.changed:
            if not self._wait_for(lambda: len(state.unsent) < _INPUT_BACKLOG, timeout):
                raise TimeoutError(f"job {self.id} is not reading its input")
            if state.outcome or state.input_closed:
                why = "has ended" if state.outcome else "takes no more input"
                raise SandboxError(f"job {self.id} {why}")
            state.unsent += data.encode(errors="surrogateescape") if isinstance(data, str) else data
        self._monitor.with_streams(state, JobStreams.send_input)

    def close_input(self) -> None:
        """End its input. On a terminal this types Ctrl-D."""
        self._session.check_ours()
        with self._state.changed:
            if self.tty:
                self._state.unsent += _CTRL_D
            else:
                self._state.input_closed = True
        self._monitor.with_streams(self._state, JobStreams.send_input)

    def resize(self, rows: int, columns: int) -> None:
        self._session.check_ours()
        if not self.tty:
            raise SandboxError(f"job {self.id} has no terminal. Start it with tty=True.")
        self._state.size = checked_size((rows, columns))
        self._monitor.with_streams(self._state, JobStreams.resize)

    def wait(self, timeout: float | None = None) -> Result:
        """How it ended, with the output that is unread. Raises `TimeoutError` if it goes on."""
        state, session = self._state, self._session
        with state.changed:
            self._wait_for(lambda: False, timeout)
            if not (outcome := state.outcome):
                raise TimeoutError(f"job {self.id} is still running after {timeout:g} s")
            lost = f"the oldest {self.dropped} bytes of unread output were dropped"
            return Result(
                status=outcome.status,
                exit_code=outcome.exit_code,
                stdout_bytes=state.output.unread("stdout"),
                stderr_bytes=state.output.unread("stderr"),
                value=None,
                walls=list(session.worker.walls),
                approximate=session.approximate,
                stopped_by=outcome.stopped_by,
                reason=(outcome.with_note(lost) if self.dropped else outcome).reason,
                session_alive=outcome.survives,
                duration=round(state.duration, 6),
                displays=[],
                recovered=False,
                cpu_time=round(state.cpu_time, 6),
                peak_memory=0,
            )

    def kill(self, signal: int | None = None) -> None:
        """End all its processes, and wait for that. With `signal`, only send them that."""
        self._session.check_ours()
        if not (signal is None or (isinstance(signal, int) and 0 < signal < signals.NSIG)):
            raise SandboxError(f"{signal!r:.40} is not a signal, as signal.SIGTERM is")
        self._monitor.signal(self._state, int(signal or signals.SIGKILL))
        if signal is None:
            with self._state.changed:
                if self._wait_for(lambda: False, _DEATH_SECONDS):
                    return
            self._session.end(f"job {self.id} could not be killed")

    def __repr__(self) -> str:
        return f"<Job {self.id}, {'running' if self.running else 'ended'}: {self.argv!r:.80}>"

    def _wait_for(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        """With its lock held. The job's end does as well as `condition`."""
        self._session.check_ours()
        seconds = checked_seconds(timeout)
        return self._state.changed.wait_for(lambda: not self.running or condition(), seconds)

    def _has_news(self, timeout: float, output: bool) -> bool:
        """Whether it has ended, or has `output` to read."""
        with self._state.changed:
            return self._wait_for(lambda: output and self._state.output.size > 0, timeout)

    def _take(self, most: int) -> list[tuple[str, bytes]]:
        """Like `read_chunks`, but no more than `most` bytes."""
        with self._state.changed:
            return self._state.output.take(most)

    @property
    def _unread(self) -> int:
        return self._state.output.size
