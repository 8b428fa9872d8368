"""What the backends share whose product is a library, with no command line of its own."""

import json
import os
import shlex
import socket
import sys
import threading
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fumehood.backends.interface import Backend, Engine, OnStdout, Outcome, Program, Spec
from fumehood.backends.process import ProcessSandbox, host_python, version_of
from fumehood.backends.tools import read_log

TOOLS_FD = "FUMEHOOD_TOOLS_FD"
NOT_IN_A_PLAIN_RUN = "would lengthen a plain run"
_OTHER_PYTHON = "FUMEHOOD_ENGINES_PYTHON"
_TIMED_OUT = 124
_DRIVERS = Path(__file__).with_name("drivers")
_PRINT_VERSION = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"


class ToolServingSandbox(ProcessSandbox):
    """Its process can call any of the spec's tools: a name goes out, and one line comes back.

    The variable `TOOLS_FD` names the descriptor. Refusing a tool is left to the product.
    """

    def environment(self) -> Mapping[str, str]:
        return {TOOLS_FD: str(self.pass_fds[0])} if self.pass_fds else {}

    def run(self, program: Program, on_stdout: OnStdout | None = None) -> Outcome:
        if not self.spec.tools:
            return super().run(program, on_stdout)
        ours, theirs = socket.socketpair()
        server = threading.Thread(target=self._serve_tools, args=(ours,), daemon=True)
        with ours, theirs:
            self.pass_fds = (theirs.fileno(),)
            server.start()
            try:
                return super().run(program, on_stdout)
            finally:
                ours.shutdown(socket.SHUT_RDWR)
                server.join()

    def _serve_tools(self, channel: socket.socket) -> None:
        with suppress(OSError), channel.makefile("r", errors="replace") as names:
            for name in names:
                tool = self.spec.tools.get(name.strip(), lambda: "no such tool")
                channel.sendall(f"{tool()}\n".encode())


class DriverSandbox(ToolServingSandbox):
    """Runs one script of `backends.drivers`."""

    def __init__(
        self,
        spec: Spec,
        interpreter: list[str],
        driver: str,
        settings: Mapping[str, object],
        *,
        needs_scratch: bool = False,
    ) -> None:
        super().__init__(spec)
        given = {name: value for name, value in settings.items() if value not in (None, [], {})}
        self._call = f"drivers/{driver} {shlex.quote(json.dumps(given))} <guest program>"
        self._log = None
        if needs_scratch:
            # Not under /tmp, which a product may grant to its guest.
            scratch = self.scratch(parent="/var/tmp")
            given["scratch"], self._log = str(scratch), scratch / "log"
        self._argv = [*interpreter, str(_DRIVERS / driver), json.dumps(given)]

    def command_line(self, program: Program) -> list[str]:
        return [*self._argv, program.label]

    def standard_input(self, program: Program) -> bytes:
        secrets = {each.name: each.value for each in self.spec.secrets}
        given = {"script": program.script, "secrets": secrets, "python": host_python()}
        return json.dumps(given).encode()

    def run(self, program: Program, on_stdout: OnStdout | None = None) -> Outcome:
        outcome = super().run(program, on_stdout)
        self.command = self._call
        return (
            replace(outcome, stopped_by="timeout") if outcome.exit_code == _TIMED_OUT else outcome
        )

    def log(self) -> str | None:
        return read_log(self._log)


class PythonLibrary(Backend):
    """A Python package: in our own environment, or else in that of `FUMEHOOD_ENGINES_PYTHON`."""

    package: str
    driver: str
    needs_scratch = False
    """The driver gets a folder of its own as `scratch`, where it may leave the product's `log`."""
    named_only: str | None = NOT_IN_A_PLAIN_RUN

    @abstractmethod
    def settings(self, spec: Spec) -> Mapping[str, object]:
        """What the driver gets. Those that are `None` or empty are left out."""

    def missing(self) -> str | None:
        if self._installation:
            return None
        return (
            f"{self.package} is not installed. Run: pip install {self.package}. "
            f"Or set {_OTHER_PYTHON} to a Python that has it."
        )

    def engine(self) -> Engine:
        return Engine(self.name, self._installation[1] if self._installation else None)

    def create(self, spec: Spec) -> ProcessSandbox:
        # -P, or the driver would be imported in place of the package whose name it has.
        python = [self._installation[0] if self._installation else sys.executable, "-P"]
        return DriverSandbox(
            spec, python, self.driver, self.settings(spec), needs_scratch=self.needs_scratch
        )

    @cached_property
    def _installation(self) -> tuple[str, str] | None:
        """The Python that has the package, and the package's version."""
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            return sys.executable, metadata.version(self.package)
        other = os.environ.get(_OTHER_PYTHON)
        version = other and version_of(other, "-P", "-c", _PRINT_VERSION, self.package)
        return (other, version) if other and version else None
