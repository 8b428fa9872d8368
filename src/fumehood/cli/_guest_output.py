"""Shows a guest's output and result on the command line."""

from __future__ import annotations

import os
import select

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.sandbox.result import Result

_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def relay(stream: str, data: bytes) -> None:
    """Pass output on byte for byte, except to a terminal, which must not obey the guest."""
    descriptor = _DESCRIPTORS[stream]
    if os.isatty(descriptor):
        data = neutralise(data.decode(errors="backslashreplace")).encode()
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:  # Whoever started us left it non-blocking.
            select.select([], [descriptor], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise FumehoodError(f"cannot write to {stream}: {error.strerror}") from None


def conclude(result: Result, *, as_json: bool) -> int:
    """Say how the run ended, and return the exit status."""
    if as_json:
        import json

        relay("stdout", json.dumps(result.to_dict()).encode() + b"\n")
    elif result.reason:
        relay("stderr", f"fumehood: {neutralise(result.reason, one_line=True)}\n".encode())
    return result.exit_code
