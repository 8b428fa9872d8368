"""A session's event loop. It waits only in `poll`, and never calls the caller's code.

It lasts as long as the session. At first the caller's thread turns it during each run, which saves
two thread switches. Once that thread has other work, such as an `on_output` callback that may
block, or a job runs between runs, `detach` gives the loop a thread of its own for the rest of the
session.
"""

from __future__ import annotations

import _thread
import os
import select
import time

from fumehood._base.startup import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    Handler = Callable[[], object]

_LONGEST_WAIT = 3600.0
_JOIN_SECONDS = 10


class Loop:
    """Only `submit`, `detach`, `at_close` and `close` are for threads that do not turn it."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Handler] = {}
        self._timers: dict[Handler, float] = {}
        self._submitted: list[Handler] = []
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poll.register(self._wake, select.POLLIN)
        # Keeps `submit` from writing to a descriptor whose number `close` has given up.
        self._wake_lock = _thread.RLock()
        self._closed = False
        self._at_close: list[Handler] = []
        self._detached, self._thread = False, 0
        self._turning = _thread.allocate_lock()  # Held while the caller's thread turns it.
        self._thread_running = _thread.allocate_lock()

    def watch(self, descriptor: int, handler: Handler, events: int = select.POLLIN) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, events)

    def unwatch(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def call_at(self, when: float, handler: Handler) -> None:
        """Once, by `time.monotonic()`. A handler has one timer, so a second call moves it."""
        self._timers[handler] = when

    def cancel(self, *handlers: Handler) -> None:
        for handler in handlers:
            self._timers.pop(handler, None)

    def submit(self, handler: Handler) -> None:
        """Have the loop call `handler` soon, unless it is closed."""
        with self._wake_lock:
            if not self._closed:
                self._submitted.append(handler)
                os.eventfd_write(self._wake, 1)

    def run(self, first: Handler, until: Callable[[], bool]) -> None:
        """Call `first` in the loop, and turn it for as long as needed, unless it is detached."""
        with self._turning:
            if self._detached:
                return self.submit(first)
            first()
            while not (until() or self._detached):
                self._turn()
        return None

    def detach(self, on_error: Callable[[BaseException], None]) -> None:
        """From now on a thread turns the loop. It passes a handler's error to `on_error`."""

        def turn_until_closed() -> None:
            with self._turning:
                pass  # A run that was turning it has let go.
            while not self._closed:
                try:
                    self._turn()
                except BaseException as error:
                    on_error(error)
            self._thread_running.release()

        with self._wake_lock:
            if not (self._detached or self._closed):
                self._detached = True
                self._thread_running.acquire(blocking=False)
                self._thread = _thread.start_new_thread(turn_until_closed, ())
                os.eventfd_write(self._wake, 1)

    def at_close(self, handler: Handler) -> None:
        """Have `close` call it after the last turn, or call it now if that is past."""
        with self._wake_lock:
            if not self._closed:
                return self._at_close.append(handler)
        handler()
        return None

    def close(self, *, in_fork: bool = False) -> None:
        """Returns once no handler runs. A fork has no thread, and must not wake its parent's."""
        if self._closed:
            return
        if in_fork:
            self._closed = True
        else:
            with self._wake_lock:
                self._closed = True
                os.eventfd_write(self._wake, 1)
            if self._thread not in (0, _thread.get_ident()):
                self._thread_running.acquire(timeout=_JOIN_SECONDS)
            while self._at_close:
                self._at_close.pop()()
        os.close(self._wake)
        # They refer to their owners, and those to us.
        self._handlers, self._timers, self._submitted = {}, {}, []

    def _turn(self) -> None:
        wait = min(self._timers.values(), default=float("inf")) - time.monotonic()
        ready = self._poll.poll(min(max(wait, 0), _LONGEST_WAIT) * 1000)
        # One handler may give up a descriptor, and another take its number.
        for descriptor, handler in [(each, self._handlers.get(each)) for each, _ in ready]:
            if self._closed:
                return
            if descriptor == self._wake:
                os.eventfd_read(self._wake)
                while self._submitted:
                    self._submitted.pop(0)()
            elif handler and self._handlers.get(descriptor) is handler:
                handler()
        now = time.monotonic()
        for timer in list(self._timers):
            if self._timers.get(timer, float("inf")) <= now:
                del self._timers[timer]
                timer()
