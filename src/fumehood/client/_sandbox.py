"""Sessions and single runs on a daemon."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from fumehood.client._callbacks import Callbacks, encode
from fumehood.client._connection import Endpoint
from fumehood.client._policy import AnyPolicy, narrowing
from fumehood.client._sessions import checked_labels
from fumehood.client._snapshot import Snapshot, id_of
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.work import Command, Program

if TYPE_CHECKING:
    import weakref
    from collections.abc import Mapping, Sequence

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
    _gone: str | None  # Why it can no longer be used.
    _was_alive: bool  # As the daemon last said.
    _release: weakref.finalize[[], Any]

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
        self._take_up(endpoint, callbacks, endpoint.json("POST", "/v1/sessions", encode(request)))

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
        if not (isinstance(id, str) and id.isascii() and id.isalnum()):
            raise SandboxError(f"{id!r:.100} is not the id of a session. See client.sessions().")
        endpoint = Endpoint(url, token)
        callbacks = Callbacks(endpoint, tools, approve, on_event)
        state = endpoint.json("GET", f"/v1/sessions/{id}")
        callbacks.stand_in_for(state["client"])
        box = cls.__new__(cls)
        box._take_up(endpoint, callbacks, state)
        box._release.detach()
        return box

    def detach(self) -> str:
        """Leave the session open, until it has lain idle too long. Returns its id, for `attach`."""
        self._check_open()
        self._release.detach()
        self._gone = "this sandbox is detached. Use Sandbox.attach(id)."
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
        return self._execute(Program(code, inputs), stdin, timeout, on_output, new_run_name())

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
        return self._execute(Command(argv, cwd, env), stdin, timeout, on_output, new_run_name())

    def tool_stubs(self) -> str:
        from fumehood.sandbox.broker.stubs import stubs

        own = (each for name, each in self._callbacks.tools.items() if name in self._allowed_tools)
        operators = self._endpoint.json("GET", self._route("stubs"))["stubs"]
        return "\n".join(filter(None, (stubs(own, self._language), operators)))

    def snapshot(self) -> Snapshot:
        state = self._endpoint.json("POST", self._route("snapshots"))
        snapshot = Snapshot._held(self._endpoint, state)
        self._callbacks.deliver_events(state)
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        request = encode({"snapshot": id_of(snapshot)})
        self._learn(self._endpoint.json("POST", self._route("restore"), request))

    def fork(self) -> Self:
        state = self._endpoint.json("POST", self._route("fork"))
        twin = type(self).__new__(type(self))
        twin._take_up(self._endpoint, self._callbacks, state)
        return twin

    def cancel(self) -> None:
        self._cancel(None)

    def put_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        content = data.encode() if isinstance(data, str) else data
        self._endpoint.json("PUT", self._route("file", path), content)

    def get_file(self, path: str | os.PathLike[str]) -> bytes:
        with self._endpoint.request("GET", self._route("file", path)) as response:
            return self._endpoint.read(response)

    def list_files(self, path: str | os.PathLike[str] = "/tmp") -> list[str]:
        return list(self._endpoint.json("GET", self._route("files", path))["files"])

    @property
    def alive(self) -> bool:
        try:
            self._learn(self._endpoint.json("GET", self._route("")))
        except SandboxError:
            self._was_alive = False
        return self._was_alive

    def close(self) -> None:
        gone, self._gone = self._gone, self._gone or "this sandbox is closed. Start a new one."
        self._release.detach()
        if not gone and os.getpid() == self._process:
            self._endpoint.delete(self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _take_up(self, endpoint: Endpoint, callbacks: Callbacks, state: dict[str, Any]) -> None:
        self._endpoint, self._callbacks, self._process = endpoint, callbacks, os.getpid()
        self.id, self.labels = state["id"], state.get("labels", {})
        self._path = f"/v1/sessions/{self.id}"
        self._language, self._allowed_tools = state["language"], state["policy"]["tools"] or ()
        self._gone = None
        self._dropped: list[str] = []  # Runs whose result never came.
        self._release = endpoint.delete_with(self, self._path)
        self._learn(state)

    def _learn(self, state: dict[str, Any]) -> None:
        self._pid: int = state["pid"]
        self._was_alive = state["alive"]
        self._callbacks.deliver_events(state)

    def _execute(
        self,
        work: Program | Command,
        stdin: Stdin,
        timeout: float | str | None,
        on_output: OnOutput | None,
        name: str,
    ) -> Result:
        request: dict[str, Any] = {"timeout": timeout}
        if isinstance(work, Program):
            path = self._route("run")
            request |= {"code": work.code, "inputs": work.inputs}
        else:
            path = self._route("exec")
            request |= {"argv": work.argv, "cwd": work.cwd or None, "env": work.env}
        try:
            result = self._callbacks.run(path, request, stdin, on_output, name)
        except BaseException:
            self._dropped.append(name)
            raise
        self._was_alive = result.session_alive
        return result

    def _cancel(self, run: str | None) -> None:
        """Stop the run of that name, even before it has begun, or else the current one."""
        if not self._gone:
            self._endpoint.json("POST", f"{self._path}/cancel" + (f"?run={run}" if run else ""))

    def _check_open(self) -> None:
        if self._gone:
            raise SandboxError(self._gone)

    def _route(self, name: str, path: str | os.PathLike[str] | None = None) -> str:
        self._check_open()
        # The daemon may not have noticed yet that their connection is gone, and still run them.
        if dropped := self._dropped[:]:
            for run in dropped:
                self._cancel(run)
            self._dropped = [run for run in self._dropped if run not in dropped]
        query = "" if path is None else f"?path={quote(os.fsencode(path))}"
        return f"{self._path}/{name}{query}" if name else self._path


def new_run_name() -> str:
    return os.urandom(8).hex()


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
