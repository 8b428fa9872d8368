"""`fumehood.Job`, for a program in a daemon's session."""

from __future__ import annotations

import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

from fumehood.client._callbacks import bytes_of
from fumehood.client._connection import PIECE, Full
from fumehood.client._session import fields_of
from fumehood.client._shapes import JOB, JOB_OUTPUT, JOBS
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.limits import read_limit
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import checked_seconds, checked_size

if TYPE_CHECKING:
    from fumehood.client._session import RemoteSession
    from fumehood.sandbox.work import Command

_LONGEST_POLL = 20.0  # Below what a proxy in front of the daemon would bear.
_RETRY_SECONDS = 0.05


class Job:
    """`Sandbox.start` makes one. The daemon keeps its output until this object is gone."""

    def __init__(self, jobs: Jobs, state: dict[str, Any]) -> None:
        self._jobs, self._session = jobs, jobs.session
        self.id: int = state["id"]
        self.argv: list[str] = state["argv"]
        self.tty: bool = state["tty"]
        self._route = f"jobs/{self.id}"
        self._ended, self._dropped = False, 0
        self._spare: list[tuple[str, bytes]] = []  # Taken for a read that did not return it.
        self._reading = threading.Lock()
        self._learn(state)

    @property
    def running(self) -> bool:
        self._refresh()
        return self._was_running

    @property
    def dropped(self) -> int:
        self._refresh()
        return self._dropped

    def read(self, timeout: float | None = 0) -> bytes:
        return b"".join(data for _, data in self.read_chunks(timeout))

    def read_chunks(self, timeout: float | None = 0) -> list[tuple[str, bytes]]:
        if checked_seconds(timeout):
            self._has_news(checked_seconds(timeout), output=True)
        self._fetch()
        return self._take_spare()

    def write(self, data: str | bytes, timeout: float | None = 30) -> None:
        if not isinstance(data, str | bytes | bytearray):
            raise SandboxError(f"a job's input is text or bytes, not {type(data).__name__}")
        whole = data.encode(errors="surrogateescape") if isinstance(data, str) else bytes(data)
        patience, path = checked_seconds(timeout), self._session.route(f"{self._route}/input")
        for start in range(0, len(whole) or 1, PIECE):
            deadline = time.monotonic() + patience
            while True:
                try:
                    self._session.endpoint.json("PUT", path, whole[start : start + PIECE])
                    break
                except Full as error:
                    if time.monotonic() >= deadline:
                        sent = f", after {start} of these bytes" if start else ""
                        raise TimeoutError(f"{error}{sent}") from None
                    time.sleep(_RETRY_SECONDS)

    def close_input(self) -> None:
        self._ask("DELETE", "/input", object)

    def resize(self, rows: int, columns: int) -> None:
        checked_size((rows, columns))
        self._ask("POST", "/resize", object, {"rows": rows, "columns": columns})

    def wait(self, timeout: float | None = None) -> Result:
        if not self._has_news(checked_seconds(timeout), output=False):
            raise TimeoutError(f"job {self.id} is still running after {timeout:g} s")
        with self._reading:
            document = self._ask("GET", "/result", dict)
            with self._session.endpoint.parsing():
                result = Result._from_dict(document)
            earlier = {
                name: b"".join(data for stream, data in self._spare if stream == name)
                for name in ("stdout", "stderr")
            }
        return result._with(
            stdout_bytes=earlier["stdout"] + result.stdout_bytes,
            stderr_bytes=earlier["stderr"] + result.stderr_bytes,
        )

    def kill(self, signal: int | None = None) -> None:
        if self._was_running or self._session.detached:
            self._learn(self._ask("POST", "/kill", JOB, {"signal": signal}))

    def __repr__(self) -> str:
        state = "running" if self._was_running else "ended"
        return f"<Job {self.id}, {state}: {self.argv!r:.80}>"

    @property
    def _was_running(self) -> bool:
        """As the daemon last said."""
        return not (self._ended or (self._session.gone and not self._session.detached))

    def _refresh(self) -> None:
        if self._was_running:
            self._learn(self._ask("GET", "", JOB))

    def _has_news(self, seconds: float, *, output: bool) -> bool:
        """Whether it ends within that time, or has `output` to read. This takes none of it."""
        deadline, until = time.monotonic() + seconds, "output" if output else "end"
        while not (self._ended or (output and self._spare)):
            left = max(deadline - time.monotonic(), 0)
            state = self._ask("GET", f"?wait={min(left, _LONGEST_POLL):.3f}&until={until}", JOB)
            self._learn(state)
            if output and state["unread"]:
                break
            if left <= _LONGEST_POLL:
                return self._ended
        return True

    def _fetch(self) -> None:
        """Move what is unread now to `_spare`, where it is safe if the caller is interrupted."""
        with self._reading:
            left = None
            while left is None or left > 0:
                state = self._ask("POST", "/read", JOB_OUTPUT)
                with self._session.endpoint.parsing():
                    chunks = [(each["type"], bytes_of(each)) for each in state["chunks"]]
                self._spare += chunks
                self._learn(state)
                taken = sum(len(data) for _, data in chunks)
                if left and not taken:  # It said that there was more, and gave none.
                    break
                left = state["unread"] if left is None else min(left - taken, state["unread"])

    def _take_spare(self) -> list[tuple[str, bytes]]:
        chunks = self._spare[:]
        del self._spare[: len(chunks)]
        return chunks

    def _ask(
        self, method: str, rest: str, shape: object, request: dict[str, Any] | None = None
    ) -> Any:
        self._session.check_open()
        if not self._ended:
            self._session.listen()
        return self._session.ask(method, self._route + rest, shape, request)

    def _learn(self, state: dict[str, Any]) -> None:
        self._ended, self._dropped = self._ended or not state["running"], state["dropped"]
        if self._ended:
            self._jobs.running.pop(self.id, None)


class Jobs:
    """One session's jobs, each with a single `Job` at a time."""

    def __init__(self, session: RemoteSession) -> None:
        self.session = session
        self.running: dict[int, dict[str, Any]] = {}  # As the daemon last said.
        self._given: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def start(
        self, command: Command, tty: bool, size: tuple[int, int], timeout: float | str | None
    ) -> Job:
        request = fields_of(command) | {"tty": bool(tty), "timeout": timeout}
        if timeout is not None:  # For the error that a local sandbox would raise.
            read_limit("timeout", timeout)
        if tty:
            request["rows"], request["columns"] = checked_size(size)
        self.session.listen()
        state = self.session.ask("POST", "jobs", JOB, request)
        with self._lock:
            self.running[state["id"]] = state
        job, session = self._job(state), self.session
        path = f"{session.path}/{job._route}"
        session.endpoint.delete_with(job, path, unless=lambda: session.gone).atexit = False
        return job

    def refresh(self) -> None:
        newest = max(self.running.copy(), default=0)
        listed = [] if self.session.gone else self.session.ask("GET", "jobs", JOBS)["jobs"]
        with self._lock:  # One may have been started since the daemon answered.
            newest = max([newest, *(each["id"] for each in listed)])
            later = {
                number: each for number, each in self.running.copy().items() if number > newest
            }
            self.running = {each["id"]: each for each in listed if each["running"]} | later

    def known(self) -> list[Job]:
        return [] if self.session.gone else [self._job(e) for e in self.running.copy().values()]

    def _job(self, state: dict[str, Any]) -> Job:
        with self._lock:
            job = self._given.get(state["id"])
            if job is None:
                job = self._given[state["id"]] = Job(self, state)
            return job
