"""One job, as the session's loop and the caller's threads share it."""

import threading
import time

from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.protocol import NEVER
from fumehood.sandbox.supervisor.outcome import RunOutcome
from fumehood.sandbox.tiers.native.jobs.buffer import OutputBuffer
from fumehood.sandbox.work import Command


class JobState:
    def __init__(self, number: int, command: Command, limit: int, vault: Vault) -> None:
        self.number, self.command = number, command
        self.size: tuple[int, int] | None = None  # Rows and columns, if it has a terminal.
        self.seconds = NEVER
        # With this much unread, a job that is `lossless` waits, and any other is slowed down.
        self.backlog, self.lossless = limit, False
        self.started = time.monotonic()
        self.duration = self.cpu_time = 0.0
        self.stopping: RunOutcome | None = None  # Why it has been told to end.

        self.changed = threading.Condition()  # Guards what follows.
        self.output = OutputBuffer(limit, vault)
        self.unsent = bytearray()
        self.input_closed = False
        self.launched = False
        self.outcome: RunOutcome | None = None

    def finish(self, outcome: RunOutcome) -> None:
        with self.changed:
            self.output.close()
            self.unsent.clear()
            self.outcome = outcome
            self.changed.notify_all()
