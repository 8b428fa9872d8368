"""Turns a worker that is starting into one that is ready, or says why none can be."""

from __future__ import annotations

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.process.frames import StartFailure
from fumehood.sandbox.process.worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from fumehood.sandbox.policy.model import Policy

    Spec = dict[str, Any]

    class Tier(Protocol):
        """A module that knows one kind of worker. `wasm.tier` describes each function."""

        def spec(self, policy: Policy, language: str) -> Spec: ...
        def recover(self, failed: Spec, failure: StartFailure) -> Spec | None: ...
        def host_folders(self, started: Spec) -> list[str]: ...
        def engine(self, language: str) -> dict[str, str]: ...


# Enough for a damaged package, a damaged cache, no namespaces and one lost fork parent.
_ATTEMPTS = 5
_NEEDS = {
    "landlock": "Landlock needs Linux 5.13 or later, with `landlock` in the kernel's `lsm=` list",
    "seccomp": "seccomp needs a kernel with CONFIG_SECCOMP_FILTER",
}


def ready(tier: Tier, worker: Worker) -> Worker:
    """`worker` once its walls are up, or else one that takes its place. No guest code has run."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            worker.wait_ready()
            if worker.alive:
                return worker
            raise StartFailure("lost", "the worker died before it was used")
        except StartFailure as failure:
            worker.close()
            step, cause = failure.args
            # A worker that was lost may have had a scratch folder, which has gone with it.
            lost = worker.spec | {"scratch": None} if step == "lost" else None
            spec = (lost or tier.recover(worker.spec, failure)) if attempts_left else None
        except BaseException:
            worker.close()
            raise
        if spec is None:
            break
        worker = Worker(spec)
    if step in _NEEDS:
        raise SandboxError(
            f"refusing to run without a wall: {_NEEDS[step]} (here: {cause}). To run without it, "
            "pass --unsafe-allow-missing-walls, or set unsafe_allow_missing_walls in the policy."
        )
    raise SandboxError(f"cannot start a sandbox: {cause}")
