"""A program to execute on the native tier."""

from __future__ import annotations

import os

from fumehood._base.units import format_size
from fumehood.sandbox.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_LONGEST_WORD = 128 << 10


class Command:
    def __init__(
        self, argv: Sequence[str], cwd: str | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(argv, str | bytes) or not argv:
            raise SandboxError('exec takes a list of words, such as ["sh", "-c", "ls | wc -l"]')
        self.argv, self.cwd, self.env = list(argv), cwd or "", dict(env or {})
        check_words(*self.argv, self.cwd, *self.env, *self.env.values())
        if any(not name or "=" in name for name in self.env):
            raise SandboxError("the name of an environment variable may not be empty or hold =")
        self.last = False

    @property
    def code(self) -> str:
        """What the event log hashes."""
        return "\0".join(self.argv)


def check_words(*words: object) -> None:
    """Refuse what Linux cannot pass to a program as an argument or a variable."""
    for word in words:
        try:
            data = os.fsencode(word) if isinstance(word, str) else b"\0"
        except UnicodeError:
            data = b"\0"
        if b"\0" in data:
            raise SandboxError(f"{word!r:.80} is not text that a program can be given")
        if len(data) >= _LONGEST_WORD:
            raise SandboxError(
                f"a script, argument or variable is over {format_size(_LONGEST_WORD)}. "
                "Pass it as a file or on standard input."
            )
