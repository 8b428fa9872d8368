"""The client for asyncio programs. Each call is the plain client's, made in a thread."""

import asyncio
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Self, TypeVar

from fumehood._base.threads import call_on, in_thread
from fumehood.client._aio_jobs import AsyncJob
from fumehood.client._connection import Background
from fumehood.client._policy import AnyPolicy
from fumehood.client._sandbox import PYTHON, Sandbox
from fumehood.client._session import new_run_name
from fumehood.client._snapshot import Snapshot
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Command, Program
from fumehood.sandbox.workspace.change import Change

if TYPE_CHECKING:
    from fumehood.sandbox.broker.tools import Approve, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin

P = ParamSpec("P")
T = TypeVar("T")

# How long a cancelled task waits for its run to end, so that the session is free again.
_SECONDS_TO_STOP = 5


class AsyncSandbox:
    """`fumehood.AsyncSandbox`, as a session on a daemon. The arguments are those of `Sandbox`."""

    def __init__(
        self,
        policy: AnyPolicy = None,
        *,
        tools: "Tools | None" = None,
        approve: "Approve | None" = None,
        on_event: "OnEvent | None" = None,
        language: str = PYTHON,
        tier: str = "wasm",
        start: Snapshot | None = None,
        labels: Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._open: Callable[[], Sandbox] | None = lambda: Sandbox(
            policy,
            tools=tools,
            approve=approve,
            on_event=on_event,
            language=language,
            tier=tier,
            start=start,
            labels=labels,
            url=url,
            token=token,
        )
        self._box: Sandbox | None = None
        self._starting = asyncio.Lock()
        self._runs: set[str] = set()
        self._ask_if_alive, self._ask_for_jobs = Background(), Background()

    @classmethod
    async def attach(
        cls,
        id: str,
        *,
        tools: "Tools | None" = None,
        approve: "Approve | None" = None,
        on_event: "OnEvent | None" = None,
        url: str | None = None,
        token: str | None = None,
    ) -> Self:
        """As `Sandbox.attach`."""
        return await cls._around(
            lambda: Sandbox.attach(
                id, tools=tools, approve=approve, on_event=on_event, url=url, token=token
            )
        )

    async def detach(self) -> str:
        return (await self._started()).detach()

    @property
    def id(self) -> str:
        return self._opened().id

    @property
    def labels(self) -> dict[str, str]:
        return self._opened().labels

    async def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, object] | None = None,
        stdin: "Stdin" = None,
        timeout: float | str | None = None,
        on_output: "OnOutput | None" = None,
    ) -> Result:
        return await self._execute(Program(code, inputs), stdin, timeout, on_output)

    async def exec(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: "Stdin" = None,
        timeout: float | str | None = None,
        on_output: "OnOutput | None" = None,
    ) -> Result:
        return await self._execute(Command(argv, cwd, env), stdin, timeout, on_output)

    async def start(
        self,
        argv: Sequence[str],
        *,
        tty: bool = False,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        size: tuple[int, int] = (24, 80),
        timeout: float | str | None = None,
    ) -> AsyncJob:
        job = self._call(Sandbox.start, argv, tty=tty, cwd=cwd, env=env, size=size, timeout=timeout)
        return AsyncJob(await job)

    @property
    def jobs(self) -> list[AsyncJob]:
        """As the daemon last said, like `alive`."""
        if not (box := self._box):
            return []
        self._ask_for_jobs(box._jobs.refresh)
        return [AsyncJob(job) for job in box._jobs.known()]

    async def expose(self, port: int, host_port: int = 0) -> int:
        return await self._call(Sandbox.expose, port, host_port)

    async def tool_stubs(self) -> str:
        return await self._call(Sandbox.tool_stubs)

    async def snapshot(self) -> Snapshot:
        return await self._call(Sandbox.snapshot)

    async def restore(self, snapshot: Snapshot) -> None:
        await self._call(Sandbox.restore, snapshot)

    async def fork(self) -> Self:
        return await self._around((await self._started()).fork)

    def cancel(self) -> None:
        """Stop the current run, which then returns its result. This does not wait."""
        if box := self._box:
            # By name where we can, so that a late request does not stop the next run.
            names: list[str | None] = [*self._runs]
            for name in names or [None]:
                Background()(functools.partial(box._session.cancel, name))

    async def put_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        await self._call(Sandbox.put_file, path, data)

    async def get_file(self, path: str | os.PathLike[str]) -> bytes:
        return await self._call(Sandbox.get_file, path)

    async def list_files(self, path: str | os.PathLike[str] = "/tmp") -> list[str]:
        return await self._call(Sandbox.list_files, path)

    async def changes(self) -> list[Change]:
        return await self._call(Sandbox.changes)

    async def apply(self, paths: Iterable[str] | None = None) -> list[Change]:
        return await self._call(Sandbox.apply, paths)

    @property
    def alive(self) -> bool:
        """As the daemon last said. A property must not wait, so it asks again for next time."""
        if not (box := self._box):
            return self._open is not None
        self._ask_if_alive(lambda: box.alive)
        return box._session.was_alive and not box._session.gone

    async def close(self) -> None:
        async with self._starting:
            self._open = None
        if self._box:
            await in_thread(self._box.close)

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @classmethod
    async def _around(cls, open_box: Callable[[], Sandbox]) -> Self:
        box = cls()
        box._open = open_box
        await box._started()
        return box

    def _opened(self) -> Sandbox:
        if self._box is None:
            raise SandboxError("this sandbox has no session yet. Enter it with `async with`.")
        return self._box

    async def _started(self) -> Sandbox:
        async with self._starting:
            if self._box is None:
                if self._open is None:
                    raise SandboxError("this sandbox is closed")
                self._box = await in_thread(self._open)
                self._open = None  # It may hold a snapshot.
            self._box._session.callbacks.loop = asyncio.get_running_loop()
            return self._box

    async def _call(
        self, method: Callable[Concatenate[Sandbox, P], T], *arguments: P.args, **options: P.kwargs
    ) -> T:
        box = await self._started()
        return await in_thread(lambda: method(box, *arguments, **options))

    async def _execute(
        self,
        work: Program | Command,
        stdin: "Stdin",
        timeout: float | str | None,
        on_output: "OnOutput | None",
    ) -> Result:
        box, name = await self._started(), new_run_name()
        loop = asyncio.get_running_loop()
        relay = functools.partial(call_on, loop, on_output) if on_output else None
        self._runs.add(name)
        running = in_thread(lambda: box._session.execute(work, stdin, timeout, relay, name))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            box._session.give_up(name)
            Background()(lambda: box._session.cancel(name))
            await asyncio.wait([running], timeout=_SECONDS_TO_STOP)
            running.cancel()
            raise
        finally:
            self._runs.discard(name)
