"""Polls the session's limits for as long as it has a job. All of it runs in the loop.

During a run the supervisor polls as well, and stops only the run.
"""

import os
import time

from fumehood._base import proc
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.supervisor.meter import Meter
from fumehood.sandbox.supervisor.supervisor import Supervisor
from fumehood.sandbox.tiers.native.jobs.memory_hog import kill_hog
from fumehood.sandbox.tiers.native.processes import Processes

# A guest that uses no processor time is looked at less often, though well within its lease.
_BUSY, _IDLE, _STAYS_BUSY, _IDLE_WALK = 0.01, 0.04, 0.1, 1.0
_UNPOLLED = 0.25  # Where the kernel holds every limit, we look only for the event log.
# A run that passes a polled limit is stopped first, which may spare the jobs.
_TIME_FOR_A_RUN_TO_END = 0.25
_OWN_TIMES = slice(11, 13)  # In /proc/PID/stat, counted from the field after the name.
_LARGEST_BURST = 0.1  # Seconds of its share of the processors that a guest can save up.


class JobLimits:
    def __init__(
        self,
        supervisor: Supervisor,
        policy: Policy,
        processes: Processes,
        meter: Meter,
        proc_folder: str,
    ) -> None:
        """`processes` and `meter` are ours alone, since each remembers its last reading."""
        self._supervisor, self._processes, self._meter = supervisor, processes, meter
        self._executor, self._memory = f"{proc_folder}/1", policy.memory
        self._polls_memory = "memory" in supervisor.approximate
        self._share = policy.cpus if "cpus" in supervisor.approximate else None
        self.cpu_time = 0.0  # What the guest has used between runs. A run pays for the rest.
        self.last_memory_kill = self._looked = self._busy_at = self._walked = self._credit = 0.0
        self._asked = self._executor_time = 0.0
        self._over_since: float | None = None

    @property
    def is_ahead_of_its_share(self) -> bool:
        return self._credit < 0

    @property
    def next_look(self) -> float:
        quota = self._supervisor.quota
        if quota and quota.paused:
            return self._looked
        if not self._supervisor.approximate:
            return self._looked + _UNPOLLED
        return self._looked + (_BUSY if self._looked - self._busy_at < _STAYS_BUSY else _IDLE)

    def begin(self) -> None:
        """For the first job."""
        if self._supervisor.quota and not self._supervisor.run:
            self._supervisor.quota.begin()
        self._processes.exceeded()  # What earlier runs did is not the jobs' doing.
        self._processes.refused_forks()
        self._meter.read()
        self._executor_time = self._read_executor_time()
        self._looked = self._busy_at = time.monotonic()
        self._credit, self._over_since = 0.0, None
        self._supervisor.renew_lease()

    def end(self, *, settle: bool) -> str | None:
        """After the last job. Returns a limit that it passed just before it ended."""
        quota = self._supervisor.quota
        return quota.end(settle=settle) if quota and not self._supervisor.run else None

    def look(self) -> str | None:
        """The name of a limit for which the jobs must be stopped."""
        self.read_meter()
        now, quota = self._looked, self._supervisor.quota
        limit = self.look_at_processes()
        due = now - self._busy_at < _STAYS_BUSY or now - self._walked > _IDLE_WALK
        if quota and not limit and (due or quota.paused):
            self._walked, limit = now, quota.look()
        self._supervisor.renew_lease()
        return limit

    def read_meter(self) -> None:
        before, now = self._meter.cpu_time, time.monotonic()
        self._meter.read()
        used, run = self._meter.cpu_time - before, self._supervisor.run
        executor, self._executor_time = self._executor_time, self._read_executor_time()
        if used > (now - self._looked) / 20 or run:  # Less is the executor, taking its leases.
            self._busy_at = now
        if not run:
            # Taking leases is not the guest's doing, and would add up to stop an idle server.
            self.cpu_time += used - max(self._executor_time - executor, 0)
        if self._share:
            earned = (now - self._looked) * self._share
            self._credit = min(self._credit + earned, _LARGEST_BURST * self._share) - used
        self._looked = now

    def look_at_processes(self) -> str | None:
        limit, now = self._processes.exceeded(), time.monotonic()
        if limit and not self._polls_memory:  # The kernel has killed the process that it blames.
            self.last_memory_kill = now
            return None
        self._over_since = (self._over_since or now) if limit else None
        waited = now - (self._over_since or now)
        if self._supervisor.run and waited <= _TIME_FOR_A_RUN_TO_END:
            return None
        if limit != "memory":
            return limit
        if kill_hog(self._processes.folders(), self._executor, self._memory):
            self.last_memory_kill = now
            return None
        return self._processes.exceeded()  # The one to blame may have ended while we looked for it.

    def held_by_the_kernel(self) -> set[str]:
        """The limits that the guest has met since we last asked, where nothing else says so."""
        met = {"processes"} if self._processes.refused_forks() else set()
        if self.last_memory_kill > self._asked:
            met.add("memory")
        self._asked = time.monotonic()
        return met

    def _read_executor_time(self) -> float:
        ticks = proc.stat(self._executor)[_OWN_TIMES]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
