"""Calls an engine's own command line tool, for the steps around a guest's run."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep
from typing import IO

from fumehood._base.errors import FumehoodError
from fumehood._base.units import parse_duration
from fumehood.backends.interface import BackendError

# In full. Processes are found by it, and a shorter text could stand in any command line.
CONTAINER_ID = "[0-9a-f]{64}"
_PATIENCE_SECONDS = 300


def attempt(*argv: str, stdin: IO[bytes] | None = None) -> subprocess.CompletedProcess[str]:
    """Run a tool to its end, whatever its exit status."""
    try:
        # In a session of its own, so that a Ctrl-C does not cut a teardown short.
        with subprocess.Popen(
            argv,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as tool:
            try:
                stdout, stderr = tool.communicate(timeout=_PATIENCE_SECONDS)
            except KeyboardInterrupt:
                # A daemon would finish the job anyway, and only after our clean-up had passed.
                tool.communicate(timeout=_PATIENCE_SECONDS)
                raise
            finally:
                tool.kill()
    except OSError as error:
        raise BackendError(f"cannot start {argv[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise BackendError(f"{argv[0]} gave no answer in {_PATIENCE_SECONDS} s") from None
    return subprocess.CompletedProcess(argv, tool.returncode, stdout, stderr)


def call(*argv: str, stdin: IO[bytes] | None = None) -> str:
    """The output of a tool that must succeed."""
    done = attempt(*argv, stdin=stdin)
    if done.returncode:
        raise BackendError(f"`{' '.join(argv[:2])}` failed: {last_words(done.stderr)}")
    return done.stdout.strip()


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Around taking a tool's output apart. Garbage must not pass for an empty answer."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BackendError(f"cannot read {what}. Is that tool's version supported?") from None


def last_words(output: str) -> str:
    """The end of a tool's output, where it says what went wrong, on one line."""
    return " ".join(output.split())[-300:] or "it gave no reason"


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def read_log(file: Path | None) -> str | None:
    """A product that was given a file for its log, and never made it, has logged nothing."""
    if file is None:
        return None
    return file.read_text(errors="replace") if file.exists() else ""


def parse_patience(value: str | float) -> float:
    """The seconds that a user gives one run, such as `90` or `"5m"`."""
    seconds = parse_duration(value)
    if not 1 <= seconds <= 3600:
        raise FumehoodError("must be from 1 second to 1 hour")
    return seconds


def wait_until(condition: Callable[[], object], seconds: float = 60) -> bool:
    """Whether `condition` came true in time."""
    deadline = monotonic() + seconds
    while not condition():
        if monotonic() > deadline:
            return False
        sleep(0.02)
    return True
