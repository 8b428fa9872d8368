"""A Docker or podman container that already runs, as a backend whose guest goes in by `exec`.

The container is its owner's. Only the guest program is started in it, and only that is ended.
"""

import re
import shutil
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, IPvAnyAddress, TypeAdapter, ValidationError
from pydantic.alias_generators import to_pascal

from fumehood._base.errors import FumehoodError
from fumehood.backends.interface import Backend, Engine, Language, Profile, Program, Spec
from fumehood.backends.process import ProcessSandbox
from fumehood.backends.tools import CONTAINER_ID, attempt, last_words
from fumehood.host import procfs, proctable

TOOLS = ("docker", "podman")
# Each is tried in turn: the command, the language, and a check that the guest can run in it.
_RECENT_PYTHON = ("-c", "import sys; assert sys.version_info >= (3, 9); print(6 * 7)")
_INTERPRETERS: tuple[tuple[str, Language, tuple[str, str]], ...] = (
    ("python3", "python", _RECENT_PYTHON),
    ("python", "python", _RECENT_PYTHON),
    ("node", "javascript", ("-e", "console.log(6 * 7)")),
)


class _Inspected(BaseModel):
    """The part of `container inspect` that both tools print alike."""

    model_config = ConfigDict(alias_generator=to_pascal)


class _State(_Inspected):
    status: str
    pid: int


class _Network(_Inspected):
    gateway: IPvAnyAddress | Literal[""] | None = None


class _NetworkSettings(_Inspected):
    networks: dict[str, _Network] | None = None


class _Mount(_Inspected):
    source: str | None = None


class _Container(_Inspected):
    id: str = Field(pattern=f"^{CONTAINER_ID}$")
    name: str
    state: _State
    network_settings: _NetworkSettings
    mounts: list[_Mount] | None = None


class RunningContainer(Backend):
    """`name` is a name or an id, with `docker:` or `podman:` before it if both have one."""

    name = "container"
    summary = "a running container"
    opaque = True

    def __init__(self, name: str) -> None:
        self.tool, self._found = _find(name)
        self.label = f"{self.tool}:{self._found.name.removeprefix('/')}"
        self.pid = self._found.state.pid
        self.mounted = [each.source for each in self._found.mounts or [] if each.source]
        self._check_is_running_here()
        self.interpreter: str | None = None
        for interpreter, language, check in _INTERPRETERS:
            if attempt(*self.exec_words, interpreter, *check).stdout.strip() == "42":
                self.interpreter, self.language = interpreter, language
                break

    @property
    def exec_words(self) -> list[str]:
        return [self.tool, "exec", self._found.id]

    def engine(self) -> Engine:
        return Engine(self.tool)

    def bridge_address(self, profile: Profile) -> str | None:
        networks = self._found.network_settings.networks or {}
        return next((str(each.gateway) for each in networks.values() if each.gateway), None)

    def create(self, spec: Spec) -> ProcessSandbox:
        return _Exec(replace(spec, workdir=None), self)

    def _check_is_running_here(self) -> None:
        if (status := self._found.state.status) != "running":
            raise FumehoodError(f"the container {self.label} is {status}, not running")
        # A daemon elsewhere gives the id of a process in another table, which may exist here too.
        shims = proctable.marked(self._found.id)
        below_shim = self.pid in [p.pid for p in proctable.with_descendants(s.pid for s in shims)]
        if not below_shim and self._found.id not in (procfs.read(f"/proc/{self.pid}/cgroup") or ""):
            raise FumehoodError(
                f"the processes of {self.label} cannot be seen from here: {self.tool} runs it on "
                "another machine or in a VM. Run fumehood beside it, or use --script inside it."
            )


class _Exec(ProcessSandbox):
    def __init__(self, spec: Spec, container: RunningContainer) -> None:
        super().__init__(spec)
        self._container = container

    def command_line(self, program: Program) -> list[str]:
        return [*self._container.exec_words, *program.argv(self._container.interpreter)]

    def processes(self) -> list[int]:
        """For the audit to read. `kill` does not ask here, and so leaves the container alone."""
        return [self._container.pid, *super().processes()]


def _find(written: str) -> tuple[str, _Container]:
    prefix, _, name = written.strip().rpartition(":")
    name = name.removeprefix("/")
    if prefix.lower() not in ("", *TOOLS) or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        raise FumehoodError(f"{written!r} is not a container's name or id. `docker ps` lists them.")
    tools = [tool for tool in TOOLS if prefix.lower() in ("", tool) and shutil.which(tool)]
    if not tools:
        raise FumehoodError(f"--container needs {prefix or 'docker or podman'} on the PATH")
    found, failures = {}, []
    for tool in tools:
        done = attempt(tool, "container", "inspect", name)
        try:
            container = TypeAdapter(tuple[_Container]).validate_json(done.stdout)[0]
        except ValidationError:
            why = last_words(done.stderr) if done.returncode else "its answer cannot be read"
            failures.append(f"{tool}: {why}")
        else:
            # By id, since `docker` may be podman under another name.
            found[container.id] = tool, container
    if not found:
        raise FumehoodError(f"cannot find the container {name} ({'; '.join(failures)})")
    if len(found) > 1:
        raise FumehoodError(
            f"both tools have such a container. Say docker:{name} or podman:{name}."
        )
    return found.popitem()[1]
