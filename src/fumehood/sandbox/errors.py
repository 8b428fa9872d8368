"""Errors of the sandbox itself. What a guest does wrong is a `Result`, never an exception."""

import sys

from fumehood._base.errors import FumehoodError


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
    if sys.platform != "linux":
        raise SandboxError(f"the sandbox needs Linux, and this is {sys.platform}")
