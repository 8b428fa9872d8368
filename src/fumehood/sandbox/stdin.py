"""A run's standard input, which the guest draws on only as it reads."""

from __future__ import annotations

import os

from fumehood.sandbox.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

    Stdin = str | bytes | IO[Any] | None


class Input:
    def __init__(self, source: Stdin) -> None:
        # If set, wait until it is readable before calling `read`.
        self.descriptor: int | None = None
        data: Any = b"" if source is None else source
        if not isinstance(data, str | bytes | bytearray):
            if not hasattr(data, "fileno"):
                raise SandboxError(f"stdin is text, bytes or a file, not {type(data).__name__}")
            try:
                self.descriptor, data = data.fileno(), b""
            except OSError:  # A file in memory.
                data = data.read()
        self._left = memoryview(
            data.encode(errors="surrogateescape") if isinstance(data, str) else data
        )

    def read(self, size: int) -> bytes:
        """At most `size` bytes, and none at the end."""
        if self.descriptor is not None:
            try:
                return os.read(self.descriptor, size)
            except OSError:
                return b""
        data, self._left = self._left[:size], self._left[size:]
        return bytes(data)
