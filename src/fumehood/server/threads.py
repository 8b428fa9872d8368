"""The threads behind `asyncio.to_thread`. Each user has their own, so none can use up another's."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from fumehood.server import users
from fumehood.server.users import User

P = ParamSpec("P")
T = TypeVar("T")


class ThreadsByUser(ThreadPoolExecutor):
    """The event loop's default executor. Its own threads work for no user, or a revoked one."""

    def __init__(self) -> None:
        super().__init__()
        self._pools: dict[User, ThreadPoolExecutor] = {}

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        user = users.current_if_any()
        if user is None or user.revoked:
            return super().submit(fn, *args, **kwargs)
        if user not in self._pools:
            self._pools[user] = ThreadPoolExecutor()
            user.on_revoke.append(lambda: self._pools.pop(user).shutdown(wait=False))
        return self._pools[user].submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool in list(self._pools.values()):
            pool.shutdown(wait, cancel_futures=cancel_futures)
        super().shutdown(wait, cancel_futures=cancel_futures)
