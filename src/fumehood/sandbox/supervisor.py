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

    from fumehood.sandbox.broker.door import Door
    from fumehood.sandbox.broker.errand import Errand
    from fumehood.sandbox.output import Output
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.process.worker import Worker
    from fumehood.sandbox.quota import Quota
    from fumehood.sandbox.stdin import Input

_LONGEST_REASON = 300
# A pipe holds 1 MiB at the most, unless root says otherwise.
_READS_TO_EMPTY_A_PIPE = 64


class Supervision:
    # The fork parent's own kill comes this much later, for when this process is stopped or blocked.
    GRACE = 0.1

    def __init__(
        self,
        worker: Worker,
        policy: Policy,
        quota: Quota | None,
        output: Output,
        stdin: Input,
        door: Callable[[], Door],
    ) -> None:
        self._worker, self._policy, self._output = worker, policy, output
        self._stdin, self._quota, self._door = stdin, quota, door
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._outbox = memoryview(b"")
        self._errand: Errand | None = None
        # A guest has one question open at a time, and says nothing until it has the whole answer.
        self._owes_answer = False
        self._has_result = False
        self._cancelled = False

    def cancel(self) -> None:
        """Safe from any thread."""
        self._cancelled = True
        self._worker.interrupt()

    def run(self, request: bytes, timeout: float, *, last: bool) -> Ending:
        """Returns with all output collected, and nothing of the guest's still running."""
        if self._quota:
            self._quota.begin()
        deadline = time.monotonic() + timeout
        self._worker.set_deadline(deadline + self.GRACE)
        try:
            ending = self._converse(request, deadline) or endings.timed_out(timeout)
        finally:
            self._finish()
        if self._cancelled:
            ending = endings.cancelled()
        elif ending.status == "crashed" and time.monotonic() >= deadline:
            ending = endings.timed_out(timeout)  # The fork parent was first.
        if not ending.survives:
            self._halt(ending)
        ending = self._collect_the_rest(ending)
        if ending.survives and not last:
            self._worker.set_deadline(float("inf"))
            if time.monotonic() >= deadline + self.GRACE / 2:
                ending.survives = False  # The fork parent may not hear of that in time.
                self._kill()
        return ending

    def _begin(self, request: bytes) -> None:
        self._send(frames.RUN, request)

    def _finish(self) -> None:
        """Stop all work on the guest's behalf."""
        self._handlers.clear()  # They refer to us, and a cycle would keep the output in memory.
        if self._errand:
            self._errand.end()

    def _halt(self, ending: Ending) -> None:
        """Stop a guest that has not finished by itself, or has broken a limit."""
        self._kill()

    def _kill(self) -> None:
        self._worker.kill()

    def _collect_the_rest(self, ending: Ending) -> Ending:
        """The program may have passed a limit just before it ended."""
        for descriptor in self._worker.streams:
            for _ in range(_READS_TO_EMPTY_A_PIPE):
                if not self._collect(descriptor):
                    break
        limit = self._limit_passed(final=True)
        if limit and not ending.stopped_by:
            survived, ending = ending.survives, endings.over_limit(self._policy, limit)
            if survived:
                self._halt(ending)
        return ending

    def _converse(self, request: bytes, deadline: float) -> Ending | None:
        """Returns None at the deadline."""
        for descriptor in self._worker.streams:
            self._watch(descriptor, self._stream_handler(descriptor))
        self._watch(self._worker.channel.fileno(), self._on_channel)
        try:
            self._begin(request)
            while (now := time.monotonic()) < deadline:
                ready = self._poll.poll(max(min(deadline, self._wake()) - now, 0) * 1000)
                # One handler may give up a descriptor, and another take its number.
                for descriptor, handler in [(each, self._handlers[each]) for each, _ in ready]:
                    if self._handlers.get(descriptor) is handler:
                        handler()
                if limit := self._limit_passed(final=False):
                    return endings.over_limit(self._policy, limit)
        except Ending as ending:
            return ending.with_traceback(None)
        except ProtocolError as error:
            return endings.crashed(f"the worker broke the protocol, with {error}")
        return None

    def _wake(self) -> float:
        """When a limit must next be looked at."""
        return self._quota.due if self._quota else float("inf")

    def _limit_passed(self, *, final: bool) -> str | None:
        if self._output.overflowed:
            return "output"
        if self._quota and (final or time.monotonic() >= self._quota.due):
            return self._quota.exceeded(final=final)
        return None

    def _watch(
        self, descriptor: int, handler: Callable[[], None], event: int = select.POLLIN
    ) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, event)

    def _unwatch(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def _stream_handler(self, descriptor: int) -> Callable[[], None]:
        def on_output() -> None:
            if self._collect(descriptor) == 0:
                self._unwatch(descriptor)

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
        self._queue(frames.pack(kind, body))

    def _queue(self, data: bytes) -> None:
        self._outbox = memoryview(data)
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
            self._has_result = True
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
            self._errand = self._door().take(question)
            self._answer_when(self._errand.descriptor, self._errands_answer)

    def _errands_answer(self) -> dict[str, Any]:
        assert self._errand
        errand, self._errand = self._errand, None
        errand.end()
        return errand.answer()

    def _answer_when(self, readable: int | None, answer: Callable[[], dict[str, Any]]) -> None:
        def reply() -> None:
            if readable is not None:
                self._unwatch(readable)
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
