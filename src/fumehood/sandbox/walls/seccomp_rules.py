"""The system calls that a confined process may make, each with its reason.

The build compiles these with libseccomp. Any other call fails with EPERM, and a call of another
architecture kills the process. Names that an architecture lacks are left out there.
"""

import errno
from typing import NamedTuple


class Rule(NamedTuple):
    calls: str
    reason: str
    # The rule applies only where `argument & mask == value` for each (argument, mask, value).
    only: tuple[tuple[int, int, int], ...] = ()
    # Fail with this error instead of allowing the call.
    error: int | None = None


_ALL = 0xFFFFFFFF
_PROT_EXEC = 0x4
_MAP_SHARED = 0x1
_MAP_GROWSDOWN = 0x100
_CLONE_THREAD = 0x10000
_CLONE_NEW_NAMESPACES = 0x7E020000
_PR_SET_NAME = 15
_FCNTL = {"F_GETFD": 1, "F_SETFD": 2, "F_GETFL": 3, "F_SETFL": 4, "F_DUPFD_CLOEXEC": 1030}

WORKER = (
    Rule("read readv write writev close", "the standard streams and the supervisor's channel"),
    Rule("openat openat2", "granted files; Landlock decides which"),
    Rule("pread64 preadv pwrite64 pwritev pwritev2 lseek", "reading and writing them"),
    Rule("ftruncate fsync fdatasync fadvise64 utimensat", "the other file calls of WASI"),
    Rule("fstat newfstatat statx getdents64 readlinkat", "looking at files and folders"),
    Rule("mkdirat unlinkat renameat renameat2 linkat", "changing folders; never symlinkat"),
    *(
        Rule("fcntl", f"{name}; never F_SETOWN, which sends signals", only=((1, _ALL, command),))
        for name, command in _FCNTL.items()
    ),
    Rule("brk munmap mremap madvise", "the allocator"),
    Rule("mprotect", "growing the guest's memory; no new code", only=((2, _PROT_EXEC, 0),)),
    Rule(
        "mmap",
        "no new code, and no shared or stack-like memory, which RLIMIT_DATA would not count",
        only=((2, _PROT_EXEC, 0), (3, _MAP_SHARED | _MAP_GROWSDOWN, 0)),
    ),
    Rule("futex sched_yield sched_getaffinity rseq set_robust_list", "the runtime's threads"),
    Rule(
        "clone",
        "threads, but no process and no namespace",
        only=((0, _CLONE_THREAD | _CLONE_NEW_NAMESPACES, _CLONE_THREAD),),
    ),
    Rule("clone3", "its flags cannot be filtered; libc falls back to clone", error=errno.ENOSYS),
    Rule("prctl", "naming a thread", only=((0, _ALL, _PR_SET_NAME),)),
    Rule("epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2", "the runtime's timers"),
    Rule("poll ppoll nanosleep clock_nanosleep restart_syscall", "waiting"),
    Rule("clock_gettime clock_getres gettimeofday getrandom", "WASI's clocks and randomness"),
    Rule("rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack", "traps arrive as signals"),
    Rule("getpid gettid exit exit_group", "ending"),
)
