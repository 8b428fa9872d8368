"""Runs a batch's tasks on a Ray cluster, in sandboxes on its nodes."""

import logging
import os
import time
import uuid
from typing import Any

from fumehood._base.errors import FumehoodError
from fumehood.batch.local import Sandboxes
from fumehood.batch.plan import Plan, make_plan
from fumehood.batch.task import Task
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.result import Result
from fumehood.sandbox.snapshots.snapshot import Parcel, pack, unpack
from fumehood.sandbox.tiers.interface import make_tier

_LOST_NODES_PER_TASK = 10
_RECOUNT_SECONDS = 5
_TASKS_PER_PROCESSOR = 4
_START = "To start one here, run `ray get-auth-token --generate` and then `ray start --head`."
_JOIN = "To join one, set RAY_ADDRESS, and set RAY_AUTH_TOKEN to that cluster's token."

# In a Ray worker: the sandboxes of the batch that it last served.
_serving: dict[str, Sandboxes] = {}


def _plan_on_node(plan: Plan, parcel: Parcel | None) -> Plan:
    # Checked again here, where its paths must exist and its mounts must be safe.
    policy = plan.policy.replace()
    if parcel is None:
        return plan._replace(policy=policy)
    build = make_tier("wasm", policy, plan.language).engine()["guest_sha256"]
    if plan.setup is not None and parcel.state.build != build:  # The snapshot is of no use here.
        return make_plan(policy, plan.tools, plan.language, plan.tier, plan.setup, None, plan.reuse)
    return plan._replace(policy=policy, start=unpack(parcel))


def _run_on_node(batch: str, shared: list[Any], task: Task) -> Result | str:
    """The result, or else why this node can start no sandbox.

    `shared` holds a reference to the plan and its snapshot. Ray would fetch a bare one each time.
    """
    try:
        if batch not in _serving:
            while _serving:
                _serving.popitem()[1].close()
            import ray

            _serving[batch] = Sandboxes(_plan_on_node(*ray.get(shared[0])), 1)
        return _serving[batch].run(task)
    except FumehoodError as error:
        return f"on the Ray node {os.uname().nodename}: {error}"


class RayRunner:
    def __init__(self, plan: Plan, jobs: int | None) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise SandboxError(
                "this needs the ray extra. In fumehood's folder, run: pip install '.[ray]'"
            ) from None
        self._ray: Any = ray
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            try:
                # "auto" joins the cluster in RAY_ADDRESS or on this machine, and never starts one.
                ray.init(address="auto", logging_level=logging.ERROR, log_to_driver=False)
            except ray.exceptions.AuthenticationError:
                cause = "the token is missing or wrong"
                raise SandboxError(f"cannot join a Ray cluster ({cause}). {_JOIN}") from None
            except (ConnectionError, RuntimeError, ValueError) as error:
                cause = str(error).partition(". ")[0]
                raise SandboxError(
                    f"cannot join a Ray cluster ({cause}). {_START} {_JOIN}"
                ) from None
        self._remote = self._ray.remote(num_cpus=1, max_retries=_LOST_NODES_PER_TASK)(_run_on_node)
        shared = plan._replace(start=None), plan.start and pack(plan.start)
        self._batch, self._shared = uuid.uuid4().hex, [ray.put(shared)]
        self._jobs, self._capacity, self._recount = jobs, 1, 0.0
        self._numbers: dict[Any, int] = {}

    def capacity(self) -> int:
        if not self._jobs and time.monotonic() >= self._recount:
            processors = int(self._ray.cluster_resources().get("CPU", 0))
            self._capacity = _TASKS_PER_PROCESSOR * max(processors, 1)
            self._recount = time.monotonic() + _RECOUNT_SECONDS
        return self._jobs or self._capacity

    def submit(self, number: int, task: Task) -> None:
        self._numbers[self._remote.remote(self._batch, self._shared, task)] = number

    def collect(self) -> tuple[int, Result]:
        try:
            (ready,), _ = self._ray.wait(list(self._numbers))
            outcome = self._ray.get(ready)
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            advice = "Every node needs this version of fumehood."
            raise SandboxError(f"Ray could not run a task: {cause}. {advice}") from None
        if isinstance(outcome, str):
            raise SandboxError(outcome)
        return self._numbers.pop(ready), outcome

    def close(self) -> None:
        for reference in self._numbers:
            self._ray.cancel(reference)
        if self._connected_here:
            self._ray.shutdown()
