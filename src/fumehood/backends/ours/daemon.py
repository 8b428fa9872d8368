"""Our own sandbox behind a real `fumehood serve`, through the client that its users have."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import fumehood
from fumehood.backends.interface import LIMITS, BackendError, Program, Sandbox, Spec
from fumehood.backends.ours.library import Fumehood

# The command line, but it ends with its standard input, so a harness that is killed leaves none.
_TETHERED = """\
import os, signal, sys, threading
from fumehood.cli import main
threading.Thread(
    target=lambda: (os.read(0, 1), os.kill(os.getpid(), signal.SIGKILL)), daemon=True
).start()
sys.exit(main())
"""
_GREETING = "Listening on "
_OPERATORS_KEYS = ("workspace", "mounts", "allow_hosts", "secrets", "event_log")
_STOP_SECONDS = 30
# Longer than any probe asks for. A request that sets no deadline still gets the usual one.
_LONGEST_RUN = 3600


class Daemon:
    """A daemon of our own on a free loopback port, with a fresh token."""

    def __init__(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        """`arguments` are those of `fumehood`, such as `serve --port 0`."""
        environment = {**os.environ, "FUMEHOOD_TOKEN": secrets.token_hex(16), **(env or {})}
        self.token = environment["FUMEHOOD_TOKEN"]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _TETHERED, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment,
            start_new_session=True,
            text=True,
        )
        assert self.process.stdout
        greeting = self.process.stdout.readline()
        if not greeting.startswith(_GREETING):
            said = self.errors().strip().rpartition("\n")[2]
            self.close()
            raise BackendError(f"the daemon did not start: {said[:500]}")
        self.url: str = greeting.removeprefix(_GREETING).strip()

    def errors(self) -> str:
        """Its standard error so far."""
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def close(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)
        with self.process, self._errors:
            self.process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FumehoodDaemon(Fumehood):
    name = "fumehood-daemon"
    summary = "the same, through `fumehood serve` and its client"
    named_only = "uses a daemon"
    # A daemon runs no client's code outside its tier. Its workers are those of `fumehood`.
    create_escape_simulator = None  # type: ignore[assignment]

    def __init__(self) -> None:
        self._daemons: dict[str, Daemon] = {}
        self._lock = threading.Lock()

    def missing(self) -> str | None:
        from importlib.util import find_spec

        if not all(map(find_spec, ("fastapi", "fastapi_offline", "uvicorn"))):
            return "it needs the server extra: pip install '.[server]'"
        return super().missing()

    def prepare(self, program: Program) -> None:
        self._daemon({})

    def create(self, spec: Spec) -> Sandbox:
        sandbox = super().create(spec)
        sandbox.command = f"fumehood serve; fumehood.client.{sandbox.command}"
        return sandbox

    def open(self, policy: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
        """Only an operator can grant a folder or a host, so each grant has a daemon of its own."""
        from fumehood import client

        usual = fumehood.Policy(timeout=_LONGEST_RUN)
        operators = {key: policy[key] for key in _OPERATORS_KEYS if key in policy}
        operators |= {
            key: policy[key] for key in LIMITS if policy.get(key, 0) > getattr(usual, key)
        }
        daemon = self._daemon(operators)
        asked = {"timeout": fumehood.Policy().timeout}
        asked |= {key: value for key, value in policy.items() if key not in operators}
        return client.Sandbox(asked, **options, url=daemon.url, token=daemon.token)

    def host_pids(self, box: Any) -> list[int]:
        return [box._session.pid]

    def close(self) -> None:
        with self._lock:
            daemons, self._daemons = self._daemons, {}
        for daemon in daemons.values():
            daemon.close()

    def _daemon(self, operators: Mapping[str, Any]) -> Daemon:
        policy = {"timeout": _LONGEST_RUN, **operators}
        text = "".join(f"{key} = {_toml(value)}\n" for key, value in policy.items())
        if text not in self._daemons:
            with self._lock, tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
                if text not in self._daemons:
                    file.write(text)
                    file.flush()
                    arguments = ["serve", "--port", "0", "--drain", "0", "--policy", file.name]
                    self._daemons[text] = Daemon(arguments)
        return self._daemons[text]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
