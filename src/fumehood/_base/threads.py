"""Between an event loop and the threads that block on its behalf."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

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


def call_on(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object
) -> None:
    """From another thread. It waits, even for a coroutine, so that calls arrive one by one."""

    async def call() -> None:
        outcome = callback(*arguments)
        if asyncio.iscoroutine(outcome):
            await outcome

    asyncio.run_coroutine_threadsafe(call(), loop).result()
