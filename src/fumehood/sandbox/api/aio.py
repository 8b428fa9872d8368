"""The sandbox for asyncio programs."""

import asyncio
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from fumehood._base.threads import call_on, in_thread
from fumehood.sandbox.api.aio_jobs import AsyncJob
from fumehood.sandbox.api.session import PYTHON, Session
from fumehood.sandbox.broker.tools import Approve, Tools
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Command, Program, Work

if TYPE_CHECKING:
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.snapshots.snapshot import Snapshot
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin
    from fumehood.sandbox.workspace.change import Change


class AsyncSandbox:
    """`Sandbox`, with methods to await. It starts at `async with`, or at its first use.

    Async tools and `on_output` run on the caller's event loop. Cancelling a run stops the guest.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_event: "OnEvent | None" = None,
        language: str = PYTHON,
        tier: str = "wasm",
        start: "Snapshot | None" = None,
    ) -> None:
        self._open: Callable[[], Session] = functools.partial(
            Session,
            policy,
            tools=tools,
            approve=approve,
            on_event=on_event,
            language=language,
            tier=tier,
            snapshot=start,
        )
        self._session: Session | None = None
        self._starting = asyncio.Lock()
        self._closed = False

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

    async def _execute(
        self, work: Work, stdin: "Stdin", timeout: float | str | None, on_output: "OnOutput | None"
    ) -> Result:
        session, loop = await self._started(), asyncio.get_running_loop()
        if session.toolbox:
            session.toolbox.loop = loop
        relay = functools.partial(call_on, loop, on_output) if on_output else None
        running = in_thread(lambda: session.execute(work, stdin, timeout, relay))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            session.cancel(work)
            # So that a session that survives is free again, unless a callback is stuck.
            await asyncio.wait([running], timeout=session.tier.grace + 1)
            running.cancel()
            raise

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
        command, session = Command(argv, cwd, env), await self._started()
        if session.toolbox:
            session.toolbox.loop = asyncio.get_running_loop()
        start = functools.partial(session.start, command, tty=tty, size=size, timeout=timeout)
        return AsyncJob(await in_thread(start))

    @property
    def jobs(self) -> list[AsyncJob]:
        return [AsyncJob(job) for job in self._session.jobs] if self._session else []

    async def expose(self, port: int, host_port: int = 0) -> int:
        return await in_thread(functools.partial((await self._started()).expose, port, host_port))

    async def tool_stubs(self) -> str:
        return await in_thread((await self._started()).tool_stubs)

    async def snapshot(self) -> "Snapshot":
        return await in_thread((await self._started()).snapshot)

    async def restore(self, snapshot: "Snapshot") -> None:
        await in_thread(functools.partial((await self._started()).restore, snapshot))

    async def fork(self) -> "AsyncSandbox":
        twin = AsyncSandbox()
        twin._session = await in_thread((await self._started()).fork)
        return twin

    def cancel(self) -> None:
        """Stop the current run, which then returns its result."""
        if self._session:
            self._session.cancel()

    async def put_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        await in_thread(functools.partial((await self._started()).files.put, path, data))

    async def get_file(self, path: str | os.PathLike[str]) -> bytes:
        return await in_thread(functools.partial((await self._started()).files.get, path))

    async def list_files(self, path: str | os.PathLike[str] = "/tmp") -> list[str]:
        return await in_thread(functools.partial((await self._started()).files.listing, path))

    async def changes(self) -> "list[Change]":
        return await in_thread((await self._started()).changes)

    async def apply(self, paths: Iterable[str] | None = None) -> "list[Change]":
        return await in_thread(functools.partial((await self._started()).apply, paths))

    @property
    def alive(self) -> bool:
        return self._session.alive if self._session else not self._closed

    async def close(self) -> None:
        async with self._starting:
            self._closed = True
        if self._session:
            await in_thread(self._session.close)

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _started(self) -> Session:
        async with self._starting:
            if self._closed:
                raise SandboxError("this sandbox is closed")
            if self._session is None:
                self._session = await in_thread(self._open)
            return self._session
