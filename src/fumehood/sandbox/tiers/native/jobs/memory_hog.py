"""Where `memory` is polled, does what the kernel does in a cgroup: kills the process to blame.

Stopping every job instead would cost an agent its shell and its servers for one runaway test.
"""

import os
import signal

from fumehood._base import proc
from fumehood.sandbox.tiers.native.processes import memory_of


def kill_hog(folders: list[str], executor: str, limit: int) -> bool:
    """Kills the largest process, if it holds most of a job's memory and the rest fits `limit`.

    `folders` are the guest's in /proc, and `executor` is process 1's. Returns whether it killed.
    """
    if not hasattr(signal, "pidfd_send_signal"):  # Portable builds of Python lack it.
        return False
    tables = {
        folder: proc.numbers(f"{folder}/smaps_rollup") or proc.numbers(f"{folder}/status")
        for folder in folders
    }
    if (total := memory_of(tables)) <= limit:
        return False  # The one to blame has just ended, and the next largest has done no wrong.
    freed = {  # What a process shares with its forks would outlast it.
        folder: min(memory_of({folder: table}), 1024 * table.get("Private_Dirty", 0))
        for folder, table in tables.items()
    }
    hog = max(freed, key=freed.__getitem__)
    if total - freed[hog] > limit or (job := _mark(hog)) == _mark(executor):
        return False
    its_job = {folder: table for folder, table in tables.items() if _mark(folder) == job}
    return freed[hog] > memory_of(its_job) / 2 and _kill(hog)


def _mark(folder: str) -> list[str]:
    """Each job has its own value of this limit, and runs have the executor's: see `tree.mark`."""
    return [line for line in proc.read(f"{folder}/limits").splitlines() if "resident" in line]


def _kill(folder: str) -> bool:
    """By its folder, since its id is of the sandbox's namespace and not of ours."""
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        finally:
            os.close(handle)
    except OSError:
        return False
    return True
