"""What Docker and podman share: their command line, the image, and removing a container."""

import os
import re
import secrets
import shlex
import tarfile
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress

from fumehood._base.errors import quoted
from fumehood.backends.interface import Backend, BackendError, OnStdout, Outcome, Program, Spec
from fumehood.backends.local.rootfs import GUEST_PATH, KEEPER, NOBODY, RootFilesystem, users_image
from fumehood.backends.process import ProcessSandbox
from fumehood.backends.tools import CONTAINER_ID, attempt, call, last_words, wait_until
from fumehood.host import proctable

_NO_SUCH_NETWORK = re.compile(r"no such network|network (\S+ )?not found", re.IGNORECASE)
_ENGINE_FAILED = 125  # Both tools keep this status for their own errors.


class ContainerBackend(Backend):
    """`name` is also the tool's. `extra_flags` go to its `run`, after the profile's own."""

    profiles = ("default", "hardened")
    sessions = True
    remove_flags: tuple[str, ...] = ("--force", "--volumes")

    def __init__(self, extra_flags: Sequence[str] = ()) -> None:
        self._extra_flags = tuple(extra_flags)
        self._lock = threading.Lock()
        self._imported: str | None = None

    def prepare(self, program: Program) -> None:
        self._image()

    def create(self, spec: Spec) -> ProcessSandbox:
        return _Container(spec, self, [*self.flags(spec), *self._extra_flags, self._image()])

    def close(self) -> None:
        if self._imported:
            attempt(self.name, "rmi", "--force", self._imported)
            self._imported = None

    def flags(self, spec: Spec) -> list[str]:
        """The flags of `run` for a profile, its limits and its mounts."""
        limits, hardened = spec.limits, spec.profile == "hardened"
        # An image's own entry point would take the guest's command line as its arguments.
        flags = ["--pull", "never", "--entrypoint="]
        if limits.memory is not None:
            flags += ["--memory", str(limits.memory), "--memory-swap", str(limits.memory)]
        if limits.processes is not None:
            flags += ["--pids-limit", str(limits.processes)]
        if spec.cpus is not None:
            flags += ["--cpus", str(spec.cpus)]
        # A quota on the writable layer needs XFS, so the root is closed and scratch space sized.
        if limits.disk is not None:
            flags += ["--read-only", "--tmpfs", f"/tmp:mode=1777,size={limits.disk}"]
            flags += ["--shm-size", str(limits.disk)]
        elif hardened:
            flags += ["--read-only", "--tmpfs", "/tmp:mode=1777"]
        for mount in spec.mounts:
            if ":" in mount.host:
                raise BackendError(f"{self.name} cannot mount a path with a colon: {mount.host}")
            flags += ["--volume", f"{mount.host}:{mount.host}:{'rw' if mount.writable else 'ro'}"]
        if hardened:
            user = self.owner_of_mounts() if spec.mounts else f"{NOBODY}:{NOBODY}"
            flags += ["--network", "none", "--cap-drop", "ALL", "--user", user]
            flags += ["--security-opt", "no-new-privileges"]
        return flags

    def inspect_network(self, *words: str) -> str | None:
        """None if there is no such network. Any other failure would leave a bridge unprobed."""
        done = attempt(self.name, "network", "inspect", *words)
        if not done.returncode:
            return done.stdout.strip()
        if _NO_SUCH_NETWORK.search(done.stderr):
            return None
        raise BackendError(f"`{self.name} network inspect` failed: {last_words(done.stderr)}")

    def owner_of_mounts(self) -> str:
        """The container's name for our own user, who alone may be able to use a mount."""
        return f"{os.geteuid()}:{os.getegid()}"

    def _image(self) -> str:
        named = users_image()
        if named and not os.path.exists(named):
            if named.startswith("-") or attempt(self.name, "image", "inspect", named).returncode:
                raise BackendError(
                    f"{self.name} holds no image {named} (FUMEHOOD_IMAGE). "
                    "Pull it first: fumehood never does."
                )
            return named
        with self._lock:
            if self._imported is None:
                self._imported = f"localhost/fumehood-guest:{secrets.token_hex(6)}"
                try:
                    self._import(self._imported)
                except BaseException:
                    self.close()
                    raise
            return self._imported

    def _import(self, tag: str) -> None:
        root = RootFilesystem()
        try:
            with tempfile.TemporaryFile() as archive:
                with tarfile.open(fileobj=archive, mode="w") as tar:
                    tar.add(root.folder(), ".", filter=_owned_by_root)
                archive.seek(0)
                path = f"ENV PATH={GUEST_PATH}"
                call(self.name, "import", "--change", path, "-", tag, stdin=archive)
        except OSError as error:
            raise BackendError(f"cannot pack the guest's image: {error}") from None
        finally:
            root.remove()


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member


