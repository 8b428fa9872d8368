"""The limits that we poll, because the kernel does not hold them, and the lease behind them."""

from __future__ import annotations

import time

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.protocol import Lease

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.supervisor.quota import Quota
    from fumehood.sandbox.supervisor.run import Run
    from fumehood.sandbox.tiers.interface import Tier

_LEASE_SECONDS, _RENEW_AFTER = 0.1, 0.025


class PolledLimits:
    """For the loop. Each check returns the name of a limit that has been passed."""

    def __init__(self, tier: Tier, before: PolledLimits | None) -> None:
        """`before` watched the session's last worker."""
        self._tier, self._lease = tier, 0.0
        self.names = [*tier.approximate, *(["cpu_time"] if tier.policy.cpu_time else [])]
        self.quota: Quota | None = None
        spec = tier.worker.spec
        writable = [host for host, _, is_writable in spec.mounts if is_writable]
        if folders := [spec.scratch, *writable] if spec.scratch else writable:
            from fumehood.sandbox.supervisor import quota

            limits = {"disk": spec.disk, "files": spec.files}
            self.quota = (before and before.quota) or quota.Quota(
                folders, tier.process_folders, limits, sees_every_write=tier.counts_every_write
            )
            self.quota.move(folders, tier.process_folders)
            self.names += limits

    def begin(self) -> None:
        if self.quota and not self._tier.has_jobs:  # With jobs it is counting already.
            self.quota.begin()
        self._tier.meter.begin()

    def look(self) -> str | None:
        self._tier.meter.read()
        return self._tier.exceeded() or (self.quota.look() if self.quota else None)

    def last_look(self, run: Run, renew: Callable[[], None], *, was_stopped: bool) -> str | None:
        """The program may have passed a limit just before it ended. `renew` renews the lease."""
        limit = self._tier.exceeded(final=True) or ("output" if run.output.overflowed else None)
        if self.quota and not self._tier.has_jobs:
            limit = self.quota.end(settle=not (limit or was_stopped)) or limit
        elif self.quota and not (limit or was_stopped):
            limit = self.quota.look()
            while self.quota.paused:
                renew()  # The jobs wait for the walk.
                limit = self.quota.look()
        return limit or self.out_of_cpu_time()

    def out_of_cpu_time(self) -> str | None:
        most = self._tier.policy.cpu_time
        return "cpu_time" if most and self._tier.meter.cpu_time > most else None

    @property
    def walking(self) -> bool:
        """Whether the guest waits for a walk of its folders, which the next look takes further."""
        return bool(self.quota and self.quota.paused)

    def renew_lease(self, run: Run | None, grant: Callable[[Lease], None]) -> None:
        if not self.names:
            return
        paused = self.walking or self._tier.jobs_must_wait or self._is_ahead_of_its_share(run)
        until = 0 if paused else time.monotonic() + _LEASE_SECONDS
        if abs(until - self._lease) > _RENEW_AFTER:
            self._lease = until
            grant(Lease(until=until))

    def _is_ahead_of_its_share(self, run: Run | None) -> bool:
        """Where the kernel does not hold `cpus`, the guest is paused until its share catches up."""
        if "cpus" not in self.names or not run or run.stopping:
            return False
        seconds = time.monotonic() - run.started
        return self._tier.meter.cpu_time > seconds * self._tier.policy._limit("cpus")
