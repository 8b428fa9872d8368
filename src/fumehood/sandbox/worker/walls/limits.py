"""Limits on resources: rlimits for one process, and a cgroup for a whole tree."""

import os
import resource

from fumehood._base import proc


def apply(
    *,
    extra_memory: int | None,
    file_size: int,
    open_files: int,
    stack: int | None = None,
    processes: int | None = None,
) -> None:
    """Set hard limits. `extra_memory` is on top of what the process has mapped so far."""
    if extra_memory:
        # RLIMIT_AS would count the gigabytes of address space that wasmtime only reserves.
        _lower(resource.RLIMIT_DATA, _data_size() + extra_memory)
    if stack:
        _lower(resource.RLIMIT_STACK, stack)
    if processes:
        _lower(resource.RLIMIT_NPROC, processes)
    _lower(resource.RLIMIT_FSIZE, file_size)
    _lower(resource.RLIMIT_NOFILE, open_files)
    _lower(resource.RLIMIT_MEMLOCK, 0)
    # A limit of 0 is ignored where the kernel pipes core dumps to a program; 1 is not.
    _lower(resource.RLIMIT_CORE, 1)


def cap_data(pid: int, extra: int) -> None:
    """Let a child map that much on top of what we have mapped."""
    try:
        _lower(resource.RLIMIT_DATA, _data_size() + extra, pid)
    except ProcessLookupError:
        pass


def enter_cgroup(group: dict[str, str], *, memory: int, processes: int) -> None:
    """Make the group with these limits, and move this single-threaded process into it.

    `group` has a folder for each controller. In cgroups version 2 they are one and the same.
    """
    folders = set(group.values())
    for folder in folders:
        os.mkdir(folder)
    if os.path.exists(f"{group['memory']}/cgroup.controllers"):
        limit, swap, most_swap = "max", "swap.max", 0
    else:
        limit, swap, most_swap = "limit_in_bytes", "memsw.limit_in_bytes", memory
    _write(f"{group['memory']}/memory.{limit}", memory)
    for name, number in ((swap, most_swap), ("swappiness", 0)):
        if os.path.exists(path := f"{group['memory']}/memory.{name}"):
            _write(path, number)
            break
    _write(f"{group['pids']}/pids.max", processes)
    for folder in folders:
        # In version 1, moving a thread spares the global lock that moving a process takes.
        tasks = f"{folder}/tasks"
        _write(tasks if os.path.exists(tasks) else f"{folder}/cgroup.procs", 0)


def _write(path: str, number: int) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(b"%d" % number)


def _lower(which: int, limit: int, pid: int = 0) -> None:
    hard = resource.getrlimit(which)[1]
    if hard != resource.RLIM_INFINITY:
        limit = min(limit, hard)
    resource.prlimit(pid, which, (limit, limit))


def _data_size() -> int:
    return int(proc.read("/proc/self/statm").split()[5]) * resource.getpagesize()
