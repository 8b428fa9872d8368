"""The client's reading of answers about sessions and what they hold. None of these connects.

An input is the answer to one route. Every other route gets a sound answer.
"""

import asyncio
import contextlib
import http.client
import json
import re
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast
from unittest import mock

from fumehood import FumehoodError, Policy, client
from fumehood.client._connection import Endpoint
from fumehood.client._ports import ForwardedPort
from fumehood.sandbox.policy.limits import LIMITS
from fuzz import seeds
from fuzz.from_the_network import Peer

_URL, _TOKEN = "unix:/never-opened", "token"
_SESSION = {"id": "a1", "labels": {"a": "b"}, "language": "python", "tier": "native"} | {
    "alive": True,
    "running": False,
    "age": 1.5,
    "idle": 0,
    "runs": 1,
    "cpu_time": 0.5,
    "pid": 7,
    "policy": {"tools": ["a"]},
    "client": {"tools": [], "approve": False, "events": True},
    "events": [{}],
}
_JOB = {"id": 1, "argv": ["a"], "tty": False, "running": True, "unread": 0, "dropped": 0}
_CHANGES = {"changes": [{"path": "a", "kind": "added", "danger": None, "protected": False}]}
# By the last word of a route that is not an id.
SESSIONS = {
    "policy": {"policy": {name: getattr(Policy(), name) for name in LIMITS}},
    "sessions": _SESSION | {"sessions": [_SESSION]},
    "fork": _SESSION,
    "restore": _SESSION,
    "snapshots": {"id": "b2", "size": 4096, "language": "python", "events": [{}]},
    "stubs": {"stubs": "a"},
    "files": {"files": ["a"]},
    "changes": _CHANGES,
    "apply": _CHANGES,
}
JOBS = {
    "jobs": _JOB | {"jobs": [_JOB]},
    "read": _JOB | {"chunks": [{"type": "stdout", "text": "a", "base64": "/w=="}]},
    "kill": _JOB | {"running": False},
    "result": json.loads(seeds.RESULT),
}
PORT = '{"type":"open","id":"c3"}\n{"type":"data","base64":"YQ=="}\n{"type":"end"}\n'
_SOUND = {word: json.dumps(each).encode() for word, each in (SESSIONS | JOBS).items()}
_ROUTE = re.compile(r"/v1/(policy|run|(sessions|snapshots)(/[A-Za-z0-9]+)*)(\?[\w=&.%/]*)?")
_MOST_REQUESTS = 200


def with_routes(answers: dict[str, Any]) -> list[str]:
    """As seeds. The route is a key of the answer, so that an input is still one piece of JSON."""
    return seeds.as_json(*({"route": word} | answer for word, answer in answers.items()))


@contextlib.contextmanager
def answering(word: str, answer: bytes) -> Iterator[Endpoint]:
    """Each client made in this gets `answer` from the route of `word`."""
    answers = _SOUND | {"listen": b'{"type":"open"}\n', word: answer}
    paths: list[str] = []

    class Connection(http.client.HTTPConnection):
        def request(self, method: str, url: str, *rest: Any, **named: Any) -> None:
            paths.append(url)
            assert len(paths) < _MOST_REQUESTS, "it asks for ever"
            words = url.partition("?")[0].split("/")
            body = [b"", *(answers[each] for each in words if each in answers)][-1]
            self.sock = Peer(b"HTTP/1.0 200 OK\r\n\r\n" + body)
            super().request(method, url, *rest, **named)

    class Answering(Endpoint):  # Also for what is deleted later, when it is collected.
        def _take(self) -> http.client.HTTPConnection:
            return Connection("a.example")

    with (
        mock.patch("fumehood.client._sandbox.Endpoint", Answering),
        mock.patch("fumehood.client._sessions.Endpoint", Answering),
    ):
        yield Answering(_URL, _TOKEN)
    assert all(map(_ROUTE.fullmatch, paths)), "an id has led to another route"


def _route_of(data: bytes, otherwise: str) -> str:
    found = re.search(rb'"route": ?"([a-z]+)"', data)
    return found[1].decode() if found else otherwise


def _each(*steps: Callable[[], object]) -> None:
    """One that is refused does not keep the rest from their answers."""
    for step in steps:
        try:
            repr(step())
        except FumehoodError as error:
            assert str(error).isprintable()


def sessions(data: bytes) -> None:
    """What the caller gets has the types that it was promised."""

    def changes(found: list[Any]) -> None:
        assert all(type(each.path) is str and type(each.protected) is bool for each in found)

    with answering(_route_of(data, "sessions"), data):
        _each(lambda: [each.age + each.runs for each in client.sessions(url=_URL, token=_TOKEN)])
        _each(lambda: client.Sandbox.attach("a1", url=_URL, token=_TOKEN).close())
        with client.Sandbox(Policy(), on_event=dict, url=_URL, token=_TOKEN) as box:
            assert type(box.alive) is bool
            _each(
                lambda: "".join(box.labels.values()),
                box.tool_stubs,
                box.snapshot,
                lambda: box.restore(box.snapshot()),
                lambda: box.fork().close(),
                lambda: "".join(box.list_files()),
                lambda: changes(box.changes()),
                lambda: changes(box.apply()),
            )


def jobs(data: bytes) -> None:
    with answering(_route_of(data, "jobs"), data), client.Sandbox(url=_URL, token=_TOKEN) as box:
        _each(lambda: box.jobs)
        job = box.start(["a"])
        with contextlib.suppress(TimeoutError):
            _each(job.read, lambda: job.dropped + 1, job.kill, lambda: job.wait(0), lambda: job)


def awaited(data: bytes) -> None:
    """The same answers, to `AsyncSandbox`."""

    async def use() -> None:
        async with client.AsyncSandbox(Policy(), url=_URL, token=_TOKEN) as box:
            await box.restore(await box.snapshot())
            await box.changes()
            job = await box.start(["a"])
            await job.read()
            await job.kill()
            with contextlib.suppress(TimeoutError):
                await job.wait(0)

    with answering(_route_of(data, "sessions"), data):
        asyncio.run(use())


def port(data: bytes) -> None:
    """The lines of one connection. However they end, it is closed and its place is free again."""
    near = mock.MagicMock(recv=lambda size: b"")
    forwarded = ForwardedPort.__new__(ForwardedPort)  # It would listen.
    forwarded._path = "/v1/sessions/a1/connections"
    forwarded._request, forwarded._closed, forwarded._open = b"{}", False, set()
    forwarded._places = threading.Semaphore(0)
    with answering("connections", data) as endpoint, mock.patch("threading.excepthook") as crashed:
        forwarded._endpoint = endpoint
        forwarded._relay(cast(socket.socket, near))
    assert near.__exit__.called and forwarded._places.acquire(blocking=False)
    assert not crashed.called
