"""The sandbox for asyncio programs."""

import asyncio
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Self, TypeVar

from fumehood.sandbox.broker.tools import Approve, Tools
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.session import Sandbox

if TYPE_CHECKING:
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.output import OnOutput
    from fumehood.sandbox.stdin import Stdin

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, without its small pool, which a few endless guests would fill."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def do() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(do,), daemon=True).start()
    return asyncio.wrap_future(future)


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
        language: str = "python",
        tier: str = "wasm",
    ) -> None:
        self._open: Callable[[], Sandbox] = functools.partial(
            Sandbox,
            policy,
            tools=tools,
            approve=approve,
            on_event=on_event,
            language=language,
            tier=tier,
        )
        self._box: Sandbox | None = None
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
        options = {"inputs": inputs, "stdin": stdin, "timeout": timeout}
        return await self._see_through(Sandbox.run, code, on_output, options)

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
        options = {"cwd": cwd, "env": env, "stdin": stdin, "timeout": timeout}
        return await self._see_through(Sandbox.exec, argv, on_output, options)

    async def _see_through(
        self,
        method: Callable[..., Result],
        work: object,
        on_output: "OnOutput | None",
        options: Mapping[str, object],
    ) -> Result:
        box, loop = await self._started(), asyncio.get_running_loop()
        if box._toolbox:
            box._toolbox.loop = loop
        relay = functools.partial(_call_on, loop, on_output) if on_output else None
        try:
            return await in_thread(lambda: method(box, work, on_output=relay, **options))
        except asyncio.CancelledError:
            box._stop("a run was cancelled")
            raise

    def cancel(self) -> None:
        """Stop the current run, which then returns its result."""
        if self._box:
            self._box.cancel()

    async def put_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        await in_thread(functools.partial((await self._started()).put_file, path, data))

    async def get_file(self, path: str | os.PathLike[str]) -> bytes:
        return await in_thread(functools.partial((await self._started()).get_file, path))

    async def list_files(self, path: str | os.PathLike[str] = "/tmp") -> list[str]:
        return await in_thread(functools.partial((await self._started()).list_files, path))

    @property
    def alive(self) -> bool:
        return self._box.alive if self._box else not self._closed

    async def close(self) -> None:
        async with self._starting:
            self._closed = True
        if self._box:
            await in_thread(self._box.close)

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _started(self) -> Sandbox:
        async with self._starting:
            if self._closed:
                raise SandboxError("this sandbox is closed")
            if self._box is None:
                self._box = await in_thread(self._open)
            return self._box


def _call_on(
    loop: asyncio.AbstractEventLoop, on_output: "OnOutput", stream: str, data: bytes
) -> None:
    """From the run's thread. It waits, so that a slow reader slows the guest."""

    async def call() -> None:
        outcome = on_output(stream, data)
        if asyncio.iscoroutine(outcome):
            await outcome

    asyncio.run_coroutine_threadsafe(call(), loop).result()
