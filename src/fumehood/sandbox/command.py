"""A program to execute on the native tier."""

from __future__ import annotations

import os

from fumehood.sandbox.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


class Command:
    def __init__(
        self, argv: Sequence[str], cwd: str | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(argv, str | bytes) or not argv:
            raise SandboxError('exec takes a list of words, such as ["sh", "-c", "ls | wc -l"]')
        self.argv, self.cwd, self.env = list(argv), cwd or "", dict(env or {})
        for text in (*self.argv, self.cwd, *self.env, *self.env.values()):
            if not isinstance(text, str) or "\0" in text or not _encodable(text):
                raise SandboxError(f"{text!r:.80} is not text that a program can be given")
        if any(not name or "=" in name for name in self.env):
            raise SandboxError("the name of an environment variable may not be empty or hold =")
        self.last = False

    @property
    def code(self) -> str:
        """What the event log hashes."""
        return "\0".join(self.argv)


def _encodable(text: str) -> bool:
    try:
        os.fsencode(text)
    except UnicodeError:
        return False
    return True
