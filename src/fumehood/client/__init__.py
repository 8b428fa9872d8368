"""`Sandbox`, `AsyncSandbox` and `run`, carried out by a daemon that `fumehood serve` started.

They take the arguments of their namesakes in `fumehood`, and also `url` and `token`.
"""

from typing import TYPE_CHECKING

from fumehood.client._jobs import Job
from fumehood.client._sandbox import Sandbox, run
from fumehood.client._sessions import SessionInfo, sessions
from fumehood.client._snapshot import Snapshot

__all__ = [
    "AsyncJob",
    "AsyncSandbox",
    "Job",
    "Sandbox",
    "SessionInfo",
    "Snapshot",
    "run",
    "sessions",
]

if TYPE_CHECKING:
    from fumehood.client._aio import AsyncSandbox
    from fumehood.client._aio_jobs import AsyncJob
else:

    def __getattr__(name):
        if name not in ("AsyncJob", "AsyncSandbox"):
            raise AttributeError(f"module 'fumehood.client' has no attribute {name!r}")
        # Importing asyncio takes longer than a run does.
        from fumehood.client import _aio

        return getattr(_aio, name)
