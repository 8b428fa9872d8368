"""The four ways to a sandbox, behind one plain interface: near or far, called or awaited."""

import asyncio
import inspect
import threading

import fumehood
from fumehood import client
from tests.waiting import PATIENCE


class Face:
    """Opens sandboxes of one of the four classes, and closes what is left of them."""

    def __init__(self, where, awaited):
        """`where` is a daemon's `url` and `token`, or nothing for a local sandbox."""
        self.where, self.module = where, client if where else fumehood
        self.loop = asyncio.new_event_loop() if awaited else None
        self._opened = []
        if self.loop:
            self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
            self._thread.start()

    def open(self, policy=None, **options):
        """`policy` has the keys of a `Policy`."""
        policy = fumehood.Policy(**{"timeout": PATIENCE} | (policy or {}))
        if self.loop:
            box = Awaiting(self.module.AsyncSandbox(policy, **options, **self.where), self.loop)
        else:
            box = self.module.Sandbox(policy, **options, **self.where)
        self._opened.append(box)
        return box.__enter__()

    def wait_for(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def close(self):
        for box in self._opened:
            box.close()
        if self.loop:
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            self.loop.close()


class Awaiting:
    """An async object whose coroutines are awaited on a loop in another thread."""

    def __init__(self, inner, loop):
        self.inner, self._loop = inner, loop

    def __getattr__(self, name):
        found = getattr(self.inner, name)
        if not inspect.iscoroutinefunction(found):
            return found

        def call(*arguments, **options):
            coroutine = found(*arguments, **options)
            outcome = asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
            is_async = type(outcome).__name__.startswith("Async")
            return Awaiting(outcome, self._loop) if is_async else outcome

        return call

    def __enter__(self):
        return self.__getattr__("__aenter__")()

    def __exit__(self, *exception):
        self.__getattr__("__aexit__")(*exception)


def value(box, code, **options):
    result = box.run(code, **options)
    assert result.ok, (result.reason, result.stderr)
    return result.value
