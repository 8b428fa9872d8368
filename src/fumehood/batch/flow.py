"""Feeds tasks to a runner, a bounded number at a time."""

import warnings
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from typing import Protocol

from fumehood.batch.cluster import RayRunner
from fumehood.batch.local import LocalRunner
from fumehood.batch.plan import Plan, make_plan
from fumehood.batch.task import Task, doubts, read_task
from fumehood.sandbox.api.session import PYTHON, policy_or_default
from fumehood.sandbox.broker.tools import Tools
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.snapshots.snapshot import Snapshot

_MOST_JOBS = 4096
# How far later tasks may get ahead of a slow one whose result must come first.
_LEAD_PER_SLOT = 64


class Runner(Protocol):
    def capacity(self) -> int:
        """How many tasks it should hold at once."""

    def submit(self, number: int, task: Task) -> None: ...

    def collect(self) -> tuple[int, Result]:
        """Wait for any one task."""

    def close(self) -> None: ...


def new_runner(plan: Plan, jobs: int | None, *, ray: bool) -> Runner:
    if jobs is not None and not 1 <= jobs <= _MOST_JOBS:
        raise SandboxError(f"jobs must be between 1 and {_MOST_JOBS}")
    return (RayRunner if ray else LocalRunner)(plan, jobs)


def as_finished(
    runner: Runner, tasks: Iterable[Task], *, bounded_lead: bool = False
) -> Generator[tuple[int, Result], None, None]:
    """Each task's position and result, as it finishes."""
    pending: dict[int, None] = {}  # The oldest first.

    def collect() -> tuple[int, Result]:
        position, result = runner.collect()
        del pending[position]
        return position, result

    def must_wait(position: int) -> bool:
        lead = position - next(iter(pending)) if bounded_lead else 0
        return max(len(pending), lead // _LEAD_PER_SLOT) >= runner.capacity()

    for position, task in enumerate(tasks):
        runner.submit(position, task)
        pending[position] = None
        while pending and must_wait(position):
            yield collect()
    while pending:
        yield collect()


def map(
    tasks: Iterable[str | Mapping[str, object]],
    policy: Policy | None = None,
    *,
    jobs: int | None = None,
    tools: Tools | None = None,
    language: str = PYTHON,
    ray: bool = False,
    tier: str = "wasm",
    setup: str | None = None,
    start: Snapshot | None = None,
    reuse: int = 1,
) -> Generator[Result, None, None]:
    """Run each task in a sandbox of its own, `jobs` at a time, and yield the results in order.

    A task is code, or a mapping with `code` and perhaps `inputs`, `stdin`, `timeout`, `language`,
    `files` and `limits`. Tasks are drawn only as they are needed. Each begins in the state that the
    program `setup` leaves, or in that of the snapshot `start`. `ray` uses an existing cluster.
    `reuse` is that of `Pool`.
    """
    if isinstance(tasks, str | Mapping):  # Its characters or its keys would each be run.
        raise SandboxError("map takes many tasks. Give it a list, or use `run` for one program.")
    plan = make_plan(policy_or_default(policy), tools, language, tier, setup, start, reuse)

    def read(task: object) -> Task:
        for doubt in doubts(task):
            warnings.warn(f"in a task, {doubt}", stacklevel=1)
        return read_task(task, plan)

    early: dict[int, Result] = {}
    due = 0
    with closing(new_runner(plan, jobs, ray=ray)) as runner:
        checked = (read(task) for task in tasks)
        for position, result in as_finished(runner, checked, bounded_lead=True):
            early[position] = result
            while due in early:
                yield early.pop(due)
                due += 1
