"""The caller's side of a run: its tools, approval, input, and listeners for output and events."""

import binascii
import functools
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fumehood._base.errors import FumehoodError
from fumehood.client._connection import Endpoint, error_from, readable
from fumehood.client._shapes import WITH_AN_ID
from fumehood.sandbox import values
from fumehood.sandbox.broker.approval import awaited
from fumehood.sandbox.broker.results import as_data
from fumehood.sandbox.broker.signatures import BadArguments, by_name
from fumehood.sandbox.broker.task import BrokerTask, Threads
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.policy.limits import read_limit
from fumehood.sandbox.result import Result
from fumehood.sandbox.supervisor.run import Input

if TYPE_CHECKING:
    import asyncio

    from fumehood.sandbox.broker.tools import Approve, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin

_CHUNK = 1 << 16
_LOOK_UP_EVERY = 0.05
_SHORT_ERROR = 2000  # Characters. However they are escaped, a busy daemon takes this many.


class Callbacks:
    def __init__(
        self,
        endpoint: Endpoint,
        tools: "Tools | None",
        approve: "Approve | None",
        on_event: "OnEvent | None",
    ) -> None:
        self._endpoint, self._approve, self._on_event = endpoint, approve, on_event
        self.tools = by_name(tools)
        signatures = {
            name: {"awaitable": tool.is_async, "doc": tool.doc, "fixed": sorted(tool.fixed)}
            | tool.parameters._asdict()
            for name, tool in self.tools.items()
        }
        offer: dict[str, object] = {"tools": list(self.tools), "signatures": signatures}
        offer |= {"approve": bool(approve), "events": bool(on_event)}
        self.offer = {key: value for key, value in offer.items() if value}
        self._needs_stream = bool(self.offer)
        # The event loop of a caller who awaits the run, which is where its coroutines belong.
        self.loop: asyncio.AbstractEventLoop | None = None

    def stand_in_for(self, opener: Mapping[str, Any]) -> None:
        """Serve a session that another client opened. What it did not offer is never called."""
        unknown = [f"the tool {name}" for name in self.tools if name not in opener["tools"]]
        for key, argument in (("approve", "approve"), ("events", "on_event")):
            unknown += [argument] if key in self.offer and not opener[key] else []
        if unknown:
            raise PolicyError(f"this session was opened without {unknown[0]}, and cannot gain it")
        self._needs_stream = any(opener.values())

    def deliver_events(self, answer: Mapping[str, Any]) -> None:
        """Those from between two runs, which come with the answer to some other request."""
        if self._on_event:
            for event in answer.get("events", ()):
                self._on_event(event)

    def run(
        self,
        path: str,
        request: Mapping[str, Any],
        stdin: "Stdin",
        on_output: "OnOutput | None",
        name: str | None = None,
    ) -> Result:
        """With a `name`, this very run can be cancelled later."""
        source = Input(stdin)
        path += f"?nonfinite=true&run={name}" if name else "?nonfinite=true"
        request = {key: value for key, value in request.items() if value is not None}
        if "timeout" in request:  # For the error that a local sandbox would raise.
            read_limit("timeout", request["timeout"])
        if source.descriptor >= 0:
            request["ask_for_stdin"] = True
        elif data := source.read(1 << 62):
            request["stdin"] = data
        if not (self._needs_stream or on_output or "ask_for_stdin" in request):
            result = self._endpoint.json("POST", path, encode(request))
        else:
            request["stream"] = True
            with self._endpoint.request("POST", path, encode(request)) as response:
                result = self.serve(self._endpoint.messages(response), source, on_output)
                self._endpoint.read(response)
        with self._endpoint.parsing():
            return Result._from_dict(result)

    def serve(self, messages: Iterable[Any], source: Input, on_output: "OnOutput | None") -> Any:
        """Until a result comes, which is returned. Calls that are still open then are given up."""
        threads = Threads()
        tasks: set[BrokerTask] = set()

        def answer(question: dict[str, Any], task: BrokerTask) -> bytes:
            tasks.add(task)
            try:
                if not over.is_set():
                    self._answer(question, source, task)
            finally:
                tasks.discard(task)
            return b""

        over = threading.Event()
        try:
            for message in messages:
                if message["type"] == "result":
                    return message.get("result")
                if message["type"] in ("tool", "approve", "stdin"):
                    self._endpoint.checked(message, WITH_AN_ID)
                    # In a thread, so that a tool that hangs cannot keep us from the result.
                    BrokerTask(functools.partial(answer, message), lambda: None, threads)
                else:
                    self._notify(message, on_output)
        finally:
            over.set()
            threads.close()
            for task in tasks.copy():
                task.abandon()
        return None

    def _notify(self, message: dict[str, Any], on_output: "OnOutput | None") -> None:
        kind = message["type"]
        if kind == "error":
            with self._endpoint.parsing():
                error = error_from(message["error"])
            raise error
        if kind in ("stdout", "stderr") and on_output:
            with self._endpoint.parsing():
                printed = bytes_of(message)
            on_output(kind, printed)
        elif kind == "event" and self._on_event:
            with self._endpoint.parsing():
                event = message["event"]
            self._on_event(event)

    def _call(self, message: dict[str, Any], task: BrokerTask) -> object:
        name, arguments = message["name"], values.from_json(message["arguments"])
        if (tool := self.tools.get(name)) and tool.typed:
            arguments = tool.convert(tool.bind([], arguments))
        if message["type"] == "approve":
            verdict = self._approve and self._approve(name, arguments)
            return awaited(verdict, task, self.loop) is True
        if tool is None:
            raise LookupError("the client that attached to this session did not bring this tool")
        return as_data(awaited(tool(**arguments), task, self.loop))

    def _answer(self, question: dict[str, Any], source: Input, task: BrokerTask) -> None:
        path = f"/v1/answers/{question['id']}"
        try:
            asks_input = question["type"] == "stdin"
            value = _read(source, task) if asks_input else self._call(question, task)
            task.check_wanted()
            self._endpoint.json("POST", path, values.encode({"value": value}))
        except BaseException as error:  # A tool's sys.exit is its failure, not ours.
            task.check_wanted()
            mistaken = isinstance(error, BadArguments)
            cause = str(error) if mistaken else f"{type(error).__name__}: {error}"
            cause = cause.encode(errors="replace").decode()
            # If the daemon refuses a long one, the guest would wait until its deadline.
            for words in dict.fromkeys((cause, cause[:_SHORT_ERROR])):
                with suppress(FumehoodError):  # Or the run has ended meanwhile.
                    answer = {"error": words, "bad_arguments": mistaken}
                    self._endpoint.json("POST", path, values.encode(answer))
                    return


def bytes_of(printed: Mapping[str, str]) -> bytes:
    exact = printed.get("base64")
    return binascii.a2b_base64(exact) if exact else printed["text"].encode()


def encode(request: Mapping[str, Any]) -> bytes:
    try:
        return values.encode(values.plain(dict(request)))
    except (TypeError, ValueError) as error:
        raise SandboxError(f"the request cannot be sent: {error}") from None


def _read(source: Input, task: BrokerTask) -> bytes:
    """Gives up at the run's end, so as not to take what is meant for a later reader."""
    while True:
        ready = readable(source.descriptor, _LOOK_UP_EVERY)
        task.check_wanted()
        if ready:
            return source.read(_CHUNK)
