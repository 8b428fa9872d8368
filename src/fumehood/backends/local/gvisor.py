"""gVisor, as its OCI quick start runs it: a bundle from `runsc spec`, then `runsc run`."""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fumehood.backends.interface import (
    Backend,
    BackendError,
    Engine,
    OnStdout,
    Outcome,
    Program,
    Spec,
)
from fumehood.backends.local.rootfs import KEEPER, NOBODY, RootFilesystem
from fumehood.backends.process import ProcessSandbox
from fumehood.backends.tools import attempt, call, last_words, parsing, wait_until
from fumehood.host import cgroups, procfs, proctable

_RUNSC_FAILED = 128
_STOCK_CONFIG = "the config.json of `runsc spec`"


class Gvisor(Backend):
    name = "gvisor"
    summary = "a kernel in user space"
    profiles = ("default", "hardened")
    named_only = "makes an image and cgroups"

    def __init__(self) -> None:
        self._root = RootFilesystem()
        as_root = os.geteuid() == 0
        # Rootless, runsc ignores cgroups, and has `run` but no `exec`.
        self.supports = frozenset({"processes", "disk", "mounts"})
        if as_root:
            self.supports |= {"memory", "cpus"}
        self.sessions = as_root

    def missing(self) -> str | None:
        if not shutil.which("runsc"):
            return "runsc is not installed. Install gVisor (on Debian, the package runsc)."
        return None

    def engine(self) -> Engine:
        # Upstream prints release-20221219.0, and Debian 0.0~20221219.0.
        words = attempt("runsc", "--version").stdout.split()
        version = words[2].rpartition("~")[2].removeprefix("release-") if len(words) > 2 else None
        return Engine("gvisor", version)

    def prepare(self, program: Program) -> None:
        self._stock_config()

    def create(self, spec: Spec) -> ProcessSandbox:
        return _Sandbox(spec, self._stock_config(), self._root.folder())

    def close(self) -> None:
        self._root.remove()

    def _stock_config(self) -> dict[str, Any]:
        file = self._root.folder().with_name("config.json")
        if not file.exists():
            with tempfile.TemporaryDirectory(dir=file.parent) as bundle:
                call("runsc", "spec", "--bundle", bundle)
                os.replace(Path(bundle, "config.json"), file)
        with parsing(_STOCK_CONFIG):
            config: dict[str, Any] = json.loads(file.read_text())
        return config


def _changes(spec: Spec) -> dict[str, Any]:
    """What a profile and its limits change in the stock config.json, by dotted key."""
    limits = spec.limits
    size = [] if limits.disk is None else [f"size={limits.disk}"]
    mounts = [{"destination": "/tmp", "type": "tmpfs", "options": ["mode=1777", *size]}]
    if size:
        mounts.append({**mounts[0], "destination": "/dev/shm"})
    for mount in spec.mounts:
        options = ["rbind", "rw" if mount.writable else "ro"]
        mounts.append(
            {"destination": mount.host, "type": "bind", "source": mount.host, "options": options}
        )
    changes: dict[str, Any] = {"mounts": mounts}
    if limits.memory is not None:
        changes["linux.resources.memory.limit"] = limits.memory
    if spec.cpus is not None:
        changes["linux.resources.cpu"] = {"quota": spec.cpus * 100_000, "period": 100_000}
    if limits.processes is not None:
        # A pids cgroup would count the threads of gVisor itself, and crash it.
        most = {"soft": limits.processes, "hard": limits.processes}
        changes["process.rlimits"] = [{"type": "RLIMIT_NPROC", **most}]
    if spec.profile == "hardened":
        changes |= {"process.capabilities": {}, "process.noNewPrivileges": True}
        if not spec.mounts:  # Perhaps only its owner can use a mount.
            changes["process.user"] = {"uid": NOBODY, "gid": NOBODY}
    return changes


def _apply(changes: dict[str, Any], config: dict[str, Any]) -> None:
    """Lists are added to, and other values replaced."""
    for key, value in changes.items():
        *parents, last = key.split(".")
        table = config
        for parent in parents:
            table = table.setdefault(parent, {})
        table[last] = table.get(last, []) + value if isinstance(value, list) else value


