"""`Job`, for asyncio programs."""

from __future__ import annotations

import functools
import time
from typing import TYPE_CHECKING

from fumehood._base.threads import in_thread
from fumehood.sandbox.work import checked_seconds

if TYPE_CHECKING:
    from fumehood.sandbox.api.jobs import Job
    from fumehood.sandbox.result import Result

_SLICE = 1.0  # A thread that waits for a task that was cancelled is free after this long.


class AsyncJob:
    """`Job`, with methods to await. A read that is cancelled loses no output."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.id, self.argv, self.tty = job.id, job.argv, job.tty

    @property
    def running(self) -> bool:
        return self._job.running

    @property
    def dropped(self) -> int:
        return self._job.dropped

    async def read(self, timeout: float | None = 0) -> bytes:
        return b"".join(data for _, data in await self.read_chunks(timeout))

    async def read_chunks(self, timeout: float | None = 0) -> list[tuple[str, bytes]]:
        await self._await(timeout, output=True)
        return self._job.read_chunks()

    async def write(self, data: str | bytes, timeout: float | None = 30) -> None:
        await in_thread(functools.partial(self._job.write, data, timeout))

    async def close_input(self) -> None:
        self._job.close_input()

    async def resize(self, rows: int, columns: int) -> None:
        self._job.resize(rows, columns)

    async def wait(self, timeout: float | None = None) -> Result:
        if not await self._await(timeout, output=False):
            raise TimeoutError(f"job {self.id} is still running after {timeout:g} s")
        return self._job.wait()

    async def kill(self, signal: int | None = None) -> None:
        await in_thread(functools.partial(self._job.kill, signal))

    async def _await(self, timeout: float | None, *, output: bool) -> bool:
        deadline = time.monotonic() + checked_seconds(timeout)
        while not self._job._has_news(0, output):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            await in_thread(functools.partial(self._job._has_news, min(left, _SLICE), output))
        return True
