"""Shares the processors among users' guests, in ways that need no privilege or cgroup.

The kernel shares by process, so a user with eight runs would get eight times the time of a user
with one. Here each of the eight is made so much nicer that together they weigh as one.

Even the nicest process finishes its time slice before one that wakes may run, and a short request
wakes a dozen times. So while somebody has only short runs, long ones are kept off some processors.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress

from fumehood._base import proc

LOWEST = 19
# A run that has lasted this long gives way to those that have only begun.
LONG_SECONDS = 0.1
_LONG_RUN_STEPS = 10
# One step of niceness divides a process's weight by this: see sched(7).
_STEP = 1.25


def niceness(runs: int, relative_weight: float, *, long: bool) -> int:
    """For each of a user's `runs`. The weight is 1 for the active user with the largest share."""
    steps = round(math.log(runs / relative_weight, _STEP))
    return min(steps + (_LONG_RUN_STEPS if long else 0), LOWEST)


def set_niceness(pid: int, steps: int) -> None:
    """Of a worker's threads and descendants, as steps below the daemon's own priority.

    Only a privileged daemon can take a step back up. Otherwise the worker stays as it is.
    """
    value = min(os.getpriority(os.PRIO_PROCESS, 0) + steps, LOWEST) if steps < LOWEST else LOWEST
    for thread in _threads_below(pid):
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread, value)


def set_confined(pid: int, confined: bool) -> None:
    """Keeps a worker off a quarter of the daemon's processors, or lets it back onto them."""
    processors = sorted(os.sched_getaffinity(0))
    if confined and len(processors) > 1:
        del processors[: math.ceil(len(processors) / 4)]
    for thread in _threads_below(pid):
        with suppress(OSError):
            os.sched_setaffinity(thread, processors)


def _threads_below(pid: int) -> Iterator[int]:
    with suppress(OSError):  # It has ended.
        for thread in os.listdir(f"/proc/{pid}/task"):
            yield int(thread)
            for child in proc.read(f"/proc/{pid}/task/{thread}/children").split():
                yield from _threads_below(int(child))
