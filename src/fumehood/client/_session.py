"""The client's hold on one session. A sandbox and its jobs share it, and it ends with the last."""

from __future__ import annotations

import os
import weakref
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from fumehood.client._callbacks import Callbacks, encode
from fumehood.client._shapes import SESSION
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.work import Command, Program

if TYPE_CHECKING:
    from collections.abc import Mapping

    from fumehood.client._connection import Endpoint
    from fumehood.client._listener import Listener
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin


class RemoteSession:
    def __init__(
        self, endpoint: Endpoint, callbacks: Callbacks, state: dict[str, Any], *, own: bool = True
    ) -> None:
        """Unless it is our `own`, the session outlives this object."""
        self.endpoint, self.callbacks = endpoint, callbacks
        self.id: str = state["id"]
        self.labels: dict[str, str] = state.get("labels", {})
        self.language: str = state["language"]
        self.tier: str = state["tier"]
        self.allowed_tools: list[str] = state["policy"]["tools"] or []
        self.path = f"/v1/sessions/{self.id}"
        self.gone: str | None = None  # Why it can no longer be used.
        self.detached = False
        self._process = os.getpid()
        self._dropped: list[str] = []  # Runs whose result never came.
        self._listener: Listener | None = None
        # What this process keeps open for the session, such as ports.
        self.resources = ExitStack()
        self._free = weakref.finalize(self, _free, self.resources, self._process)
        self._delete = endpoint.delete_with(self, self.path)
        if not own:
            self._delete.detach()
        self.learn(state)

    def learn(self, state: Mapping[str, Any]) -> None:
        self.pid: int = state["pid"]
        self.was_alive: bool = state["alive"]  # As the daemon last said.
        self.callbacks.deliver_events(state)

    def ask(
        self, method: str, route: str, shape: object, request: Mapping[str, Any] | None = None
    ) -> Any:
        body = encode(request) if request else None
        return self.endpoint.json(method, self.route(route), body, shape)

    def route(self, name: str) -> str:
        self.check_open()
        # The daemon may not have noticed yet that their connection is gone, and still run them.
        if dropped := self._dropped[:]:
            for run in dropped:
                self.cancel(run)
            self._dropped = [run for run in self._dropped if run not in dropped]
        return f"{self.path}/{name}" if name else self.path

    def execute(
        self,
        work: Program | Command,
        stdin: Stdin,
        timeout: float | str | None,
        on_output: OnOutput | None,
        name: str | None = None,
    ) -> Result:
        name = name or new_run_name()
        request: dict[str, Any] = {"timeout": timeout}
        if isinstance(work, Program):
            path = self.route("run")
            request |= {"code": work.code, "inputs": work.inputs}
        else:
            path = self.route("exec")
            request |= fields_of(work)
        try:
            result = self.callbacks.run(path, request, stdin, on_output, name)
        except BaseException:
            self.give_up(name)
            raise
        self.was_alive = result.session_alive
        return result

    def give_up(self, run: str) -> None:
        """Before the next request, see to it that this run is not still going."""
        self._dropped.append(run)

    def cancel(self, run: str | None = None) -> None:
        """Stop the run of that name, even before it has begun, or else the current one."""
        if not self.gone:
            self.endpoint.json("POST", f"{self.path}/cancel" + (f"?run={run}" if run else ""))

    def check_alive(self) -> bool:
        try:
            self.learn(self.ask("GET", "", SESSION))
        except SandboxError:
            self.was_alive = False
        return self.was_alive

    def listen(self) -> None:
        """From now on, serve the callbacks between runs too. It mends a dropped connection."""
        if self.callbacks.offer:
            if self._listener is None:
                from fumehood.client._listener import Listener

                self._listener = Listener(self.endpoint, self.callbacks, self.route("listen"))
                self.resources.callback(self._listener.hang_up)
            self._listener.start()

    def check_open(self) -> None:
        if self.gone:
            raise SandboxError(self.gone)

    def detach(self) -> None:
        self.check_open()
        self.gone = "this sandbox is detached. Use Sandbox.attach(id)."
        self.detached = True
        self._delete.detach()
        self._free()

    def close(self) -> None:
        gone, self.gone = self.gone, self.gone or "this sandbox is closed. Start a new one."
        self._delete.detach()
        if not gone and os.getpid() == self._process:
            self.endpoint.delete(self.path)
        self._free()


def fields_of(command: Command) -> dict[str, Any]:
    return {"argv": command.argv, "cwd": command.cwd or None, "env": command.env}


def new_run_name() -> str:
    return os.urandom(8).hex()


def _free(resources: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A fork shares its parent's sockets.
        resources.close()