class _Sandbox(ProcessSandbox):
    def __init__(self, spec: Spec, config: dict[str, Any], root: Path) -> None:
        super().__init__(spec)
        self._changes = _changes(spec)
        self._config = config
        with parsing(_STOCK_CONFIG):
            _apply({**self._changes, "root.path": str(root)}, config)
        self._bundle = Path(tempfile.mkdtemp(prefix="bundle-", dir=root.parent))
        self._teardown = threading.RLock()
        self._name = ""
        # The stock bundle asks for an empty network namespace, so this takes nothing away. Without
        # it, old builds take any namespace of a recent kernel for the host's, and refuse to start.
        self._runsc = ["runsc", "--root", str(self._bundle / "state"), "--network", "none"]
        if os.geteuid() != 0:
            self._runsc += ["--rootless", "--ignore-cgroups"]

    def environment(self) -> Mapping[str, str]:
        # The sentry, as nobody, mounts its empty root over this folder. It writes nothing there.
        return {"TMPDIR": "/tmp"}

    def command_line(self, program: Program) -> list[str]:
        with self._teardown:
            if self._killed:
                return []
            if not self.spec.live:
                if self._name:
                    raise BackendError("only a live sandbox takes a second run")
                return self._run_command(program, program.argv())
            if not self._name:
                self._start_keeper(program)
            return [*self._runsc, "exec", self._name, *program.argv()]

    def run(self, program: Program, on_stdout: OnStdout | None = None) -> Outcome:
        outcome = super().run(program, on_stdout)
        # The sandbox's name holds the marker, and so was taken for the guest's program.
        self.command = self.command.replace("<guest program>", "NAME", 1)
        self.command += f"  # config.json is `runsc spec` with {json.dumps(self._changes)}"
        if outcome.exit_code == _RUNSC_FAILED and not outcome.stdout and not self._killed:
            raise _failure(outcome.stderr.decode(errors="replace"))
        return outcome

    def close(self) -> None:
        with self._teardown:
            with self._lock:
                self._killed = True  # No run starts from now on.
            if self._name and self._bundle.exists():
                # A sandbox that is still starting takes no signal, and `delete` misses its cgroups.
                wait_until(self._signal_to_end)
                attempt(*self._runsc, "delete", "--force", self._name)
                _remove_cgroups(self._name)
            shutil.rmtree(self._bundle, ignore_errors=True)

    def kill(self) -> None:
        self.close()
        super().kill()

    def _run_command(self, program: Program, argv: list[str], *flags: str) -> list[str]:
        # The host cannot see the guest's processes, so the sentry and gofer carry the marker.
        self._name = f"{program.marker}-{self._bundle.name}"
        self._markers.append(str(self._bundle))
        self._config["process"]["args"] = argv
        self._config["linux"]["cgroupsPath"] = self._name  # Relative: under our own cgroup.
        (self._bundle / "config.json").write_text(json.dumps(self._config))
        return [*self._runsc, "run", *flags, "--bundle", str(self._bundle), self._name]

    def _start_keeper(self, program: Program) -> None:
        argv = self._run_command(program, list(KEEPER), "--detach")
        # The sandbox inherits these descriptors, so a pipe would never reach its end.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            status = subprocess.call(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env={**os.environ, **self.environment()},
                start_new_session=True,
            )
            if status:
                log.seek(0)
                raise _failure(log.read())

    def _signal_to_end(self) -> bool:
        if not proctable.marked(str(self._bundle)):
            return True
        attempt(*self._runsc, "kill", self._name, "KILL")
        return False


def _failure(said: str) -> BackendError:
    return BackendError(f"runsc could not run the sandbox: {last_words(said)}")


def _remove_cgroups(name: str) -> None:
    """runsc forgets the cgroups of a sandbox that never started."""
    own = set(map(str, cgroups.memberships(procfs.read("/proc/self/cgroup")).values()))
    top = Path("/sys/fs/cgroup")
    for tree in (top, *top.glob("*/")):
        # They are below our own under version 1, and beside it under version 2.
        for parent in (*own, *map(os.path.dirname, own)):
            with suppress(OSError):
                os.rmdir(f"{tree}{parent}/{name}")
