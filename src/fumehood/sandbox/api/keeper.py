"""Takes the state of a WebAssembly session from its worker, and gives it to the next one.

A session has a new keeper for each of its workers, and only once it needs one.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from fumehood._base import proc, wasm_memory
from fumehood.sandbox import values
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import Message, ProtocolError, RunProgram, Spec, WasmSpec
from fumehood.sandbox.snapshots import files
from fumehood.sandbox.snapshots.memory import BeforeCopying, MemoryImage, WorkerMemory
from fumehood.sandbox.snapshots.snapshot import OpenFiles, State
from fumehood.sandbox.supervisor.output import Output
from fumehood.sandbox.supervisor.run import Input, Run
from fumehood.sandbox.work import Work

if TYPE_CHECKING:
    from fumehood.sandbox.broker.secrets import Vault
    from fumehood.sandbox.supervisor.supervisor import Supervisor
    from fumehood.sandbox.tiers.interface import Tier

_SECONDS_TO_NOTE_FILES = 5.0
# A new worker costs about as much as to copy this many bytes.
_COST_OF_A_WORKER = 16 << 20


class Keeper:
    def __init__(
        self, tier: Tier, supervisor: Supervisor, vault: Vault, start: State | None
    ) -> None:
        """`start` is the state for which the worker was made. Its files are put in place here."""
        self._tier, self._supervisor, self._worker = tier, supervisor, tier.worker
        assert isinstance(tier.worker.spec, WasmSpec)
        self._spec, self._start = tier.worker.spec, start
        self._vault, self._env = vault, tier.policy.env | vault.placeholders
        self._build = tier.engine()["guest_sha256"]
        self._memory: WorkerMemory | None = None
        # The memory after that many runs. Before the first there is nothing to copy.
        self._image, self._image_runs = (start.memory, start.runs) if start else (None, 0)
        self._files = files.FolderImage()
        self._copied = 0
        self._open_files = start.open_files if start else OpenFiles()
        self.cpu_time = 0.0  # What the guest has used between runs, to note its open files.
        self.reseed = True  # Whether the guest's `random` is to part from its source's.
        if start and start.files.entries:
            folder = self._worker.open_tmp()
            try:
                files.restore(start.files, folder)
            finally:
                os.close(folder)

    def with_resume(self, order: Message, runs: int) -> Message:
        """Before its first program here, the guest must renew all that it held of its last worker.

        That is guest code, so it is part of a run, and bound by that run's limits.
        """
        if not (self._start and self._start.memory and runs == self._start.runs):
            return order
        assert isinstance(order, RunProgram)
        old, new = self._start.env, self._env
        resume = {
            "clock": time.monotonic() - self._start.born,
            "reseed": self.reseed,
            "env": {name: new.get(name) for name in old | new if old.get(name) != new.get(name)},
        }
        return order._with(program=b'{"resume":%s,%s' % (values.encode(resume), order.program[1:]))

    def capture(self, runs: int) -> State:
        """The state after that many runs. Only what has changed since the last one is copied."""
        policy, start = self._tier.policy, self._start
        self.capture_memory(runs)
        try:
            folder = self._worker.open_tmp()
            try:
                self._files = files.capture(
                    folder, self._files, disk=policy.disk, files=policy.files
                )
            finally:
                os.close(folder)
        except OSError as error:
            raise SandboxError(f"cannot copy the sandbox's files: {error.strerror}") from None
        return State(
            language=self._tier.language,
            build=self._build,
            memory=self._image,
            least_memory=min(self._image.size, policy.memory) if self._image else 0,
            files=self._files,
            open_files=self._open_files,
            runs=runs,
            born=start.born if start else self._worker.born,
            env=start.env if start and runs == start.runs else self._env,
            packages=policy.packages,
        )

    def capture_memory(self, runs: int, before_copying: BeforeCopying | None = None) -> None:
        if runs == self._image_runs:
            return
        try:
            self._note_open_files(runs)
            image = self._open_memory().capture(before_copying)
            if not self._worker.alive:  # Its process id may have gone to another meanwhile.
                raise ProcessLookupError
        except OSError as error:
            cause = error.strerror if self._worker.alive else "its worker has ended"
            raise SandboxError(f"cannot copy the sandbox's memory: {cause}") from None
        self._image, self._image_runs = image, runs
        self._copied += image.layers[-1].size if image.layers[-1].mapped else 0

    def has_memory_of(self, runs: int) -> bool:
        return runs == self._image_runs

    @property
    def worth_moving(self) -> bool:
        """Each copy takes all that this worker has ever changed. A new one has changed nothing."""
        cost = _COST_OF_A_WORKER + sum(content.size for content in self._files.contents)
        return self._copied > cost and not self._open_files.lost

    def _open_memory(self) -> WorkerMemory:
        if self._memory is None:
            # It is where the fork parent has its own, whose mappings no guest has touched.
            parent = proc.numbers(f"/proc/{self._worker.pid}/status").get("PPid")
            address = self._worker.memory_address
            if not (address := address or wasm_memory.find(f"/proc/{parent}", self._spec.compiled)):
                raise OSError(0, "/proc does not show where it is")
            start = self._start.memory if self._start else None
            self._memory = WorkerMemory(self._worker.pid, address, start)
        return self._memory

    def _note_open_files(self, runs: int) -> None:
        """Have the guest find the names of its open files, so that it can open them again."""
        self._open_files = OpenFiles()
        folder, links, deleted = f"/proc/{self._worker.pid}/fd", [], {}
        tmp = os.fstat(self._worker.handles[1]).st_dev
        for name in os.listdir(folder):
            with suppress(FileNotFoundError):
                if name != "0" and (link := os.readlink(f"{folder}/{name}")).startswith("/"):
                    links.append(link)
                    status = os.stat(f"{folder}/{name}")
                    if status.st_dev == tmp and not status.st_nlink:
                        deleted[status.st_ino] = min(status.st_size, status.st_blocks * 512)
        roots = [(self._spec.scratch, "/tmp"), *((host, at) for host, at, _ in self._spec.mounts)]
        if len(links) == 2 * len(roots):  # The worker has each open, and so has wasmtime.
            return
        # In a mount namespace a link is relative to its mount, without saying which that is.
        tops = [(host if self._spec.scratch and host else "", guest) for host, guest in roots]
        paths = {
            guest + link[len(top) :]
            for link in links
            for top, guest in tops
            if link.startswith(f"{top}/")
        }
        order = RunProgram(id=runs, program=values.encode({"open_files": sorted(paths)}))
        output = Output(self._tier.policy.output, self._vault, None)
        seconds = min(_SECONDS_TO_NOTE_FILES, self._tier.policy.timeout)
        run = Run(Work(), order, seconds, output, Input(None), _no_broker)
        outcome = self._supervisor.execute(run)
        self.cpu_time += run.cpu_time
        if not outcome.survives:
            raise SandboxError(f"the guest failed to list its open files: {outcome.reason}")
        lost = outcome.status != "ok" or bool(outcome.value)
        self._open_files = OpenFiles(0 if lost else sum(deleted.values()), lost)


def _no_broker(run: Run) -> NoReturn:
    raise ProtocolError("a request between runs")


def spec_for(spec: Spec, memory: MemoryImage | None) -> Spec:
    """The caller must keep `memory` for as long as it asks for such workers."""
    if memory is None:
        return spec
    return spec._with(
        memory_size=memory.size,
        layers=tuple((layer.mapped, layer.runs) for layer in memory.layers),
        descriptors=tuple(layer.descriptor for layer in memory.layers),
    )
