"""The supervisor's side of the WebAssembly tier."""

from __future__ import annotations

import os

from fumehood._base.startup import TYPE_CHECKING, signal
from fumehood.sandbox import built
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.protocol import RunProgram, WasmSpec
from fumehood.sandbox.supervisor.meter import ProcessMeter
from fumehood.sandbox.supervisor.worker import Worker
from fumehood.sandbox.tiers.interface import Tier
from fumehood.sandbox.tiers.wasm import compiled

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.protocol import Lease, Message, Spec, StartFailure
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.supervisor.supervisor import Supervisor
    from fumehood.sandbox.work import Work

# A message is copied as it passes the worker: into Python, into wasmtime, into the guest.
_COPIES_OF_A_MESSAGE = 3
_RUNTIME_ALLOWANCE = 16 << 20
_MOST_THREADS = 32  # The runtime itself needs three or four.


class WasmTier(Tier):
    grace = 0.1
    stops_on_request = False
    counts_every_write = True  # One process, which can map no file for writing.
    meter: ProcessMeter

    def __init__(self, policy: Policy, language: str) -> None:
        super().__init__(policy, language)
        self._guest = guest = "javascript" if language == "typescript" else language
        self.spec = WasmSpec(
            entry="fumehood.sandbox.worker.wasm.host",
            language=guest,
            library=compiled.wasmtime()[0],
            compiled=compiled.locate(guest),
            seccomp_filter=built.path("worker.bpf"),
            memory=policy.memory,
            allowance=_RUNTIME_ALLOWANCE + _COPIES_OF_A_MESSAGE * policy._largest_answer,
            threads=_MOST_THREADS,
            disk=policy.disk,
            files=policy.files,
            mounts=[
                *((mount.host, mount.guest, mount.writable) for mount in policy.mounts),
                *(_package_mounts(policy) if policy.packages and language == "python" else ()),
            ],
            unsafe=policy.unsafe_allow_missing_walls,
        )

    def start(self, worker: Worker) -> None:
        super().start(worker)
        self.meter = ProcessMeter(self.worker.pid, is_new=not self.worker.served)
        if self.policy._limit("cpus") < 1:  # Its guest has one thread.
            self.approximate = ("cpus",)

    def way_round(self, failed: Worker, failure: StartFailure) -> Spec | None:
        spec = failed.spec
        if failure.step == "namespaces" and spec.workspace and not self.policy.review:
            raise SandboxError(
                "only user namespaces can protect a workspace's files, and they are forbidden here "
                f"({failure.cause}). Set review, which needs none."
            )
        if failure.step == "namespaces" and spec.scratch is None:
            return spec._with(scratch=failed.launcher.new_scratch())
        if failure.step == "load" and "Cannot allocate memory" in failure.cause:
            raise SandboxError(
                "cannot start a sandbox: wasmtime could not reserve its gigabytes of address "
                "space. If `ulimit -v` is set, lift it; the policy's `memory` caps real use."
            )
        if failure.step == "load" and isinstance(spec, WasmSpec):
            compiled.reject(spec.compiled)
            return spec._with(compiled=compiled.locate(self._guest))
        return None

    def engine(self) -> dict[str, str]:
        version, guest = compiled.wasmtime()[1], compiled.build_id(self._guest)
        return {"name": "wasmtime", "version": version, "guest_sha256": guest}

    def order(self, work: Work, placeholders: dict[str, str], number: int) -> Message:
        return RunProgram(id=number, program=work.encode(self.policy, placeholders, number))

    def begin(self, run: Run, supervisor: Supervisor) -> None:
        supervisor.send(run.order)

    def lease(self, lease: Lease, supervisor: Supervisor) -> None:
        self.worker.tell_fork_parent(lease)
        self.worker.send_signal(signal.SIGCONT if lease.until else signal.SIGSTOP)

    def process_folders(self) -> list[str]:
        return [f"/proc/{self.worker.pid}"]

    def close(self, *, wait: bool) -> None:
        self.meter.close()
        super().close(wait=wait)

    def exceeded(self, *, final: bool = False) -> str | None:
        """The kernel caps the threads too, but not for root, or without namespaces."""
        if final:  # Most runs end before any look, and should not pay for one.
            return None
        try:  # A folder has two links, and one more for each folder in it.
            threads = os.stat(f"/proc/{self.worker.pid}/task").st_nlink - 2
        except OSError:
            return None
        return "processes" if threads > _MOST_THREADS else None


TIER = WasmTier


def simulating_escape(spec: Spec, modules: tuple[str, ...]) -> Spec:
    """The same walls around native Python, which has only `modules`, in place of the guest."""
    return spec._with(entry="fumehood.sandbox.worker.wasm.escape_simulator", modules=modules)


def escape_simulator(modules: tuple[str, ...]) -> Callable[[Spec], Worker]:
    """A `start` for a session with such a worker."""
    return lambda spec: Worker(simulating_escape(spec, modules))


def _package_mounts(policy: Policy) -> list[tuple[str, str, bool]]:
    from fumehood.sandbox import package_store as store

    folders = store.visible(policy.packages)
    for mount in policy.mounts:
        if any(within(mount.guest, guest) for guest in folders):
            raise PolicyError(f"the mount at {mount.guest} would hide a package. Use another path.")
    for guest, host in folders.items():
        if not os.path.isdir(host):
            name = os.path.basename(guest)
            raise SandboxError(f"the files of {name} are gone. Run: fumehood install {name}")
    return [(host, guest, False) for guest, host in folders.items()]
