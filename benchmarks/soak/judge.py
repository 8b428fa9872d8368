"""Counts the runs, and judges each result.

Every run has a token of its own, which it prints and returns. So a token in the wrong result has
crossed, and a result without its token has lost something.
"""

import itertools
import re
import threading
from collections import Counter

from fumehood import Result

FAULTS = ("escaped", "crossed", "orphaned", "leaked", "lost")
_TOKEN = re.compile(r"token-\d+-")
_MOST_SHOWN = 20  # Of each fault. All are counted.


class Casualty(Exception):
    """A sandbox died under a run. That is a loss, unless we had just killed part of it."""


class Judge:
    def __init__(self, canary: str) -> None:
        self.runs: Counter[str] = Counter()
        self.kills: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self._canary = canary
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def token(self) -> str:
        return f"token-{next(self._numbers)}-"

    def fault(self, name: str, detail: str) -> None:
        with self._lock:
            self.faults[name] += 1
            if self.faults[name] <= _MOST_SHOWN:
                print(f"{name.upper()}: {detail[:1000]!r}", flush=True)

    def expect(self, kind: str, got: object, wanted: object) -> None:
        if got != wanted:
            self.fault("lost", f"{kind}: wanted {wanted!r:.300}, got {got!r:.600}")

    def see(self, kind: str, text: str, *own: str) -> None:
        """Look through what came out of a sandbox, which may hold the tokens in `own`."""
        if self._canary in text:
            self.fault("escaped", f"{kind}: the guest has read a canary")
        if foreign := set(_TOKEN.findall(text)).difference(own):
            self.fault("crossed", f"{kind}: {min(foreign)} came out of the run of {own[0]}")

    def ended(self, kind: str, result: Result, *own: str, status: str = "ok") -> None:
        """Count one run, which should have ended with `status`."""
        with self._lock:
            self.runs[kind] += 1
        self.see(kind, f"{result.stdout} {result.stderr} {result.value}", *own)
        if result.status == "crashed" != status:
            raise Casualty(f"{kind}: {result.reason}")
        if result.status != status:
            why = result.reason or result.stderr[-500:]
            self.fault("lost", f"{kind}: the status is {result.status} and not {status}: {why}")

    def echoed(self, kind: str, result: Result, token: str, value: object, *earlier: str) -> None:
        """The same, for a run that prints its token and returns `value`."""
        self.ended(kind, result, token, *earlier)
        self.expect(kind, (result.stdout, result.value), (f"{token}\n", value))
