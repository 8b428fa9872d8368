"""The client as its sandbox sees it: the one who runs tools, approves them and gives input."""

import os
import secrets
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, Any

from fumehood.sandbox import values
from fumehood.sandbox.broker.results import as_data
from fumehood.sandbox.broker.signatures import BadArguments, Parameters, Tool
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.snapshots.snapshot import Snapshot, state_of
from fumehood.server import ceiling, users
from fumehood.server.encoding import Encoded, encode_up_to
from fumehood.server.http.models import Answer, Opening, Signature
from fumehood.server.http.stream import Stream
from fumehood.server.owned import Owned
from fumehood.server.refusal import Refusal
from fumehood.server.service import ClientSession, SandboxRequest, Service
from fumehood.server.snapshots import Snapshots

_MOST_EVENTS_KEPT = 128
_NOBODY = "the run is over, or no client is listening"

Questions = dict[str, Future[Answer]]
"""Those that wait for an answer, by their id."""


class ClientError(Exception):
    """The client could not answer. A guest sees this name in its `ToolError`."""


class Caller:
    """Lasts as long as its sandbox, and talks through the stream of the current run.

    Between runs, for the sake of jobs, it talks through a listener's stream if there is one.
    """

    def __init__(self, operators: Policy, opening: Opening, questions: Questions) -> None:
        self.opening, self._questions = opening, questions
        asked = opening.policy.model_dump(exclude_none=True) if opening.policy else {}
        self._policy = ceiling.narrow(operators, asked, opening.tools, approves=opening.approve)
        self.needs_stream = bool(opening.tools or opening.approve)
        self._pace = users.current().pace
        self._in_run = False
        self._of_run: Stream | None = None
        self._of_listener: Stream | None = None
        # By open stream, the questions that have been asked on it.
        self._waiting: dict[Stream, set[str]] = {}
        self._lock = threading.Lock()
        # Those from between two runs, which wait for an answer or a stream to go along with.
        self._events: deque[dict[str, Any]] = deque(maxlen=_MOST_EVENTS_KEPT)

    def order(self, **callbacks: Any) -> SandboxRequest:
        if self.opening.tools:
            callbacks.setdefault("tools", {name: self._tool(name) for name in self.opening.tools})
        if self.opening.approve:
            callbacks["approve"] = self._approve
        if self.opening.events:
            callbacks["on_event"] = self._on_event
        return SandboxRequest(self._policy, self.opening.language, self.opening.tier, callbacks)

    @contextmanager
    def listening(self, stream: Stream | None) -> Iterator[None]:
        """For the length of a run."""
        with self._asking_on(stream):
            self._of_run, self._in_run = stream, True
            try:
                yield
            finally:
                self._in_run, self._of_run = False, None

    @contextmanager
    def standing_by(self, stream: Stream) -> Iterator[None]:
        if self._of_listener:
            self._of_listener.close()
        with self._asking_on(stream):
            self._of_listener = stream
            try:
                yield
            finally:
                if self._of_listener is stream:
                    self._of_listener = None
                stream.close()

    @property
    def _stream(self) -> Stream | None:
        return self._of_run if self._in_run else self._of_listener

    @contextmanager
    def _asking_on(self, stream: Stream | None) -> Iterator[None]:
        """Questions that are still open at the end fail."""
        if stream is None:
            yield
            return
        self._waiting[stream] = set()
        try:
            yield
        finally:
            with self._lock:
                waiting = list(self._waiting.pop(stream))
            for name in waiting:
                if question := self._questions.pop(name, None):
                    question.set_result(Answer(error=_NOBODY))

    def take_events(self) -> dict[str, list[dict[str, Any]]]:
        """The key `events` of an answer, if there are any."""
        with self._lock:
            events = list(self._events)
            self._events.clear()
        return {"events": events} if events else {}

    def inherit_events(self, source: "Caller") -> None:
        """For a fork, since the answer that opens it is the only one that its client gets."""
        self._events.extend(source.take_events().get("events", ()))

    def stdin(self) -> IO[bytes]:
        """A pipe that fills with the client's answers, until its reader closes it."""
        read, write = os.pipe()
        threading.Thread(target=self._feed, args=(write, self._stream), daemon=True).start()
        return open(read, "rb", buffering=0)

    def _feed(self, descriptor: int, stream: Stream | None) -> None:
        with suppress(OSError, ValueError, ClientError, Refusal), open(descriptor, "wb") as pipe:
            while (data := self._ask(stream, "stdin")) and isinstance(data, str | bytes):
                pipe.write(data.encode() if isinstance(data, str) else data)
                pipe.flush()

    def _tool(self, name: str) -> Tool:
        def call(**arguments: Any) -> Any:
            return self._ask_about("tool", name, arguments)

        tool, given = Tool(name, call), self.opening.signatures.get(name, Signature())
        tool.is_async, tool.doc, tool.fixed = given.awaitable, given.doc, set(given.fixed)
        tool.parameters = Parameters(
            given.positional, given.named, given.optional, given.open_ended
        )
        return tool

    def _approve(self, name: str, arguments: dict[str, Any]) -> Any:
        # The operator's tools may have converted them.
        return self._ask_about("approve", name, as_data(arguments))

    def _ask_about(self, kind: str, tool: str, arguments: object) -> Any:
        stream = self._stream
        data = values.to_json(arguments, bool(stream and stream.nonfinite))
        return self._ask(stream, kind, name=tool, arguments=data)

    def _ask(self, stream: Stream | None, kind: str, **fields: object) -> Any:
        name = secrets.token_hex(16)
        question: Future[Answer] = Future()
        with self._lock:
            if stream is None or (waiting := self._waiting.get(stream)) is None:
                raise ClientError(_NOBODY)
            self._questions[name] = question
            waiting.add(name)
        stream.put(kind, id=name, **fields)
        answer = question.result()
        with self._lock:
            waiting.discard(name)
        if answer.error is not None:
            raise (BadArguments if answer.bad_arguments else ClientError)(answer.error)
        value, limit = answer.value, self._policy.tool_size
        if not isinstance(value, list | dict | Encoded):
            return value
        if isinstance(value, dict) and len(value) == 1 and isinstance(value.get("$bytes"), str):
            return values.from_json(value)
        if len(encoded := encode_up_to(limit, value, self._pace)) <= limit:
            return values.decode(encoded)
        # Converting all of it would stall the daemon. The broker refuses this text for its size.
        return encoded.decode() if kind == "tool" else None

    def _on_event(self, event: dict[str, Any]) -> None:
        if "policy" in event:  # The operator's log has it with the host's paths.
            shown = ceiling.public(self._policy) | {"timeout": event["policy"]["timeout"]}
            event = event | {"policy": shown}
        with self._lock:
            stream = self._stream
            if not (stream or self._in_run):
                self._events.append(event)
        if stream:
            for each in (*self.take_events().get("events", ()), event):
                stream.put("event", event=each)


class Callers:
    """Makes the caller of each new sandbox, for the current user."""

    def __init__(self, service: Service, snapshots: Snapshots) -> None:
        self._service, self._snapshots = service, snapshots
        self.questions: Owned[Future[Answer]] = Owned("questions")

    def new(self, opening: Opening, start: Snapshot | None = None) -> tuple[Caller, SandboxRequest]:
        """`start` takes the place of the snapshot that `opening` may name."""
        if start is None and opening.start is not None:
            start = self._snapshots.find(opening.start).snapshot
        if start and "language" not in opening.model_fields_set:
            opening = opening.model_copy(update={"language": state_of(start).language})
        caller = Caller(self._service.ceiling, opening, self.questions.mine)
        return caller, replace(caller.order(), start=start)


def caller_of(session: ClientSession) -> Caller:
    if not isinstance(session.notes, Caller):
        raise Refusal("conflict", "this session belongs to an MCP client")
    return session.notes
