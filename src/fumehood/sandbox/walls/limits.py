"""Resource limits of one process."""

import resource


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


def allow_many_descriptors() -> None:
    """Raise the soft limit on open files, for a process that looks after many workers."""
    _lower(resource.RLIMIT_NOFILE, 1 << 20)


def _lower(which: int, limit: int) -> None:
    hard = resource.getrlimit(which)[1]
    if hard != resource.RLIM_INFINITY:
        limit = min(limit, hard)
    resource.setrlimit(which, (limit, limit))


def _data_size() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as statm:
        return int(statm.read().split()[5]) * resource.getpagesize()
