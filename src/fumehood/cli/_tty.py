"""`fumehood exec --tty`: copies between the caller's terminal and one of the sandbox's own."""

import contextlib
import os
import re
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from typing import Any

from fumehood._base.files import read_text
from fumehood._base.toml import parse_toml
from fumehood.cli._guest import write_all
from fumehood.cli._screen import ScreenFilter
from fumehood.sandbox.api.jobs import Job
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Command

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_USUAL_SIZE = (24, 80)


class _Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def run_on_terminal(session: Session, command: Command, flags: dict[str, Any]) -> Result:
    """Returns once the caller's terminal is as it was. The session is the caller's to close."""
    for name in ("TERM", "COLORTERM"):
        value = os.environ.get(name, "")
        if name not in session.policy.env and re.fullmatch(r"[\w.+-]{1,64}", value):
            command.env[name] = value
    timeout = session.policy.timeout if _sets_timeout(flags) else None
    job = session.start(command, tty=True, size=_size(), timeout=timeout, lossless=True)
    try:
        with _handling(job), _raw_input(), _typing_into(job):
            _show(job)
    except _Signalled as ended:
        job.kill()
        reason = f"ended by {signal.Signals(ended.number).name}"
        return job.wait()._with(exit_code=128 + ended.number, reason=reason)
    except BaseException:
        job.kill()
        raise
    return job.wait()


def _sets_timeout(flags: dict[str, Any]) -> bool:
    """A person at a terminal has no use for the default."""
    if flags.get("timeout") is not None or (path := flags.get("policy")) is None:
        return flags.get("timeout") is not None
    return (
        not os.path.isfile(path) or "timeout" in parse_toml(read_text(path), path, PolicyError)[0]
    )


def _size() -> tuple[int, int]:
    for descriptor in (1, 0):
        with contextlib.suppress(termios.error):
            if all(size := termios.tcgetwinsize(descriptor)):
                return size
    return _USUAL_SIZE


def _show(job: Job) -> None:
    screen = ScreenFilter() if os.isatty(1) else None
    try:
        while data := job.read(None):
            write_all("stdout", screen.feed(data) if screen else data)
    finally:
        with contextlib.suppress(OSError):
            os.write(1, screen.undo() if screen else b"")


@contextlib.contextmanager
def _handling(job: Job) -> Iterator[None]:
    def end(number: int, _: object) -> None:
        for each in _ENDING:  # A second one must not cut the clearing up short.
            signal.signal(each, signal.SIG_IGN)
        raise _Signalled(number)

    handlers: dict[int, Callable[[int, Any], None]] = dict.fromkeys(_ENDING, end)
    handlers[signal.SIGWINCH] = lambda *_: job.resize(*_size())
    before = {number: signal.signal(number, each) for number, each in handlers.items()}
    try:
        job.resize(*_size())
        yield
    finally:
        for number, each in before.items():
            signal.signal(number, each)


@contextlib.contextmanager
def _raw_input() -> Iterator[None]:
    """Every key goes to the guest's terminal, Ctrl-C and Ctrl-Z too."""
    if not os.isatty(0):
        yield
        return
    modes = termios.tcgetattr(0)
    before = signal.signal(signal.SIGCONT, lambda *_: tty.setraw(0, termios.TCSANOW))
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        signal.signal(signal.SIGCONT, before)
        with contextlib.suppress(termios.error):  # It may have been hung up.
            termios.tcsetattr(0, termios.TCSANOW, modes)
            termios.tcflush(0, termios.TCIFLUSH)  # That was meant for the guest.


@contextlib.contextmanager
def _typing_into(job: Job) -> Iterator[None]:
    def copy() -> None:
        last = b"\n"
        with contextlib.suppress(OSError, SandboxError):  # The job, or our terminal, has ended.
            while stop not in select.select([0, stop], [], [])[0]:
                if not (data := os.read(0, 1 << 16)):
                    # After an unfinished line, the first Ctrl-D only sends that line.
                    for _ in range(1 if last.endswith(b"\n") else 2):
                        job.close_input()
                    return
                job.write(last := data, timeout=None)

    stop, stopper = os.pipe()
    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(stopper)
        if not job.running:  # Or else it may be waiting for the job, and the command is ending.
            thread.join()
            os.close(stop)
