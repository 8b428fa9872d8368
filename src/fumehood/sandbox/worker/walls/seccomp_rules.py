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
    # Fail with this error instead of allowing the call. With 0 it does nothing, and succeeds.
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
    Rule("fchdir", "naming a granted folder to a new guest; it reaches no more than openat does"),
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

_SET_ID_BITS = 0o6000
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_NETLINK_ROUTE = 0
_SCHED_OTHER = 0
_SOCKET_TYPE = 0xF
_SOCK_STREAM, _SOCK_DGRAM, _SOCK_SEQPACKET = 1, 2, 5
# The type and protocol of TCP and UDP. Protocol 0 is the type's usual one.
_INTERNET = ((_SOCK_STREAM, 0), (_SOCK_STREAM, 6), (_SOCK_DGRAM, 0), (_SOCK_DGRAM, 17))
# The calls that set a file's mode, by the place of that argument.
_MODE_ARGUMENT = {1: "chmod fchmod creat mknod", 2: "fchmodat fchmodat2 open mknodat", 3: "openat"}
# Any other request would reach code of the file system's own, or type into a terminal (TIOCSTI).
_IOCTLS = {
    # TCGETS, TCGETS2, TCSETS{,W,F}, TCFLSH, TIOC{G,S}PGRP and TIOC{G,S}WINSZ.
    "the modes, foreground and size of a terminal": (
        *(0x5401, 0x802C542A, 0x5402, 0x5403, 0x5404, 0x540B, 0x540F, 0x5410, 0x5413, 0x5414),
    ),
    # TCSETS{,W,F}2, TCSBRK, TCXONC and TIOCGSID.
    "the rest of termios": (0x402C542B, 0x402C542C, 0x402C542D, 0x5409, 0x540A, 0x5429),
    # TIOCGPTN, TIOCSPTLCK, TIOCGPTPEER, TIOCSCTTY and TIOCNOTTY. Never TIOCSETD, which loads code.
    "opening a terminal of the sandbox's own": (0x80045430, 0x40045431, 0x5441, 0x540E, 0x5422),
    # TIOCOUTQ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX and FIOASYNC.
    "a descriptor's flags and queues": (0x5411, 0x541B, 0x5421, 0x5450, 0x5451, 0x5452),
    # SIOCGIF{NAME,CONF,FLAGS,ADDR,BRDADDR,NETMASK,MTU,HWADDR,INDEX}.
    "listing its own network's interfaces": (
        *(0x8910, 0x8912, 0x8913, 0x8915, 0x8919, 0x891B, 0x8921, 0x8927, 0x8933),
    ),
}

