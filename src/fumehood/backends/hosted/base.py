"""What the backends on a vendor's SDK share: a sandbox that costs money is always deleted."""

import importlib.util
import ipaddress
import logging
import math
import os
import queue
import secrets
import signal
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal
from urllib.parse import urlsplit

from fumehood._base.terminal import neutralise
from fumehood.backends.interface import (
    Backend,
    BackendError,
    OnStdout,
    Outcome,
    Program,
    Sandbox,
    Spec,
)

Stream = Literal["stdout", "stderr"]
Emit = Callable[[Stream, bytes], None]

STAND_IN = "stand-in"
# The service ends a sandbox by itself after this, in case we are killed. No probe comes near it.
LIFETIME_SECONDS = 900
# Before each further try at deleting.
PAUSES = (0.5, 1.0, 2.0, 4.0)

CREDENTIALS_REFUSED = "the credentials were refused"
RATE_LIMITED = "a rate limit or quota was reached"
CONNECTION_LOST = "the connection failed"

# Far above any probe's flood, so that our own cap is never taken for the product's.
_MOST_KEPT = 64 << 20
_LONGEST_MESSAGE = 400
_SECRET_VARIABLES = ("E2B_API_KEY", "DAYTONA_API_KEY", "DAYTONA_JWT_TOKEN")

# Looks for a guest's marker and, to show that it can see processes at all, for its own. They come
# reversed, or it would find them in its own arguments.
_LOOK_FOR_MARKERS = """
import glob
lines = b""
for path in glob.glob("/proc/[0-9]*/cmdline"):
    try:
        with open(path, "rb") as file:
            lines += file.read()
    except (FileNotFoundError, ProcessLookupError):
        pass
print(*(marker.encode() in lines for marker in ARGUMENT[::-1].split()))
"""


class HostedSandbox(Sandbox):
    """A subclass makes the SDK's calls, and lets the SDK's exceptions through."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        # Chosen before the service hears of it, so that we can find it without a reply.
        # OpenShell allows 19 characters.
        self.name = f"fumehood-{secrets.token_hex(5)}"
        self._may_exist = False
        self._confirmed = False
        self._ended = threading.Event()
        self._lock = threading.Lock()

    @abstractmethod
    def request(self) -> None:
        """Ask the service for the sandbox."""

    def await_ready(self) -> None:
        """Wait until it takes commands, if `request` does not."""

    @abstractmethod
    def execute(self, program: Program, timeout: float | None, emit: Emit) -> Outcome:
        """Run `program` under the product's deadline. Output goes to `emit`, not the outcome."""

    @abstractmethod
    def delete(self) -> bool:
        """Delete it, even if `request` never returned. False if the service has no such one."""

    @abstractmethod
    def cause(self, error: Exception) -> str | None:
        """An SDK's error in plain words, where it is a common one."""

    @abstractmethod
    def is_refusal(self, error: Exception) -> bool:
        """Whether this error from `request` proves that no sandbox was made."""

    def start(self) -> None:
        try:
            uninterrupted(self._request)
            self.await_ready()
        except BaseException as error:
            left = ""
            try:
                self.close()
            except BackendError as failure:
                left = f". Then: {failure}"
            if not isinstance(error, Exception):
                raise
            raise BackendError(f"cannot create a sandbox: {self._explain(error)}{left}") from None

    def run(self, program: Program, on_stdout: OnStdout | None = None) -> Outcome:
        kept: dict[Stream, bytearray] = {"stdout": bytearray(), "stderr": bytearray()}

        def keep(stream: Stream, piece: bytes) -> None:
            kept[stream].extend(piece[: _MOST_KEPT - len(kept[stream])])
            if on_stdout and stream == "stdout":
                on_stdout(piece)

        end = self._follow(program, self.spec.limits.timeout, keep)
        if end.stopped_by == "timeout":
            # A deadline may end only the stream, and silence would then pass for a stopped
            # guest. So the run lasts for as long as the guest does.
            while self._is_alive(program):
                if self._ended.wait(0.5):
                    break
            if self._ended.is_set():
                end = Outcome(None)
        return Outcome(end.exit_code, bytes(kept["stdout"]), bytes(kept["stderr"]), end.stopped_by)

    def close(self) -> None:
        self._ended.set()
        uninterrupted(self._delete)

    def kill(self) -> None:
        try:
            self.close()
        except BackendError:
            pass  # The backend tries again as it closes, and says what is left.

    def _request(self) -> None:
        with self._lock:  # Another thread's `close` waits for the reply.
            if self._ended.is_set():
                raise BackendError("the backend was closed")
            self._may_exist = True
            try:
                self.request()
            except Exception as error:
                self._may_exist = not self.is_refusal(error)
                raise
            self._confirmed = True

    def _delete(self) -> None:
        with self._lock:
            if not self._may_exist:
                return
            for pause in (*PAUSES, None):
                try:
                    # Without a reply, "not found" may only mean that it is still being made.
                    if self.delete() or self._confirmed or pause is None:
                        self._may_exist = False
                        return
                except Exception as error:
                    if pause is None:
                        why = self._explain(error)
                        raise BackendError(f"cannot delete {self.name}: {why}") from None
                time.sleep(pause)

    def _follow(self, program: Program, timeout: float | None, keep: Emit) -> Outcome:
        """Execute in a thread, so that `kill` and Ctrl-C end the wait whatever the SDK does."""
        events: queue.Queue[tuple[Stream, bytes] | Outcome | Exception] = queue.Queue(64)
        abandoned = threading.Event()

        def post(event: tuple[Stream, bytes] | Outcome | Exception) -> None:
            while not abandoned.is_set():
                try:
                    events.put(event, timeout=0.1)
                    return
                except queue.Full:
                    pass

        def work() -> None:
            try:
                post(self.execute(program, timeout, lambda *output: post(output)))
            except Exception as error:
                post(error)

        if not self._ended.is_set():
            threading.Thread(target=work, daemon=True).start()
        try:
            while not self._ended.is_set():
                try:
                    event = events.get(timeout=0.1)
                except queue.Empty:
                    continue
                if isinstance(event, tuple):
                    keep(*event)
                elif self._ended.is_set():
                    break  # Our own deletion ended it.
                elif isinstance(event, Outcome):
                    return event
                else:
                    raise BackendError(f"the run broke off: {self._explain(event)}")
            return Outcome(None)
        finally:
            abandoned.set()

    def _is_alive(self, guest: Program) -> bool:
        pieces: list[bytes] = []
        look = Program("python", _LOOK_FOR_MARKERS)
        look = replace(look, argument=f"{look.marker} {guest.marker}"[::-1])
        self._follow(look, None, lambda _, piece: pieces.append(piece))
        seen = b"".join(pieces).split()[-2:]
        if seen not in ([b"True", b"True"], [b"True", b"False"]) and not self._ended.is_set():
            raise BackendError("the deadline passed, but we cannot see whether the guest stopped")
        return seen == [b"True", b"True"]

    def _explain(self, error: Exception) -> str:
        said = str(error) or type(error).__name__
        for variable in _SECRET_VARIABLES:
            if secret := os.environ.get(variable, "").strip():
                said = said.replace(secret, f"<{variable}>")
        said = neutralise(" ".join(said.split())[:_LONGEST_MESSAGE], one_line=True)
        cause = self.cause(error)
        return f"{cause} ({said})" if cause else said


