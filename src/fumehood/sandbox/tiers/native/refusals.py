"""Names the rule behind a native program's failure, and the setting that changes it.

The kernel refuses a program with a bare error number, and mostly tells us nothing. So the rule is
inferred from the program's last words. Those are the guest's to choose: they only pick one of the
sentences here, none of them is repeated, and nothing is decided by them.
"""

import re
import signal

from fumehood.sandbox.policy.limits import describe
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.protocol import OPEN_FILES

_LAST_BYTES = 4096
_NOT_FOUND = 127
_NO_PROCESS = (
    *("fork: retry", "fork: resource temporarily", "cannot fork", "can't start new thread"),
    *("unable to create native thread", "pthread_create", "failed to spawn thread"),
    *("uv_thread_create", "failed to create new os thread", "spawn eagain"),
)
_NO_MEMORY = (
    *("cannot allocate memory", "memoryerror", "out of memory", "bad_alloc"),
    *("insufficient memory", "addresssanitizer failed to allocate"),
)
_NO_NETWORK = (
    *("could not resolve host", "name resolution", "name or service not known"),
    *(" enotfound", "'enotfound'"),  # Alone, it is also found in FileNotFoundError.
    *("network is unreachable", "eai_again", "enetunreach", "unknownhostexception"),
)
# From make, Go and Node, which do not pass a missing program's 127 on.
_NO_PROGRAM = re.compile(r"\] error 127\b|executable file not found in|\bspawn(sync)? \S+ enoent")
_SYSTEM_V = ("shmget", "semget", "msgget", "shared memory segment")
_SPECIAL_FILES = ("symbolic link", "symlink", "fifo", ".bind(")
_GIT_SHARING = ("failed to insert into database", "unable to write new index", "cannot lock ref")
_FORBIDDEN_CALLS = (
    *("ptrace", "unshare", "namespace", "mount", "chroot", "netlink", "perf_event", "socket"),
    *("changing permissions", "personality", "ioprio", "kernel buffer", "error syncing"),
)
# Standard output has source code and test names too, so only a system's exact error counts there.
_SYSTEM_ERROR = re.compile(
    rb"Read-only file system|EROFS: |Operation not permitted|No space left on device"
    rb"|Device or resource busy|Too many open files|failure in name resolution"
    rb"|Could not resolve host|getaddrinfo EAI_AGAIN"
)


def last_words(stdout: bytes, stderr: bytes) -> bytes:
    """What to explain. Test runners, and all on a terminal, report errors on standard output."""
    errors = filter(_SYSTEM_ERROR.search, stdout[-_LAST_BYTES:].splitlines())
    return b"\n".join([*errors, stderr[-_LAST_BYTES:]])


def explain(policy: Policy, exit_code: int, said: bytes, met: list[str]) -> str | None:
    """For a run that failed by itself. `met` has the limits that the kernel surely held."""
    if met:
        return f"the sandbox has met the limit {_limits(policy, met, 'and')}"
    words = said[-_LAST_BYTES:].decode(errors="replace").lower()
    rule = _likely_limit(policy, exit_code, words) or _likely_wall(policy, exit_code, words)
    return rule and f"likely cause: {rule}"


def _limits(policy: Policy, names: list[str], joint: str) -> str:
    amounts = (f"{name} = {describe(name, getattr(policy, name))}" for name in names)
    flags = f" {joint} ".join(f"--{name}" for name in names)
    return f"{f' {joint} '.join(amounts)}. Raise it in the policy, or with {flags}."


def _says(words: str, *phrases: str) -> bool:
    return any(phrase in words for phrase in phrases)


def _likely_limit(policy: Policy, exit_code: int, words: str) -> str | None:
    if _says(words, "no space left on device"):  # It may have cleared up since.
        names = ["disk", "files"]
    elif exit_code == 128 + signal.SIGXFSZ or _says(words, "file too large", "file size limit"):
        names = ["disk"]
    elif _says(words, *_NO_PROCESS) or ("fork" in words and "temporarily unavailable" in words):
        names = ["processes"]
    elif _says(words, *_NO_MEMORY):
        names = ["memory"]
    elif _says(words, "too many open files", "open files: cannot modify limit"):
        return f"a process may have {OPEN_FILES} files open. No setting changes that."
    else:
        return None
    return f"the limit {_limits(policy, names, 'or')}"


