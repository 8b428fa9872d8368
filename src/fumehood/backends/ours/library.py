"""Our own sandbox, through the Python API that its users have. It gets no favours."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import fumehood
from fumehood._base.errors import FumehoodError
from fumehood.backends.interface import (
    LIMITS,
    SETTINGS,
    Backend,
    BackendError,
    Engine,
    OnStdout,
    Outcome,
    Program,
    Sandbox,
    Spec,
)
from fumehood.backends.tools import address, read_log
from fumehood.host import proctable


class Fumehood(Backend):
    """A variant sets `language` or `tier`, or overrides `open` to give a `Sandbox`'s like."""

    name = "fumehood"
    summary = "CPython in WebAssembly, behind the kernel's wall"
    supports = SETTINGS - {"cpus"}
    sessions = True
    tier = "wasm"

    def missing(self) -> str | None:
        from fumehood.sandbox.tiers.interface import make_tier

        # Only what is absent is looked for. Starting a worker would warm up the cold start.
        try:
            make_tier(self.tier, fumehood.Policy(), self.language)
        except FumehoodError as error:
            return str(error)
        return None

    def engine(self) -> Engine:
        from fumehood.sandbox.tiers.interface import make_tier

        engine = make_tier(self.tier, fumehood.Policy(), self.language).engine()
        return Engine(engine["name"], engine["version"])

    def create(self, spec: Spec) -> Sandbox:
        return self._create(spec, self.open)

    def open(self, policy: Mapping[str, Any], options: Mapping[str, Any]) -> "fumehood.Sandbox":
        """The product's own object, from the keywords of `Policy` and those of `Sandbox`."""
        return fumehood.Sandbox(fumehood.Policy(**policy), **options)

    def host_pids(self, box: "fumehood.Sandbox") -> list[int]:
        """The processes at the top of that sandbox."""
        from fumehood.sandbox.api.sandbox import session_of

        return [session_of(box).worker.pid]

    def create_escape_simulator(self, spec: Spec, modules: tuple[str, ...]) -> Sandbox:
        """Native Python, with only `modules`, inside a worker's walls: an escaped guest's view."""
        from fumehood.sandbox.api.sandbox import sandbox_of
        from fumehood.sandbox.api.session import Session
        from fumehood.sandbox.tiers.wasm.tier import escape_simulator

        def open_box(policy: Mapping[str, Any], options: Mapping[str, Any]) -> "fumehood.Sandbox":
            start = escape_simulator(modules)
            return sandbox_of(Session(fumehood.Policy(**policy), start=start))

        return self._create(spec, open_box)

    def _create(self, spec: Spec, open_box: Callable[..., "fumehood.Sandbox"]) -> Sandbox:
        files = _Files(spec)
        policy = _policy_of(spec) | files.policy
        options: dict[str, Any] = {}
        if self.language != "python":
            options["language"] = self.language
        if self.tier != "wasm":
            options["tier"] = self.tier
        words = [f"Policy({_keywords(policy)})", _keywords(options)]
        if spec.tools:
            options["tools"] = dict(spec.tools)
            words.append("tools={" + ", ".join(f"{name!r}: ..." for name in spec.tools) + "}")
        try:
            box = open_box(policy, options)
        except FumehoodError as error:
            files.remove()
            raise BackendError(str(error)) from None
        call = f"Sandbox({', '.join(filter(None, words))}).run(<guest program>)"
        return _Session(self, box, call, files)


class FumehoodJs(Fumehood):
    name = "fumehood-js"
    summary = "StarlingMonkey in WebAssembly, behind the kernel's wall"
    language = "javascript"


class FumehoodNative(Fumehood):
    name = "fumehood-native"
    summary = "the host's Python in bubblewrap, with seccomp, Landlock and limits"
    tier = "native"
    supports = SETTINGS
    # Its own package, read-only.
    meant: tuple[str, ...] = ("/run/fumehood/executor", "/run/fumehood/python")


class _Files:
    """The files of a sandbox's secrets and log, and the keys of the policy that name them."""

    def __init__(self, spec: Spec) -> None:
        self.policy: dict[str, Any] = {}
        self.log: Path | None = None
        self._folder = None
        if not (spec.secrets or spec.log):
            return
        self._folder = Path(tempfile.mkdtemp(prefix="fumehood-scratch-"))
        for secret in spec.secrets:
            (self._folder / secret.name).write_text(secret.value)
            entry = {
                "hosts": [address(secret.host, secret.port)],
                "from_file": str(self._folder / secret.name),
            }
            self.policy.setdefault("secrets", {})[secret.name] = entry
        if spec.log:
            self.log = self._folder / "events.jsonl"
            self.policy["event_log"] = str(self.log)

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


class _Session(Sandbox):
    def __init__(
        self, backend: Fumehood, box: "fumehood.Sandbox", command: str, files: _Files
    ) -> None:
        self._files = files
        self.command = command
        self._backend = backend
        self._box = box
        self._closed = False

    def run(self, program: Program, on_stdout: OnStdout | None = None) -> Outcome:
        def on_output(stream: str, piece: bytes) -> None:
            if on_stdout and stream == "stdout":
                on_stdout(piece)

        try:
            result = self._box.run(program.script, on_output=on_output)
        except FumehoodError as error:
            if self._closed:
                return Outcome(exit_code=None)
            raise BackendError(str(error)) from None
        limit = next((each for each in LIMITS if each == result.stopped_by), None)
        return Outcome(result.exit_code, result.stdout_bytes, result.stderr_bytes, limit)

    def close(self) -> None:
        self._closed = True
        self._box.close()
        self._files.remove()

    def log(self) -> str | None:
        return read_log(self._files.log)

    def processes(self) -> list[int]:
        roots = [] if self._closed else self._backend.host_pids(self._box)
        return [process.pid for process in proctable.with_descendants(roots)]


def _policy_of(spec: Spec) -> dict[str, Any]:
    project = next((each for each in spec.mounts if each.project and each.writable), None)
    plain = [each for each in spec.mounts if each is not project]
    keywords = asdict(spec.limits) | {
        "workspace": project and project.host,
        "mounts": [{"host": m.host, "guest": m.host, "writable": m.writable} for m in plain],
        "allow_hosts": [address(host, port) for host, port in spec.hosts],
        "cpus": spec.cpus,
    }
    policy = {name: value for name, value in keywords.items() if value}
    if spec.tools:
        policy["tools"] = list(spec.allowed_tools)
    return policy


def _keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
