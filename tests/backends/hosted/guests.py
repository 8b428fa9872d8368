import threading
from concurrent.futures import ThreadPoolExecutor

from fumehood.backends.interface import BackendError, Limits, Program, Spec


def python(source):
    return Program("python", source)


def sleeper():
    return python("import time\nprint('awake', flush=True)\ntime.sleep(120)")


def past_a_deadline(backend, before=lambda sandbox: None):
    """A sleeper's outcome. A machine too busy to start it within one deadline gets a longer one."""
    for seconds in (1, 5, 40):
        with backend.create(Spec(limits=Limits(timeout=seconds))) as sandbox:
            before(sandbox)
            try:
                if (outcome := sandbox.run(sleeper())).stdout:
                    return outcome
            except BackendError as error:
                if "'timeout'" not in str(error) or seconds == 40:  # E2B's, before the start.
                    raise
    raise AssertionError("the guest never started")


def run_in_background(sandbox):
    """The future outcome of a guest that has started, and sleeps."""
    awake = threading.Event()
    pool = ThreadPoolExecutor(1)
    future = pool.submit(sandbox.run, sleeper(), lambda _: awake.set())
    pool.shutdown(wait=False)
    assert awake.wait(60)
    return future
