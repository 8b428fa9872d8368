"""The sandbox of every product that is started as a local command."""

import os
import re
import selectors
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from fumehood.backends.interface import BackendError, OnStdout, Outcome, Program, Sandbox, Spec
from fumehood.host import proctable

# Far above any probe's flood, so that our own cap is never taken for the product's.
_MOST_KEPT = 64 << 20
# A guest may outlive its wrapper and go on printing. A helper that only holds the pipes may not.
_SILENCE_SECONDS = 1.0
_LONGEST_SHOWN_WORD = 2000


class ProcessSandbox(Sandbox):
    """Runs `command_line` with no shell, in a session of its own, with our environment.

    A product with a teardown step, such as removing a container, overrides `close`.
    """

    pass_fds: Sequence[int] = ()

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._lock = threading.Lock()
        self._killed = False
        self._markers: list[str] = []
        self._children: list[subprocess.Popen[bytes]] = []
        self._scratch_folders: list[str] = []

    @abstractmethod
    def command_line(self, program: Program) -> list[str]:
        """The whole command, which usually ends in `program.argv()`."""

    def standard_input(self, program: Program) -> bytes:
        """For a product that reads its program from standard input."""
        return b""

    def environment(self) -> Mapping[str, str]:
        """Variables to add to ours. Taking any away is the product's job, and is measured."""
        return {}

    def scratch(self, parent: str | None = None, mode: int = 0o700) -> Path:
        """A new folder on the host, which `kill` removes."""
        folder = os.path.abspath(tempfile.mkdtemp(prefix="fumehood-scratch-", dir=parent))
        os.chmod(folder, mode)
        self._scratch_folders.append(folder)
        return Path(folder)

    def run(self, program: Program, on_stdout: OnStdout | None = None) -> Outcome:
        argv = self.command_line(program)
        added = self.environment()
        shown = {
            **added,
            **{each.name: "SECRET" for each in self.spec.secrets if each.name in added},
        }
        self.command = show_command([*(f"{k}={v}" for k, v in shown.items()), *argv], program)
        with self._lock:
            if self._killed:
                return Outcome(exit_code=None)
            child = self._start(argv, {**os.environ, **added}, self.standard_input(program))
            self._markers.append(program.marker)
            self._children.append(child)
        try:
            stdout, stderr = self._read(child, on_stdout)
        except BaseException:
            self.kill()
            raise
        finally:
            for pipe in (child.stdout, child.stderr):
                if pipe:
                    pipe.close()
        status = child.returncode
        return Outcome(status if status is None or status >= 0 else 128 - status, stdout, stderr)

    def close(self) -> None:
        """A plain command has no teardown but its own exit."""

    def kill(self) -> None:
        with self._lock:
            self._killed = True
        if self._children:
            proctable.kill_all(self._family)
        for child in self._children:
            try:
                child.wait(timeout=10)
            except subprocess.TimeoutExpired:
                pass  # It runs as another user, and each guest ends by itself in time.
        try:
            self.close()
        finally:
            for folder in self._scratch_folders:
                shutil.rmtree(folder, ignore_errors=True)

    def processes(self) -> list[int]:
        return [process.pid for process in self._family()]

    def _family(self) -> list[proctable.Process]:
        table = proctable.snapshot()
        # While a session has members the kernel does not reuse its id. So if a process has the id
        # of a child that we have reaped, the session of that id is a stranger's.
        taken = {process.pid for process in table}
        sessions = {c.pid for c in self._children if c.returncode is None or c.pid not in taken}
        roots = [process for process in table if process.session in sessions]
        for marker in self._markers:
            roots += proctable.marked(marker, table)
        return proctable.with_descendants((root.pid for root in roots), table)

    def _start(self, argv: list[str], env: dict[str, str], given: bytes) -> subprocess.Popen[bytes]:
        try:
            # A file, since a pipe would need a writer that outlasts a slow reader.
            with tempfile.TemporaryFile() as stdin:
                stdin.write(given)
                stdin.seek(0)
                return subprocess.Popen(
                    argv,
                    stdin=stdin if given else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=self.spec.workdir,
                    env=env,
                    pass_fds=self.pass_fds,
                    start_new_session=True,
                )
        except OSError as error:
            raise BackendError(f"cannot start {argv[0]}: {error.strerror}") from None

    def _read(
        self, child: subprocess.Popen[bytes], on_stdout: OnStdout | None
    ) -> tuple[bytes, bytes]:
        assert child.stdout and child.stderr
        stdout, stderr = bytearray(), bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(child.stdout, selectors.EVENT_READ, stdout)
            selector.register(child.stderr, selectors.EVENT_READ, stderr)
            last_active = time.monotonic()
            while selector.get_map():
                killed, running = self._killed, child.poll() is None
                ready = selector.select(0 if killed else 0.1)
                for key, _ in ready:
                    piece = os.read(key.fd, 1 << 20)
                    if not piece:
                        selector.unregister(key.fileobj)
                    elif on_stdout and key.data is stdout:
                        on_stdout(piece)
                    key.data.extend(piece[: _MOST_KEPT - len(key.data)])
                if killed:
                    break
                if running or any(key.data is stdout for key, _ in ready):
                    last_active = time.monotonic()
                elif time.monotonic() - last_active > _SILENCE_SECONDS:
                    break
        # Short naps: Popen.wait with a timeout backs off to 50 ms, which would show in timings.
        pause = 0.0002
        while child.poll() is None and not self._killed:
            time.sleep(pause)
            pause = min(pause * 1.2, 0.05)
        return bytes(stdout), bytes(stderr)


def show_command(argv: Sequence[str], program: Program) -> str:
    """A command line for a report, with the guest's program named and not spelled out."""
    return " ".join(
        "<guest program>"
        if program.marker in word or word == program.argument or len(word) > _LONGEST_SHOWN_WORD
        else shlex.quote(word)
        for word in argv
    )


def host_python() -> str:
    """The interpreter that runs us, outside its virtual environment, under `sys.base_prefix`."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def version_of(*argv: str) -> str | None:
    """The first version number that a command such as `bwrap --version` prints."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    said = (done.stdout or done.stderr).decode(errors="replace")
    found = re.search(r"(?<!\d)\d{1,20}(\.\d{1,20})+", said)
    return found[0] if found and done.returncode == 0 else None
