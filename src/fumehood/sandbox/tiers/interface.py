"""What a tier must provide. A session has one, which holds its worker."""

from __future__ import annotations

from fumehood._base.errors import suggestion
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import SandboxError, require_linux
from fumehood.sandbox.protocol import StartFailure
from fumehood.sandbox.supervisor.worker import Worker

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.protocol import Lease, Message, Report, Spec
    from fumehood.sandbox.supervisor.meter import Meter
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.supervisor.supervisor import Supervisor
    from fumehood.sandbox.work import Work

# By tier: its languages.
LANGUAGES = {"wasm": ("python", "javascript", "typescript"), "native": ("python", "shell")}
# Enough for a damaged package, a damaged cache, no namespaces and one lost fork parent.
_ATTEMPTS = 5
_NEEDS = {
    "landlock": "Landlock needs Linux 5.13 or later, with `landlock` in the kernel's `lsm=` list",
    "seccomp": "seccomp needs a kernel with CONFIG_SECCOMP_FILTER",
}


class Tier:
    spec: Spec  # For a worker that fits the policy.
    worker: Worker  # Once `start` has returned.
    meter: Meter  # The same.
    # How long after the deadline the fork parent kills the worker, if we have not ended the run.
    grace: float
    # Whether a `Stop` message can end a run and spare the session.
    stops_on_request: bool
    # Whether the counters of its processes show every byte that the guest has written.
    counts_every_write: bool
    # The limits that `exceeded` polls, because the kernel does not hold them.
    approximate: tuple[str, ...] = ()

    def __init__(self, policy: Policy, language: str) -> None:
        self.policy, self.language = policy, language

    def start(self, worker: Worker) -> None:
        """Wait until the walls of `worker` are up, or those of one that takes its place."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                worker.wait_ready()
                if not worker.alive:
                    raise StartFailure("lost", "the worker died before it was used")
                self.worker = worker
                return
            except BaseException as failure:
                worker.close()
                if not isinstance(failure, StartFailure):
                    raise
                step, cause, failed = failure.step, failure.cause, worker.spec
                # A worker that was lost may have had a scratch folder, which has gone with it.
                spec = failed._with(scratch=None) if step == "lost" else None
                if not attempts_left or not (spec := spec or self.way_round(worker, failure)):
                    break
            worker = Worker(spec, worker.launcher)
        if step in _NEEDS:
            raise SandboxError(
                f"refusing to run without a wall: {_NEEDS[step]} (here: {cause}). To run without "
                "it, pass --unsafe-allow-missing-walls, or set unsafe_allow_missing_walls in the "
                "policy."
            )
        raise SandboxError(f"cannot start a sandbox: {cause}")

    def way_round(self, failed: Worker, failure: StartFailure) -> Spec | None:
        """The spec to try next, if there is one."""
        raise NotImplementedError

    def engine(self) -> dict[str, str]:
        """What runs the guest, for the event log: at least a `name` and a `version`."""
        raise NotImplementedError

    def order(self, work: Work, placeholders: dict[str, str], number: int) -> Message:
        """The message that asks for `work`, as the session's run with that number."""
        raise NotImplementedError

    def begin(self, run: Run, supervisor: Supervisor) -> None:
        """Send the run's order, and have the loop watch whatever else it needs."""
        raise NotImplementedError

    def end(self, supervisor: Supervisor) -> None:
        """Undo `begin`. It may be called twice."""

    def keeps_leftovers(self, work: Work) -> bool:
        """Whether what `work` leaves running goes on, as a job."""
        return False

    def take_report(self, report: Report, run: Run | None) -> bool:
        """Returns whether that was a report of this tier's own, which it has seen to."""
        return False

    @property
    def has_jobs(self) -> bool:
        """Whether something of the guest's goes on between runs."""
        return False

    @property
    def jobs_must_wait(self) -> bool:
        """Whether they have had more than their share of the processors."""
        return False

    def lease(self, lease: Lease, supervisor: Supervisor) -> None:
        """Pass the lease to whoever can pause the guest."""
        raise NotImplementedError

    def process_folders(self) -> list[str]:
        """The folder in /proc of each of the guest's processes."""
        raise NotImplementedError

    def exceeded(self, *, final: bool = False) -> str | None:
        """The name of a limit that has been passed since the last look."""
        raise NotImplementedError

    def refused_forks(self) -> bool:
        """Whether the kernel has refused the guest a process since we last asked."""
        return False

    def explain(self, run: Run, exit_code: int, met: list[str]) -> str | None:
        """The rule that made a program fail, if one shows. It has `met` these limits."""
        return None

    def kill(self) -> None:
        """End the worker, and return once nothing of the guest's is running."""
        self.worker.kill()

    def close(self, *, wait: bool) -> None:
        self.worker.close(wait=wait)


def make_tier(name: str, policy: Policy, language: str) -> Tier:
    require_linux()
    if name not in LANGUAGES:
        raise SandboxError(f"{name!r} is not a tier. {suggestion(name, tuple(LANGUAGES))}")
    if language not in LANGUAGES[name]:
        where = "the sandbox" if name == "wasm" else "the native tier"
        advice = suggestion(language, LANGUAGES[name])
        raise SandboxError(f"{language!r} is not a language of {where}. {advice}")
    module = __import__(f"fumehood.sandbox.tiers.{name}.tier", fromlist=["TIER"])
    tier: Tier = module.TIER(policy, language)
    return tier
