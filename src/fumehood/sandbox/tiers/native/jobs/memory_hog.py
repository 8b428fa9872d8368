"""Where `memory` is polled, does what the kernel does in a cgroup: kills the process to blame.

Stopping every job instead would cost an agent its shell and its servers for one runaway test.
"""

import os
import signal

from fumehood._base import proc
from fumehood.sandbox.tiers.native.processes import memory_of


def kill_hog(folders: list[str], executor: str, limit: int) -> bool:
    """Kills a job's process that holds most of the memory, if the rest is within `limit`.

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
    for folder, table in tables.items():
        # What it shares with its forks would outlast it.
        freed = min(memory_of({folder: table}), 1024 * table.get("Private_Dirty", 0))
        if freed > total / 2 and total - freed <= limit:
            return _mark(folder) != _mark(executor) and _kill(folder)
    return False


def _mark(folder: str) -> list[str]:
    """Only a job's processes differ from the executor in this limit: see worker/native/tree.py."""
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
