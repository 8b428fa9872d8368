"""Errors of the sandbox itself. What a guest does wrong is a `Result`, never an exception."""

import os
import sys

from fumehood._base.errors import FumehoodError

_GVISOR_BUILD = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # What its made-up kernel always says.
_PIDFD_OPEN = 434


class PolicyError(FumehoodError, ValueError):
    """A policy is malformed, or holds a rule that cannot take effect."""


class SandboxError(FumehoodError):
    """A sandbox could not start, or could not do what the caller asked."""


class FileError(SandboxError):
    """A guest's file could not be read, written or listed. `errno` is the system's reason."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno


def require_linux() -> None:
    """Refuse a host on which no sandbox can start, by what it is and not by a symptom."""
    if sys.platform != "linux":
        system = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, sys.platform)
        raise SandboxError(
            f"the sandbox needs Linux, and this is {system}. Run it in a Linux virtual machine, "
            "or reach `fumehood serve` on a Linux host with fumehood.client."
        )
    try:
        os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        raise SandboxError(
            "the sandbox needs glibc, and this Python was built for another C library, such as "
            "Alpine's musl. Use an image with glibc, such as python:3-slim."
        ) from None
    host = os.uname()
    in_gvisor = host.version == _GVISOR_BUILD or host.release.endswith("-gvisor")
    if (in_gvisor or host.release.startswith(("2.", "3.", "4."))) and not _has_pidfds():
        raise SandboxError(
            "the sandbox needs Linux 5.13 or later, and this is "
            f"{'gVisor' if in_gvisor else host.release}, which lacks pidfd_open and Landlock. "
            "Run it on a newer kernel, in a virtual machine or an ordinary container."
        )


def _has_pidfds() -> bool:
    """Some old kernels have them all the same, and can run with `unsafe_allow_missing_walls`."""
    import ctypes

    descriptor = ctypes.CDLL(None).syscall(_PIDFD_OPEN, os.getpid(), 0)
    if descriptor >= 0:
        os.close(descriptor)
    return bool(descriptor >= 0)
