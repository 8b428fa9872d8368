import threading
from concurrent.futures import ThreadPoolExecutor

from fumehood.backends.interface import Program


def python(source):
    return Program("python", source)


def sleeper():
    return python("import time\nprint('awake', flush=True)\ntime.sleep(120)")


def run_in_background(sandbox):
    """The future outcome of a guest that has started, and sleeps."""
    awake = threading.Event()
    pool = ThreadPoolExecutor(1)
    future = pool.submit(sandbox.run, sleeper(), lambda _: awake.set())
    pool.shutdown(wait=False)
    assert awake.wait(60)
    return future
