"""One piece of the broker's work. It runs in a thread, so that it cannot hold up a deadline."""

import contextvars
import os
import threading
from collections.abc import Callable
from typing import Any

Answer = dict[str, Any]


class Abandoned(Exception):
    """The run has ended, so nothing more may be done on its behalf."""


class Errand:
    def __init__(self, work: Callable[["Errand"], Answer]) -> None:
        # Readable once there is an answer.
        self.descriptor = os.eventfd(0)
        self._lock = threading.RLock()
        self._over = False
        self._interrupts: list[Callable[[], object]] = []
        self._outcome: Answer | BaseException = {}
        # A daemon, since a hung tool must not keep the program from exiting.
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._run, work), daemon=True
        )
        try:
            thread.start()
        except RuntimeError:
            os.close(self.descriptor)
            raise

    def answer(self) -> Answer:
        """The answer, or else the error of ours that kept the work from giving one."""
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def while_wanted(self, action: Callable[[], object]) -> None:
        """Do something quick, unless the run has ended. The run cannot end in the meantime."""
        with self._lock:
            if self._over:
                raise Abandoned
            action()

    def on_end(self, interrupt: Callable[[], object]) -> None:
        """Say how to break off the wait that is about to start."""
        self.while_wanted(lambda: self._interrupts.append(interrupt))

    def end(self) -> None:
        with self._lock:
            self._over = True
            os.close(self.descriptor)
            for interrupt in self._interrupts:
                try:
                    interrupt()
                except (OSError, RuntimeError):
                    pass  # Its socket or its event loop has just closed.

    def _run(self, work: Callable[["Errand"], Answer]) -> None:
        try:
            self._outcome = work(self)
        except BaseException as error:
            self._outcome = error
        with self._lock:
            self._interrupts.clear()
            if not self._over:
                os.eventfd_write(self.descriptor, 1)
