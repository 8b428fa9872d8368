"""What a target is, and what its functions share."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from fumehood._base.errors import FumehoodError

TESTS = Path(__file__).parent.parent / "tests"
LONGEST_INPUT = 1 << 16
MOST_SECONDS = 3.0  # Of processor time, for one input.


class Target:
    def __init__(
        self,
        read: Callable[[bytes], object],
        seeds: Iterable[bytes | str],
        refusal: type[Exception] | tuple[type[Exception], ...] = FumehoodError,
        *,
        slow: bool = False,
    ) -> None:
        """`read` parses, and asserts what must hold of the outcome. It may raise only `refusal`.

        A `slow` one starts a sandbox for each input.
        """
        self.read, self.refusal, self.slow = read, refusal, slow
        self.seeds = [each.encode() if isinstance(each, str) else each for each in seeds]

    def try_input(self, data: bytes) -> None:
        start = time.thread_time()
        try:
            self.read(data)
        except self.refusal as error:
            assert str(error), "a refusal must say why"
        assert time.thread_time() - start < MOST_SECONDS, "it took too long"


@contextmanager
def scratch_folder() -> Iterator[None]:
    """Targets run in this. It is their working folder and their cache."""
    before = os.environ.get("FUMEHOOD_CACHE", "")
    with tempfile.TemporaryDirectory(prefix="fumehood-fuzz-") as folder, chdir(folder):
        os.environ["FUMEHOOD_CACHE"] = f"{folder}/cache"
        os.mkdir("cache", 0o700)
        try:
            yield
        finally:
            os.environ["FUMEHOOD_CACHE"] = before


def saved(data: bytes, name: str = "input") -> str:
    """The path of a private file that holds `data`."""
    os.makedirs(os.path.dirname(path := os.path.abspath(name)), 0o700, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
    return path


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def in_pieces(data: bytes) -> list[bytes]:
    """As reads might give it. The last byte says how much each takes."""
    size = (1 + data[-1] % 16 if data else 1) + len(data) // 256
    return [data[start : start + size] for start in range(0, len(data), size)]


def samples(*patterns: str) -> list[bytes]:
    """The tests' own files."""
    found = [path.read_bytes() for each in patterns for path in sorted(TESTS.glob(each))]
    assert found, patterns
    return found