NATIVE = (
    Rule("read readv pread64 preadv preadv2 lseek readahead", "reading"),
    Rule("write writev pwrite64 pwritev pwritev2 sendfile copy_file_range splice tee", "writing"),
    Rule("close close_range dup dup2 dup3 pipe pipe2 fcntl flock", "descriptors"),
    *(
        Rule("ioctl", reason, only=((1, _ALL, request),))
        for reason, requests in _IOCTLS.items()
        for request in requests
    ),
    *(
        Rule(calls, "files, but none that is setuid or setgid", only=((index, _SET_ID_BITS, 0),))
        for index, calls in _MODE_ARGUMENT.items()
    ),
    Rule("stat lstat fstat newfstatat statx statfs fstatfs getdents getdents64", "looking"),
    Rule("access faccessat faccessat2 readlink readlinkat getcwd chdir fchdir umask", "paths"),
    Rule("getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr", "`ls` and `cp` ask"),
    Rule("mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2", "changing folders"),
    Rule("link linkat symlink symlinkat", "links, where Landlock allows them"),
    Rule("truncate ftruncate fsync fdatasync fadvise64 utime utimes utimensat", "changing files"),
    Rule("chown lchown fchown fchownat", "`cp` and `tar` try; only one owner is mapped"),
    Rule("inotify_init inotify_init1 inotify_add_watch inotify_rm_watch", "`tail -f`"),
    Rule("brk mmap munmap mremap mprotect madvise msync membarrier", "memory"),
    Rule("fork vfork execve execveat wait4 waitid exit exit_group", "processes"),
    Rule("clone", "processes and threads, but no namespace", only=((0, _CLONE_NEW_NAMESPACES, 0),)),
    Rule("arch_prctl prctl set_tid_address set_robust_list rseq futex futex_waitv", "threads"),
    Rule("getpid getppid gettid getpgid getpgrp getsid setpgid setsid pidfd_open", "their ids"),
    Rule("getuid geteuid getgid getegid getresuid getresgid getgroups capget", "who it is"),
    Rule("setuid setgid setreuid setregid setresuid setresgid", "`make` sets what it has"),
    Rule("kill tkill tgkill pidfd_send_signal rt_sigqueueinfo", "signals, in its PID namespace"),
    Rule("rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending sigaltstack", "handling them"),
    Rule("rt_sigsuspend rt_sigtimedwait pause signalfd signalfd4 restart_syscall", "awaiting them"),
    Rule("getrlimit setrlimit prlimit64 getrusage times getpriority setpriority", "its own use"),
    Rule("sched_yield sched_getaffinity sched_setaffinity getcpu", "scheduling"),
    Rule("sched_getparam sched_getscheduler sched_getattr", "thread libraries ask"),
    Rule("sched_get_priority_max sched_get_priority_min", "thread libraries ask"),
    Rule(
        "sched_setscheduler",
        "ZeroMQ gives its threads the usual policy again, and aborts if that fails",
        only=((1, _ALL, _SCHED_OTHER),),
        error=0,
    ),
    Rule("poll ppoll select pselect6 eventfd eventfd2", "waiting"),
    Rule("epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2", "event loops"),
    Rule("time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep", "clocks"),
    Rule("alarm getitimer setitimer timerfd_create timerfd_settime timerfd_gettime", "timers"),
    Rule("timer_create timer_settime timer_gettime timer_getoverrun timer_delete", "`timeout`"),
    Rule("getrandom", "randomness"),
    Rule("uname sysinfo", "they describe the host, but libc cannot do without them"),
    *(
        Rule(
            "socket",
            "TCP and UDP, in a network that has only loopback and the proxy",
            only=((0, _ALL, family), (1, _SOCKET_TYPE, kind), (2, _ALL, protocol)),
        )
        for family in (_AF_INET, _AF_INET6)
        for kind, protocol in _INTERNET
    ),
    Rule(
        "socket",
        "`getifaddrs`, which development servers call; with no capability it can only ask",
        only=((0, _ALL, _AF_NETLINK), (2, _ALL, _NETLINK_ROUTE)),
    ),
    *(
        Rule(
            "socketpair",
            "a pair that can reach no other socket",
            only=((0, _ALL, _AF_UNIX), (1, _SOCKET_TYPE, kind)),
        )
        for kind in (_SOCK_STREAM, _SOCK_SEQPACKET)
    ),
    Rule("bind listen accept accept4 connect shutdown getsockname getpeername", "connections"),
    Rule("sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg getsockopt setsockopt", "using them"),
    Rule(
        "clone3 openat2",
        "their arguments cannot be filtered; programs fall back to the older call",
        error=errno.ENOSYS,
    ),
    Rule("memfd_create", "memory that polling cannot see; /dev/shm serves", error=errno.ENOSYS),
    Rule(
        "fallocate setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
        "disk space that no file's size shows",
        error=errno.EOPNOTSUPP,
    ),
)

# Added where no host socket can lie in a mount, or Landlock keeps the guest from connecting to it.
UNIX_SOCKETS = (Rule("socket socketpair", "multiprocessing", only=((0, _ALL, _AF_UNIX),)),)

# A second filter, which allows all else, where `cpus` binds a guest to some of the processors.
PINNED = (Rule("sched_setaffinity", "it would take the others back", error=errno.EPERM),)
