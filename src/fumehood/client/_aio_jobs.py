"""The client's `Job`, for asyncio programs."""

import functools
import time

from fumehood._base.threads import in_thread
from fumehood.client._connection import Background
from fumehood.client._jobs import Job
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import checked_seconds

_SLICE = 5.0  # A thread that waits for a task that was cancelled is free after this long.


class AsyncJob:
    """A read that is cancelled loses no output. The properties are as the daemon last said."""

    def __init__(self, job: Job) -> None:
        self._job, self._refresh = job, Background()
        self.id, self.argv, self.tty = job.id, job.argv, job.tty

    @property
    def running(self) -> bool:
        self._refresh(self._job._refresh)
        return self._job._was_running

    @property
    def dropped(self) -> int:
        self._refresh(self._job._refresh)
        return self._job._dropped

    async def read(self, timeout: float | None = 0) -> bytes:
        return b"".join(data for _, data in await self.read_chunks(timeout))

    async def read_chunks(self, timeout: float | None = 0) -> list[tuple[str, bytes]]:
        if checked_seconds(timeout):
            await self._has_news(timeout, output=True)
        await in_thread(self._job._fetch)
        return self._job._take_spare()

    async def write(self, data: str | bytes, timeout: float | None = 30) -> None:
        await in_thread(lambda: self._job.write(data, timeout))

    async def close_input(self) -> None:
        await in_thread(self._job.close_input)

    async def resize(self, rows: int, columns: int) -> None:
        await in_thread(lambda: self._job.resize(rows, columns))

    async def wait(self, timeout: float | None = None) -> Result:
        if not await self._has_news(timeout, output=False):
            raise TimeoutError(f"job {self.id} is still running after {timeout:g} s")
        return await in_thread(self._job.wait)

    async def kill(self, signal: int | None = None) -> None:
        await in_thread(lambda: self._job.kill(signal))

    async def _has_news(self, timeout: float | None, *, output: bool) -> bool:
        deadline = time.monotonic() + checked_seconds(timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            ask = functools.partial(self._job._has_news, min(left, _SLICE), output=output)
            if (news := await in_thread(ask)) or left <= _SLICE:
                return news
