"""What a native run adds to any other: a piped input, a proxy, and a tree of processes."""

from __future__ import annotations

import os
import select
import time

from fumehood.sandbox import endings
from fumehood.sandbox.process import frames, sockets
from fumehood.sandbox.process.worker import CHUNK, ProtocolError
from fumehood.sandbox.supervisor import Supervision

TYPE_CHECKING = False
if TYPE_CHECKING:
    from socket import socket
    from typing import Any

    from fumehood.sandbox.broker.errand import Errand
    from fumehood.sandbox.endings import Ending
    from fumehood.sandbox.native.processes import Processes

_LOOK_EVERY = 0.01
_MOST_CONNECTIONS = 32


class NativeSupervision(Supervision):
    # How long the executor may take to end a command, before the whole sandbox is killed.
    GRACE = 3.0

    def attach(self, processes: Processes, listener: int) -> None:
        self._processes, self._listener = processes, listener
        self._connections: dict[Errand, socket] = {}
        self._pipe = self._far_end = -1
        self._next_look = 0.0
        self._state_lost = False

    def cancel(self) -> None:
        self._cancelled = True  # Seen at the next look, so that the command alone is ended.

    def _begin(self, request: bytes) -> None:
        # We keep both ends, or a guest could close its own and have SIGPIPE sent to the caller.
        self._far_end, self._pipe = os.pipe()
        try:
            os.set_blocking(self._pipe, False)
            # The order's header carries the command's input, and always fits at once.
            message = frames.pack(frames.RUN, request)
            sockets.send_with_descriptors(
                self._worker.channel, message[: frames.HEADER_SIZE], [self._far_end]
            )
        except ConnectionError:
            raise endings.crashed("the sandbox has died") from None
        self._queue(message[frames.HEADER_SIZE :])
        self._await_input()
        self._watch(self._listener, self._on_connection)

    def _finish(self) -> None:
        super()._finish()
        self._close_input()
        for errand in list(self._connections):
            self._hang_up(errand)

    def _halt(self, ending: Ending) -> None:
        """End the command alone if the executor can, so that the session's files and state last."""
        if ending.stopped_by and not self._outbox:
            try:
                ending.survives = self._stop_command()
            except ProtocolError:
                ending.survives = False
        if not ending.survives:
            self._kill()

    def _kill(self) -> None:
        super()._kill()
        self._processes.await_death()

    def _stop_command(self) -> bool:
        worker, deadline = self._worker, time.monotonic() + self.GRACE
        poll = select.poll()
        poll.register(worker.channel, select.POLLIN)
        try:
            sockets.send(worker.channel, frames.pack(frames.STOP, b""))
        except OSError:
            return False
        while not self._has_result:
            if not poll.poll(max(deadline - time.monotonic(), 0) * 1000) or not worker.read():
                return False
            if message := worker.next_message(self._policy._largest_question):
                return message[0] == frames.RESULT and b'"ended"' not in message[1]
        return worker.alive and not self._state_lost

    def _wake(self) -> float:
        return min(super()._wake(), self._next_look)

    def _limit_passed(self, *, final: bool) -> str | None:
        if self._cancelled and not final:
            raise endings.cancelled()
        if final or time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_EVERY
            if limit := self._processes.exceeded():
                return limit
        return super()._limit_passed(final=final)

    def _on_question(self, question: dict[str, Any]) -> None:
        raise endings.crashed("the executor asked a question, which it never does")

    def _finished(self, reply: dict[str, Any]) -> Ending:
        ending = super()._finished(reply)
        self._state_lost = bool(reply.get("ended"))
        ending.survives = not self._state_lost
        return ending

    def _await_input(self) -> None:
        if self._stdin.descriptor is None:
            self._on_input()
        else:
            self._watch(self._stdin.descriptor, self._on_input)

    def _on_input(self) -> None:
        if self._stdin.descriptor is not None:
            self._unwatch(self._stdin.descriptor)
        self._unsent = self._stdin.read(CHUNK)
        if self._unsent:
            self._watch(self._pipe, self._on_room, select.POLLOUT)
        else:
            self._close_input()

    def _on_room(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._pipe, self._unsent) :]
        except BlockingIOError:
            return
        if not self._unsent:
            self._unwatch(self._pipe)
            self._await_input()

    def _close_input(self) -> None:
        if self._pipe >= 0:
            self._unwatch(self._pipe)
            os.close(self._pipe)
            os.close(self._far_end)
            self._pipe = -1

    def _on_connection(self) -> None:
        from fumehood.sandbox.native import proxy

        if accepted := proxy.accept(self._listener, self._door(), self._policy):
            errand, connection = accepted
            self._connections[errand] = connection
            self._watch(errand.descriptor, lambda: self._on_served(errand))
        if len(self._connections) >= _MOST_CONNECTIONS:
            self._unwatch(self._listener)  # The rest wait their turn.

    def _on_served(self, errand: Errand) -> None:
        self._hang_up(errand)
        errand.answer()  # Raises if the run must end, or an event could not be written.
        self._watch(self._listener, self._on_connection)

    def _hang_up(self, errand: Errand) -> None:
        self._unwatch(errand.descriptor)
        errand.end()
        self._connections.pop(errand).close()