class _Container(ProcessSandbox):
    """One `run --rm`; or, for a live sandbox, a detached container and an `exec` for each run."""

    def __init__(self, spec: Spec, backend: ContainerBackend, flags_and_image: list[str]) -> None:
        super().__init__(spec)
        self._tool = backend.name
        self._remove_flags = backend.remove_flags
        self._name = f"fumehood-{secrets.token_hex(8)}"
        self._run = [self._tool, "run", "--rm", "--name", self._name, *flags_and_image]
        self._teardown = threading.Lock()
        self._removed = False
        if spec.live:
            self._run.insert(2, "--detach")
            try:
                call(*self._run, *KEEPER)
            except BaseException:
                self.close()
                raise

    def command_line(self, program: Program) -> list[str]:
        if self.spec.live:
            return [self._tool, "exec", self._name, *program.argv()]
        if self._children:
            raise BackendError("only a live sandbox takes a second run")
        return [*self._run, *program.argv()]

    def run(self, program: Program, on_stdout: OnStdout | None = None) -> Outcome:
        outcome = super().run(program, on_stdout)
        if self.spec.live:
            self.command = f"{shlex.join([*self._run, *KEEPER])}; {self.command}"
        if outcome.exit_code == _ENGINE_FAILED and not outcome.stdout and not self._killed:
            reason = last_words(outcome.stderr.decode(errors="replace"))
            raise BackendError(f"{self._tool} could not run the container: {reason}")
        return outcome

    def close(self) -> None:
        with self._teardown:
            with self._lock:
                self._killed = True  # No run starts from now on.
            if self._removed or not (self._children or self.spec.live):
                return
            # Interrupted while it starts, a container comes up after all, or its cgroups stay.
            wait_until(lambda: not self._client_runs() or self._has_started())
            helpers = []
            with suppress(BackendError):  # It is removed all the same.
                helpers = self._engine_processes()
            if helpers:
                # `--rm` does the rest. A forced removal would race with it and strand cgroups.
                attempt(self._tool, "kill", self._name)
                wait_until(lambda: not any(process.alive() for process in helpers), seconds=30)
            self._removed = wait_until(self._remove)
            if not self._removed:
                raise BackendError(f"{self._tool} did not remove the container {self._name}")

    def kill(self) -> None:
        try:
            self.close()
        finally:
            super().kill()

    def processes(self) -> list[int]:
        found = [process.pid for process in self._engine_processes()]
        return list(dict.fromkeys([*super().processes(), *found]))

    def _client_runs(self) -> bool:
        return any(child.poll() is None for child in self._children)

    def _has_started(self) -> bool:
        return self._inspect("{{.State.Status}}") in ("running", "stopped", "exited", "removing")

    def _inspect(self, field: str = "{{.Id}}") -> str | None:
        done = attempt(self._tool, "container", "inspect", "--format", field, self._name)
        return done.stdout.strip() if done.returncode == 0 else None

    def _remove(self) -> bool:
        """Tried until it holds, since `--rm` may be removing the container at the same time."""
        if not self._inspect():
            return True
        attempt(self._tool, "rm", *self._remove_flags, self._name)
        return False

    def _engine_processes(self) -> list[proctable.Process]:
        """The shim or conmon, which names the container and descends from none of ours."""
        container = self._inspect()
        if not container:
            return []
        if not re.fullmatch(CONTAINER_ID, container):
            raise BackendError(f"{self._tool} gave {quoted(container)} as a container's id")
        return proctable.with_descendants(each.pid for each in proctable.marked(container))