def _likely_wall(policy: Policy, exit_code: int, words: str) -> str | None:
    writable = [mount.guest for mount in policy.mounts if mount.writable]
    if words.startswith("fumehood: cannot start in "):  # That says it all.
        return None
    if "read-only file system" in words:
        places = ", ".join([*filter(None, [policy.workspace]), *writable, "/tmp and /var/tmp"])
        if _writes_to_the_system(words):
            return (
                f"only {places} can be written, and --mount HOST:GUEST:rw cannot open /usr or "
                "/etc. Install with the prefix /tmp/.local, whose bin is on the default PATH."
            )
        if policy.workspace:
            return (
                f"a protected path of the workspace (see --unprotect), or one outside {places} "
                "(see --mount HOST:GUEST:rw)."
            )
        return (
            f"only {places} can be written. For another folder, use --mount HOST:GUEST:rw or "
            "--workspace."
        )
    is_reserved = "is a directory" in words and _says(words, ".envrc", ".mcp.json")
    if policy.workspace and not policy.review and (is_reserved or "resource busy" in words):
        return (
            "the workspace protects what the host would later run, such as git's configuration, "
            "and the folders above it. Use --unprotect PATH, or --review."
        )
    if writable and "permission denied" in words and _says(words, *_SPECIAL_FILES):
        below = any(path.startswith("/tmp/") for path in writable)
        rule = "no link, socket or FIFO can be made in a writable mount"
        if below:
            return (
                f"{rule}, or in /tmp while one lies below it. Mount it elsewhere, as with --mount "
                "HOST:/out:rw, or use /var/tmp (--env TMPDIR=/var/tmp) or a workspace."
            )
        return f"{rule}. Make it in /tmp, or in a workspace (--workspace)."
    if _lacks_a_program(exit_code, words):
        return (
            "the sandbox has only the programs of the host's /usr and of the venv. Show it others "
            "with --mount, at their own paths, and add them to its PATH with --env. A virtual "
            "environment whose Python is elsewhere, as pyenv's and uv's are, needs --venv."
        )
    if _says(words, *_NO_NETWORK):
        return (
            "the sandbox has no resolver and no route. A program must use HTTP_PROXY or "
            "HTTPS_PROXY, for a host in allow_hosts (--allow-host)."
        )
    if "writable by group" in words or (
        "operation not permitted" in words and _says(words, *_GIT_SHARING)
    ):
        return (
            "the seccomp filter refuses the setgid bit, which git gives a shared repository's "
            "folders. Run `umask 002` first in one that exists, and make a new one on the host."
        )
    return _likely_call(words) if "operation not permitted" in words else None


def _likely_call(words: str) -> str | None:
    if _says(words, *_SYSTEM_V):
        return (
            "the seccomp filter refuses System V IPC, which PostgreSQL's server needs. No setting "
            "changes that."
        )
    if _says(words, *_FORBIDDEN_CALLS):
        return (
            "the seccomp filter, which refuses debuggers, mounts, new namespaces, raw sockets, "
            "setuid bits and any call that it does not list. No setting changes that."
        )
    return None


def _lacks_a_program(exit_code: int, words: str) -> bool:
    if exit_code == _NOT_FOUND and _says(words, "not found", "no such file"):
        return True
    from_python = "raise child_exception_type(errno_num, err_msg, err_filename)\nfilenotfounderror"
    return from_python in words or bool(_NO_PROGRAM.search(words))


def _writes_to_the_system(words: str) -> bool:
    """By the last path on the error's line. One that starts the line is the program's own."""
    for line in words.replace(":\n", ": ").splitlines():  # CMake wraps its messages.
        if "read-only file system" in line:
            tops = re.findall(r"[ '\"\u2018]/([\w.-]+)", line)
            if tops and tops[-1] in ("usr", "etc"):
                return True
    return False
