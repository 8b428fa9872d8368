"""One run: what it was given, and how far it has got."""

from __future__ import annotations

import io
import os
import stat
from _contextvars import copy_context

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import SandboxError

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO, Any

    from fumehood.sandbox.broker.broker import Broker
    from fumehood.sandbox.broker.task import BrokerTask, Threads
    from fumehood.sandbox.protocol import Message
    from fumehood.sandbox.supervisor.outcome import RunOutcome
    from fumehood.sandbox.supervisor.output import Output
    from fumehood.sandbox.supervisor.requests import GuestRequests
    from fumehood.sandbox.work import Work

    Stdin = str | bytes | IO[Any] | None


class Run:
    def __init__(
        self,
        work: Work,
        order: Message,
        seconds: float,
        output: Output,
        stdin: Input,
        make_broker: Callable[[Run], Broker],
    ) -> None:
        self.work, self.order, self.seconds = work, order, seconds
        self.output, self.stdin = output, stdin
        self.context = copy_context()  # The caller's, for its tools, whichever thread has the loop.
        self._make_broker = make_broker
        self._broker: Broker | None = None
        self.tasks: set[BrokerTask] = set()
        self.threads: Threads | None = None
        self.open_requests: set[int] = set()
        self.requests: GuestRequests | None = None
        self.cpu_time, self.peak_memory = 0.0, 0
        self.variables_lost = False  # Whether a native interpreter has died.
        self.notes: list[str] = []  # For the result's `reason`, unless the run is stopped.
        self.held_up: str | None = None  # What may have kept it waiting, should it time out.
        self.started = self.deadline = self.duration = 0.0
        # While an approval has stopped the clock: the seconds left, and `cpu_time` then.
        self.clock_stopped: tuple[float, float] | None = None
        # Set when the guest has been told to stop, and has yet to say that it has.
        self.stopping: RunOutcome | None = None
        self.outcome: RunOutcome | None = None
        self.error: BaseException | None = None  # Of ours, from the loop's own thread.

    @property
    def broker(self) -> Broker:
        """Made at the first request, since most runs have none."""
        self._broker = self._broker or self._make_broker(self)
        return self._broker

    @property
    def last_refusal(self) -> str | None:
        return self._broker.last_refusal if self._broker else None


class Input:
    """Standard input, which the guest draws on only as it reads."""

    def __init__(self, source: Stdin) -> None:
        # Unless it is negative, wait until it is readable before calling `read`.
        self.descriptor = -1
        data: Any = b"" if source is None else source
        try:
            if not isinstance(data, str | bytes | bytearray):
                if not hasattr(data, "fileno"):
                    raise SandboxError(f"stdin is text, bytes or a file, not {type(data).__name__}")
                self.descriptor = _descriptor_of(data)
                data = data.read() if self.descriptor < 0 else b""
            self._left = memoryview(
                data.encode(errors="surrogateescape") if isinstance(data, str) else data
            )
        except (OSError, ValueError) as error:
            raise SandboxError(f"cannot read stdin: {error}") from None

    def read(self, size: int) -> bytes:
        """At most `size` bytes, and none at the end."""
        if self.descriptor >= 0:
            try:
                return os.read(self.descriptor, size)
            except OSError:
                return b""
        data, self._left = self._left[:size], self._left[size:]
        return bytes(data)


def _descriptor_of(file: IO[Any]) -> int:
    """-1 unless it holds what `file.read()` would give: not so in memory, for gzip, or read ahead.

    A pipe or a terminal always goes by its descriptor, since to read it now could wait for ever.
    """
    try:
        if not stat.S_ISREG(os.fstat(descriptor := file.fileno()).st_mode):
            return descriptor
        binary = getattr(file, "buffer", file)
        is_plain = isinstance(getattr(binary, "raw", binary), io.FileIO)
        return (
            descriptor if is_plain and file.tell() == os.lseek(descriptor, 0, os.SEEK_CUR) else -1
        )
    except (OSError, AttributeError):  # Not every file has these, or has them at every moment.
        return -1