class HostedBackend(Backend):
    """A backend whose SDK is the module, and the extra, of its own name."""

    profiles = ("default", "hardened")
    sessions = True
    remote = True
    named_only: str | None = "is hosted"

    def __init__(self) -> None:
        self._sandboxes: list[HostedSandbox] = []
        self.lock = threading.Lock()

    @abstractmethod
    def unconfigured(self) -> str | None:
        """As `missing`, given that the SDK is installed. It contacts no service."""

    @abstractmethod
    def sandbox(self, spec: Spec) -> HostedSandbox:
        """A sandbox that the service has not heard of yet."""

    def missing(self) -> str | None:
        if importlib.util.find_spec(self.name) is None:
            return f"Its SDK is not installed. In fumehood's folder: pip install '.[{self.name}]'"
        return self.unconfigured()

    def prepare(self, program: Program) -> None:
        importlib.import_module(self.name)  # It takes up to seconds, which are not the service's.

    def create(self, spec: Spec) -> HostedSandbox:
        sandbox = self.sandbox(spec)
        self._sandboxes.append(sandbox)
        sandbox.start()
        return sandbox

    def close(self) -> None:
        try:
            uninterrupted(self._delete_the_rest)
        finally:
            self.release()

    def release(self) -> None:
        """Let go of what the sandboxes shared, such as the SDK's client, once they are deleted."""

    def warn_of_leftover(self, problem: str) -> None:
        """Not an error, since the measurements are still good."""
        logging.getLogger("fumehood").warning(
            "%s: %s. If it is still listed, delete it by hand.", self.name, problem
        )

    def _delete_the_rest(self) -> None:
        while self._sandboxes:
            try:
                self._sandboxes.pop().close()
            except BackendError as error:
                self.warn_of_leftover(str(error))


def setting(variable: str) -> str | None:
    return os.environ.get(variable, "").strip() or None


def is_loopback(url: str | None) -> bool:
    try:
        host = urlsplit(url or "").hostname or ""
        local = host.split(".")[-1] == "localhost" or host in ("0.0.0.0", "::")
        return local or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def mebibytes(size: int) -> int:
    return math.ceil(size / 2**20)


def show_call(function: str, *words: str, options: Mapping[str, object]) -> str:
    """A call for a report. `words` stand as they are."""
    given = [f"{key}={value!r}" for key, value in options.items() if value is not None]
    return f"{function}({', '.join([*words, *given])})"


def killed_status(name: str) -> int | None:
    """The shell's status for a signal that is spelled `KILL`, `SIGKILL` or `killed`."""
    for number in signal.Signals:
        if name.upper() in (number.name, number.name[3:], str(signal.strsignal(number)).upper()):
            return 128 + number
    return None


def uninterrupted(action: Callable[[], object]) -> None:
    """Finish `action` before Ctrl-C takes effect, since a request cut short may still be served.

    Every request has its SDK's own time limit.
    """
    errors: list[BaseException] = []
    done = threading.Event()

    def work() -> None:
        try:
            action()
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    worker = threading.Thread(target=work, daemon=False)
    worker.start()
    # Not `join` alone: once interrupted, it may take a live thread for a finished one.
    while not done.is_set():
        try:
            done.wait()
        except (KeyboardInterrupt, SystemExit) as interruption:
            errors.insert(0, interruption)
    worker.join()
    if errors:
        raise errors[0]
