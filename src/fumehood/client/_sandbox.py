"""Sessions and single runs on a daemon."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from fumehood.client import _shapes as shapes
from fumehood.client._callbacks import Callbacks, encode
from fumehood.client._connection import Endpoint
from fumehood.client._jobs import Job, Jobs
from fumehood.client._policy import AnyPolicy, narrowing
from fumehood.client._session import RemoteSession
from fumehood.client._sessions import checked_labels
from fumehood.client._snapshot import Snapshot, id_of
from fumehood.sandbox.errors import FileError, SandboxError
from fumehood.sandbox.work import Command, Program
from fumehood.sandbox.workspace.change import Change

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from fumehood.sandbox.broker.tools import Approve, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin


class _Unsaid(str):
    """A default, which gives way to the language of a snapshot."""


PYTHON: str = _Unsaid("python")


class Sandbox:
    """`fumehood.Sandbox`, as a session on a daemon. `tools` and `approve` run in this process.

    `policy` narrows the daemon's own. It is a `Policy`, or a mapping of just the keys to change.
    `labels` are for finding the session again, with `sessions`.
    `url` and `token` default to FUMEHOOD_URL and FUMEHOOD_TOKEN, and then to this user's daemon.
    """

    id: str
    labels: dict[str, str]
    _session: RemoteSession
    _jobs: Jobs

    def __init__(
        self,
        policy: AnyPolicy = None,
        *,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        language: str = PYTHON,
        tier: str = "wasm",
        start: Snapshot | None = None,
        labels: Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        endpoint = Endpoint(url, token)
        callbacks = Callbacks(endpoint, tools, approve, on_event)
        request = opening(endpoint, callbacks, policy, language, tier)
        if start is not None:
            request["start"] = id_of(start)
            if language is PYTHON:
                del request["language"]
        if labels := checked_labels(labels):
            request["labels"] = labels
        state = endpoint.json("POST", "/v1/sessions", encode(request), shapes.SESSION)
        self._take_up(RemoteSession(endpoint, callbacks, state))

    @classmethod
    def attach(
        cls,
        id: str,
        *,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> Self:
        """One of your open sessions. It ends at `close` or with `with`, but not with this object.

        Bring the callbacks that it was opened with. Without them its tools fail, and calls that
        need approval are denied.
        """
        if not shapes.is_id(id):
            raise SandboxError(f"{id!r:.100} is not the id of a session. See client.sessions().")
        endpoint = Endpoint(url, token)
        callbacks = Callbacks(endpoint, tools, approve, on_event)
        state = endpoint.json("GET", f"/v1/sessions/{id}", shape=shapes.ATTACHED)
        callbacks.stand_in_for(state["client"])
        box = cls.__new__(cls)._take_up(RemoteSession(endpoint, callbacks, state, own=False))
        if box._session.tier == "native" and box.jobs:
            box._session.listen()
        return box

    def detach(self) -> str:
        """Leave the session open, until it has lain idle too long. Returns its id, for `attach`."""
        self._session.detach()
        return self.id

    def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, object] | None = None,
        stdin: Stdin = None,
        timeout: float | str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        return self._session.execute(Program(code, inputs), stdin, timeout, on_output)

    def exec(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stdin = None,
        timeout: float | str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        return self._session.execute(Command(argv, cwd, env), stdin, timeout, on_output)

    def start(
        self,
        argv: Sequence[str],
        *,
        tty: bool = False,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        size: tuple[int, int] = (24, 80),
        timeout: float | str | None = None,
    ) -> Job:
        return self._jobs.start(Command(argv, cwd, env), tty, size, timeout)

    @property
    def jobs(self) -> list[Job]:
        self._jobs.refresh()
        return self._jobs.known()

    def expose(self, port: int, host_port: int = 0) -> int:
        """The port that is returned is on this machine's 127.0.0.1, wherever the daemon is."""
        from fumehood.client._ports import ForwardedPort

        session = self._session
        forwarded = ForwardedPort(session.endpoint, session.route(""), port, host_port)
        session.resources.callback(forwarded.close)
        session.listen()
        return forwarded.number

    def tool_stubs(self) -> str:
        from fumehood.sandbox.broker.stubs import stubs

        session = self._session
        own = (t for name, t in session.callbacks.tools.items() if name in session.allowed_tools)
        operators = session.ask("GET", "stubs", shapes.STUBS)["stubs"]
        return "\n".join(filter(None, (stubs(own, session.language), operators)))

    def snapshot(self) -> Snapshot:
        state = self._session.ask("POST", "snapshots", shapes.SNAPSHOT)
        snapshot = Snapshot._held(self._session.endpoint, state)
        self._session.callbacks.deliver_events(state)
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        request = {"snapshot": id_of(snapshot)}
        self._session.learn(self._session.ask("POST", "restore", shapes.SESSION, request))

    def fork(self) -> Self:
        source = self._session
        state = source.ask("POST", "fork", shapes.SESSION)
        twin = RemoteSession(source.endpoint, source.callbacks, state)
        return type(self).__new__(type(self))._take_up(twin)

    def cancel(self) -> None:
        self._session.cancel()

    def put_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        if data is None:  # It would be sent as no body, and empty the file.
            raise TypeError("a file's data is text or bytes, not None")
        content = data.encode() if isinstance(data, str) else data
        self._session.endpoint.json("PUT", self._file_route("file", path), content)

    def get_file(self, path: str | os.PathLike[str]) -> bytes:
        return self._session.endpoint.download(self._file_route("file", path))

    def list_files(self, path: str | os.PathLike[str] = "/tmp") -> list[str]:
        route = self._file_route("files", path)
        return list(self._session.endpoint.json("GET", route, shape=shapes.FILES)["files"])

    def changes(self) -> list[Change]:
        return _changes(self._session.ask("GET", "changes", shapes.CHANGES))

    def apply(self, paths: Iterable[str] | None = None) -> list[Change]:
        """The folder is on the daemon's host, so a protected change is never applied."""
        named = [paths] if isinstance(paths, str) else paths
        request = {"paths": None if named is None else list(map(os.fspath, named))}
        return _changes(self._session.ask("POST", "apply", shapes.CHANGES, request))

    @property
    def alive(self) -> bool:
        return self._session.check_alive()

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _take_up(self, session: RemoteSession) -> Self:
        self._session, self._jobs = session, Jobs(session)
        self.id, self.labels = session.id, session.labels
        return self

    def _file_route(self, name: str, path: str | os.PathLike[str]) -> str:
        try:
            return self._session.route(f"{name}?path={quote(os.fsencode(path))}")
        except UnicodeError:
            raise FileError(f"{path!r} is not a plain path", errno.EINVAL) from None


