"""Sees one run through. It waits only in `poll`, so no worker can hold it past the deadline."""

from __future__ import annotations

import os
import select
import time

from fumehood.sandbox import endings, values
from fumehood.sandbox.endings import Ending
from fumehood.sandbox.process import frames, sockets
from fumehood.sandbox.process.worker import CHUNK, ProtocolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fumehood.sandbox.broker.errand import Errand
    from fumehood.sandbox.output import Output
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.process.worker import Worker
    from fumehood.sandbox.quota import Quota
    from fumehood.sandbox.stdin import Input

# The fork parent's own kill comes this much later, for when this process is stopped or blocked.
_BACKSTOP = 0.1
_LONGEST_REASON = 300


class Supervision:
    def __init__(
        self,
        worker: Worker,
        policy: Policy,
        output: Output,
        stdin: Input,
        quota: Quota | None,
        ask_broker: Callable[[dict[str, Any]], Errand],
    ) -> None:
        self._worker, self._policy, self._output = worker, policy, output
        self._stdin, self._quota, self._ask_broker = stdin, quota, ask_broker
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._outbox = memoryview(b"")
        self._errand: Errand | None = None
        # A guest has one question open at a time, and says nothing until it has the whole answer.
        self._owes_answer = False
        self._cancelled = False

    def cancel(self) -> None:
        """Safe from any thread."""
        self._cancelled = True
        self._worker.interrupt()

    def run(self, request: bytes, timeout: float, *, last: bool) -> Ending:
        """Returns with all output collected, and the worker dead unless it finished by itself."""
        worker = self._worker
        if self._quota:
            self._quota.begin()
        deadline = time.monotonic() + timeout
        worker.set_deadline(deadline + _BACKSTOP)
        try:
            ending = self._converse(request, deadline) or endings.timed_out(timeout)
        finally:
            if self._errand:
                self._errand.end()
        if ending.survives and not last:
            worker.set_deadline(float("inf"))
        if time.monotonic() >= deadline:
            ending.survives = False  # The backstop may have fired.
            if ending.status == "crashed":
                ending = endings.timed_out(timeout)
        if self._cancelled:
            ending = endings.cancelled()
        if not ending.survives:
            worker.kill()
        for descriptor in worker.streams:
            while not self._output.overflowed and self._collect(descriptor):
                pass
        return self._late_breach(ending) or ending

    def _late_breach(self, ending: Ending) -> Ending | None:
        """A limit that the program passed just before it ended."""
        limit = self._quota.exceeded(final=True) if self._quota else None
        limit = "output" if self._output.overflowed else limit
        if not limit or (ending.stopped_by and not ending.survives):
            return None
        self._worker.kill()
        return endings.over_limit(self._policy, limit)

    def _converse(self, request: bytes, deadline: float) -> Ending | None:
        """Returns None at the deadline."""
        for descriptor in self._worker.streams:
            self._watch(descriptor, self._stream_handler(descriptor))
        self._watch(self._worker.channel.fileno(), self._on_channel)
        try:
            self._send(frames.RUN, request)
            while (now := time.monotonic()) < deadline:
                wake = min(deadline, self._quota.due) if self._quota else deadline
                for descriptor, _ in self._poll.poll(max(wake - now, 0) * 1000):
                    self._handlers[descriptor]()
                self._check_limits()
        except Ending as ending:
            return ending.with_traceback(None)
        except ProtocolError as error:
            return endings.crashed(f"the worker broke the protocol, with {error}")
        return None

    def _check_limits(self) -> None:
        if self._output.overflowed:
            raise endings.over_limit(self._policy, "output")
        quota = self._quota
        if quota and time.monotonic() >= quota.due and (limit := quota.exceeded()):
            raise endings.over_limit(self._policy, limit)

    def _watch(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN)

    def _stream_handler(self, descriptor: int) -> Callable[[], None]:
        def on_output() -> None:
            if self._collect(descriptor) == 0:
                self._poll.unregister(descriptor)

        return on_output

    def _collect(self, descriptor: int) -> int | None:
        """How many bytes were taken: 0 at the end of the stream, None if none wait."""
        try:
            data = os.read(descriptor, CHUNK)
        except BlockingIOError:
            return None
        self._output.add(self._worker.streams[descriptor], data)
        return len(data)

    def _send(self, kind: bytes, body: bytes) -> None:
        self._owes_answer = False
        self._outbox = memoryview(frames.pack(kind, body))
        self._flush()

    def _flush(self) -> None:
        channel = self._worker.channel
        try:
            self._outbox = self._outbox[sockets.send(channel, self._outbox) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outbox = memoryview(b"")  # Its last words, or its death, are there to be read.
        self._poll.modify(channel, select.POLLOUT if self._outbox else select.POLLIN)

    def _on_channel(self) -> None:
        if self._outbox:
            self._flush()
            return
        if not self._worker.read():
            status = self._worker.kill()
            how = f"was killed by signal {-status}" if status < 0 else "ended without a result"
            raise endings.crashed(f"the worker {how}")
        while message := self._worker.next_message(self._policy._largest_question):
            if self._owes_answer or self._outbox:
                raise ProtocolError("a message out of turn")
            self._on_message(*message)

    def _on_message(self, kind: bytes, body: bytes) -> None:
        if kind == frames.ASK:
            self._owes_answer = True
            self._on_question(_table(body))
        elif kind == frames.RESULT:
            raise self._finished(_table(body))
        elif kind == frames.EXITED:
            raise endings.exited(int(body != b"0"), survives=False)
        elif kind == frames.OUT_OF_MEMORY:
            raise endings.over_limit(self._policy, "memory")
        elif kind == frames.TRAPPED:
            cause = body[:_LONGEST_REASON].decode(errors="replace")
            raise endings.crashed(f"the guest crashed: {cause}")
        else:
            raise ProtocolError("an unknown kind of message")

    def _finished(self, reply: dict[str, Any]) -> Ending:
        if reply.get("out_of_memory"):
            return endings.over_limit(self._policy, "memory", survives=True)
        exit_code, value = _number(reply, "exit_code", 255), reply.get("value")
        limit = self._policy.value_size
        if reply.get("value_too_large") or (
            value is not None and len(values.encode(value)) > limit
        ):
            return endings.without_value(self._policy, exit_code)
        return endings.exited(exit_code, value=value, survives=True)

    def _on_question(self, question: dict[str, Any]) -> None:
        operation = question.get("op")
        if operation == "exit":
            raise endings.exited(_number(question, "status", 255), survives=False)
        if operation == "stdin":
            size = min(_number(question, "size", 2**32), CHUNK)
            self._answer_when(self._stdin.descriptor, lambda: {"data": self._stdin.read(size)})
        else:
            self._errand = self._ask_broker(question)
            self._answer_when(self._errand.descriptor, self._errands_answer)

    def _errands_answer(self) -> dict[str, Any]:
        assert self._errand
        errand, self._errand = self._errand, None
        errand.end()
        return errand.answer()

    def _answer_when(self, readable: int | None, answer: Callable[[], dict[str, Any]]) -> None:
        def reply() -> None:
            if readable is not None:
                self._poll.unregister(readable)
            self._send(frames.ANSWER, values.encode(answer()))

        if readable is None:
            reply()
        else:
            self._watch(readable, reply)


def _table(body: bytes) -> dict[str, Any]:
    try:
        table = values.decode(body)
    except (ValueError, RecursionError):
        raise ProtocolError("a message that is not JSON of a bounded depth") from None
    if not isinstance(table, dict):
        raise ProtocolError("a message that is not a JSON object")
    return table


def _number(table: dict[str, Any], key: str, most: int) -> int:
    number = table.get(key)
    if type(number) is not int or not 0 <= number <= most:
        raise ProtocolError(f"a bad {key}")
    return number
