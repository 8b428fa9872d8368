"""Stands in for every program of the host's, so that a parser is reached and nothing is started."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self
from unittest import mock


def answers_of(sound: Mapping[str, str], *keys: str) -> list[bytes]:
    """Seeds for `printing`."""
    return [f"{key}\n{sound[key]}".encode() for key in keys or sound]


@contextmanager
def printing(sound: Mapping[str, str], data: bytes) -> Iterator[bytes]:
    """A command prints the value of the first key that its line holds, or fails if there is none.

    The first line of `data` is a key, and the rest is printed in place of that key's value. That
    rest is what this yields. After a key and `!`, it is printed as an error, and the command fails.
    """
    first, _, rest = data.partition(b"\n")
    chosen = first.decode("latin-1").removesuffix("!")
    chosen = chosen if chosen in sound else next(iter(sound))

    class Program:
        def __init__(self, argv: list[str], **options: Any) -> None:
            if any("\0" in word for word in argv):
                raise ValueError("embedded null byte")  # As `subprocess` does.
            self.args, self._options = argv, options
            key = next((each for each in sound if each in " ".join(argv)), None)
            self.returncode = int(key is None or (key == chosen and first.endswith(b"!")))
            self._said = rest if key == chosen else sound.get(key or "", "").encode()
            self.stdin, self.stdout = io.BytesIO(), io.BytesIO(self._said)

        def communicate(self, input: object = None, timeout: object = None) -> tuple[Any, Any]:
            said: bytes | str = self._said
            if self._options.get("text"):
                said = self._said.decode(errors=self._options.get("errors", "strict"))
            return (said[:0], said) if self.returncode else (said, said[:0])

        def poll(self) -> int:
            return self.returncode

        def kill(self) -> None:
            pass

        def __enter__(self) -> Self:
            return self

        def __exit__(self, *exception: object) -> None:
            pass

    with mock.patch("subprocess.Popen", Program), mock.patch("shutil.which", lambda name: name):
        yield rest
