"""The place of a session's worker. A restore or a recovery puts a new worker there."""

from __future__ import annotations

import time

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import NEVER
from fumehood.sandbox.supervisor.outcome import crashed, over_limit
from fumehood.sandbox.supervisor.supervisor import Supervisor
from fumehood.sandbox.supervisor.worker import Worker
from fumehood.sandbox.tiers.interface import make_tier

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.api.keeper import Keeper
    from fumehood.sandbox.broker.secrets import Vault
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.protocol import Message, Spec
    from fumehood.sandbox.snapshots.memory import BeforeCopying, MemoryImage
    from fumehood.sandbox.snapshots.snapshot import Snapshot, State
    from fumehood.sandbox.supervisor.outcome import RunOutcome
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.work import Work
    from fumehood.sandbox.workspace.interface import Workspace

VARIABLES_LOST = "the interpreter was restarted, so its variables are lost; the files are kept"
_OPEN_FILE_LOST = "a file that was open could not be opened again"


class WorkerSlot:
    """Its session's lock guards it. Other threads only read `tier` and `supervisor`."""

    def __init__(
        self,
        policy: Policy,
        tier: str,
        language: str,
        vault: Vault,
        snapshot: Snapshot | None,
        start: Callable[[Spec], Worker],
    ) -> None:
        self._policy, self._tier_name, self._language, self._vault = policy, tier, language, vault
        # A native session recovers in its executor, with no copy of its state.
        self._rolls_back = policy.recover and tier == "wasm"
        # During a run that may be undone: the state before it, or else why that cannot be had.
        self._before: State | str | None = None
        self._keeper: Keeper | None = None
        self._fit_until = (
            0.0 if policy.workspace else NEVER
        )  # Until when the worker may be passed on.
        self.workspace: Workspace | None = None
        if policy.workspace:
            from fumehood.sandbox.workspace.opening import open_workspace

            self.workspace = open_workspace(policy)
        try:
            self._fill(None if snapshot is None else self.state_in(snapshot), start, None)
        except BaseException:
            if self.workspace:
                self.workspace.close()
            raise

    @property
    def alive(self) -> bool:
        """Whether the worker lives, or a new one can take over from it."""
        if self.tier.worker.alive or not (self._rolls_back and self.tier.worker.is_ours):
            return self.tier.worker.alive
        keeper = self._keeper
        return keeper.has_memory_of(self._runs) if keeper else not self._runs

    def state_in(self, snapshot: Snapshot) -> State:
        """Raises unless a worker of this session can go on from there."""
        from fumehood.sandbox.snapshots.snapshot import state_of

        state, tier = state_of(snapshot), make_tier(self._tier_name, self._policy, self._language)
        self._check_tier()
        state.check_guest(self._language, tier.engine()["guest_sha256"])
        state.check_fits(self._policy)
        self._vault.exposed |= state.exposed
        return state

    def capture(self, before_copying: BeforeCopying | None = None) -> State:
        self._check_tier()
        self._keeping().capture_memory(self._runs, before_copying)
        return self._keeping().capture(self._runs)._replace(exposed=self._vault.exposed)

    def move_to(self, state: State) -> None:
        before = self.supervisor
        self._fill(state, self.another_worker, before)
        before.close(wait=False)

    def another_worker(self, spec: Spec) -> Worker:
        """From the same fork parent, and with a host folder as /tmp if this one needed that."""
        launcher, scratch = self.tier.worker.launcher, self.tier.worker.spec.scratch
        return Worker(spec._with(scratch=scratch and launcher.new_scratch()), launcher)

    def worker_for(self, image: MemoryImage) -> Worker:
        from fumehood.sandbox.api.keeper import spec_for

        return self.another_worker(spec_for(self.tier.spec, image))

    def prepare(self, work: Work) -> Message:
        """Get ready for a run, and return its order."""
        self._before = None
        if self._rolls_back and not (work.last and self.tier.worker.alive):
            try:
                state = self.capture()
            except SandboxError as error:
                self._before = str(error)
            else:
                if not self.tier.worker.alive:  # It was killed from outside, between two runs.
                    self.move_to(state)
                self._before = None if work.last else state
        elif self._keeper and self.tier.worker.alive and not work.last:
            try:
                self._move_if_cheaper()  # Then later snapshots share what earlier ones copied.
            except SandboxError:
                pass  # It goes on where it is.
        order = self.tier.order(work, self._vault.placeholders, self._runs + 1)
        return self._keeper.with_resume(order, self._runs) if self._keeper else order

    def execute(self, run: Run) -> RunOutcome:
        self._runs += 1
        fit, self._fit_until = self._fit_until, 0.0
        if self.workspace:
            return self._execute_in(self.workspace, run)
        outcome = self.supervisor.execute(run)
        if fit and outcome.survives and not (outcome.stopped_by or outcome.limit):
            # After a last run the fork parent still has its order to kill the worker.
            self._fit_until = run.deadline if run.work.last else NEVER
        return outcome

    def recover(self, run: Run, outcome: RunOutcome) -> RunOutcome:
        """With `recover`: keep the memory that a run has left, or go back to before the run."""
        if run.variables_lost and outcome.survives:  # Or else its files are lost too.
            return _with_note(outcome, VARIABLES_LOST)
        if not self._rolls_back:
            kept = outcome.survives and bool(outcome.stopped_by) and not run.work.last
            return outcome._with(recovered=True) if kept and self._policy.recover else outcome
        before, self._before = self._before, None
        if before is None:
            return outcome
        try:
            if outcome.survives and not outcome.stopped_by:
                # Now and not before the next run, since the worker may be killed while it waits.
                self._capture_memory_after(run)
                if run.cpu_time <= self._policy._limit("cpu_time"):
                    self._move_if_cheaper()
                    return outcome
                self.tier.kill()
                outcome = over_limit(self._policy, "cpu_time")
        except SandboxError as error:
            if self.tier.worker.alive:
                return outcome  # The next run tries again.
            outcome = crashed(str(error))
        try:
            if isinstance(before, str):
                raise SandboxError(before)
            self.move_to(before)
        except SandboxError as error:
            return _with_note(outcome, f"it could not be recovered: {error}")
        outcome = outcome._with(survives=True, recovered=True)
        return _with_note(outcome, _OPEN_FILE_LOST) if before.open_files.lost else outcome

    def pass_on(self) -> None:
        """Let the worker serve another sandbox, if it may and every run here has ended normally."""
        if time.monotonic() < self._fit_until and self.tier.worker.is_ours:
            self.supervisor.loop.close()
            self.tier.worker.pass_on(leased=bool(self.supervisor.approximate))

    def close(self, *, wait: bool) -> None:
        self.supervisor.close(wait=wait or bool(self.workspace))
        if self.workspace:
            self.workspace.close()
        self._keeper = self._before = None  # What they hold may count against the snapshots' limit.

    def _execute_in(self, workspace: Workspace, run: Run) -> RunOutcome:
        with workspace.in_use():
            outcome = self.supervisor.execute(run)
        if notices := workspace.take_notices():
            survives = outcome.survives and self.tier.worker.alive
            return _with_note(outcome._with(survives=survives), notices)
        return outcome

    def _capture_memory_after(self, run: Run) -> None:
        """The guest may run code of its choice meanwhile, so that counts as the run's."""
        keeper = self._keeping()
        before = keeper.cpu_time
        try:
            keeper.capture_memory(self._runs)
        finally:
            run.cpu_time += keeper.cpu_time - before

    def _move_if_cheaper(self) -> None:
        if self._keeper and self._keeper.worth_moving and self._keeper.has_memory_of(self._runs):
            self.move_to(self.capture())
            self._keeping().reseed = False  # The guest must not be able to tell.

    def _fill(
        self, state: State | None, start: Callable[[Spec], Worker], before: Supervisor | None
    ) -> None:
        """Get a worker, fresh or in that state. If this raises, nothing has changed."""
        tier = make_tier(self._tier_name, self._policy, self._language)
        if self.workspace:
            tier.spec = self.workspace.fit(tier.spec)
        if state:
            from fumehood.sandbox.api.keeper import Keeper, spec_for

            tier.spec = spec_for(tier.spec, state.memory)
        tier.start(start(tier.spec))
        supervisor = None
        try:
            if self._policy.secrets and tier.worker.launcher.forked:
                raise SandboxError("secrets need a fork parent that is a fresh interpreter")
            supervisor = Supervisor(tier, before)
            self._keeper = Keeper(tier, supervisor, self._vault, state) if state else None
        except BaseException as error:
            (supervisor or tier).close(wait=False)
            if isinstance(error, OSError):
                raise SandboxError(f"cannot start a sandbox: {error.strerror}") from None
            raise
        # The runs that the guest's state has seen, those before its snapshot included.
        self.tier, self.supervisor, self._runs = tier, supervisor, state.runs if state else 0
        if self.workspace:
            self.workspace.attach(tier.worker, lambda: tier.has_jobs)

    def _keeping(self) -> Keeper:
        if self._keeper is None:
            from fumehood.sandbox.api.keeper import Keeper

            self._keeper = Keeper(self.tier, self.supervisor, self._vault, None)
        return self._keeper

    def _check_tier(self) -> None:
        if self._tier_name != "wasm":
            raise SandboxError(
                "the native tier has no snapshots, as its guests are real processes. Use the "
                "WebAssembly tier, or set `recover` in the policy to outlast a run that is stopped."
            )


def _with_note(outcome: RunOutcome, note: str) -> RunOutcome:
    return outcome._with(reason=f"{outcome.reason}; {note}" if outcome.reason else note)
