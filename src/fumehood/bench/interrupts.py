"""Makes every polite way of stopping a run act like Ctrl-C, and lets clean-up finish."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def interruptible() -> Iterator[None]:
    """The first of the signals raises `KeyboardInterrupt`. Later ones would only spoil clean-up."""
    seen: list[int] = []

    def interrupt(number: int, _: object) -> None:
        seen.append(number)
        if len(seen) == 1:
            raise KeyboardInterrupt

    with _handled_by(interrupt):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt is held back until the block is done."""
    held: list[int] = []
    with _handled_by(lambda number, _: held.append(number)):
        yield
    if held:
        signal.raise_signal(held[0])


@contextmanager
def _handled_by(handler: Callable[..., object]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    # Under nohup, SIGHUP must stay ignored.
    wanted = [each for each in _SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.signal(each, handler) for each in wanted if in_main_thread}
    try:
        yield
    finally:
        for each, previous in before.items():
            signal.signal(each, previous)