def _changes(answer: dict[str, Any]) -> list[Change]:
    fields = Change.__annotations__
    return [Change(**{name: each[name] for name in fields}) for each in answer["changes"]]


def run(
    code: str,
    policy: AnyPolicy = None,
    *,
    inputs: Mapping[str, object] | None = None,
    stdin: Stdin = None,
    timeout: float | str | None = None,
    on_output: OnOutput | None = None,
    tools: Tools | None = None,
    approve: Approve | None = None,
    on_event: OnEvent | None = None,
    language: str = "python",
    tier: str = "wasm",
    url: str | None = None,
    token: str | None = None,
) -> Result:
    """Run one program in a sandbox of its own. The arguments are `Sandbox`'s and its `run`'s."""
    endpoint = Endpoint(url, token)
    callbacks = Callbacks(endpoint, tools, approve, on_event)
    request = opening(endpoint, callbacks, policy, language, tier)
    request |= {"code": code, "inputs": dict(inputs or {}), "timeout": timeout}
    return callbacks.run("/v1/run", request, stdin, on_output)


def opening(
    endpoint: Endpoint, callbacks: Callbacks, policy: AnyPolicy, language: str, tier: str
) -> dict[str, Any]:
    """The part of a request that says which sandbox to start."""
    request = {"language": language, "tier": tier, **callbacks.offer}
    if changes := narrowing(policy, endpoint, list(callbacks.tools)):
        request["policy"] = changes
    return request
