"""The events with which a run begins and ends. Loaded only where events are wanted."""

from __future__ import annotations

import hashlib
import os

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.policy.limits import describe

if TYPE_CHECKING:
    from fumehood.sandbox.broker.tools import Toolbox
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.supervisor.outcome import RunOutcome
    from fumehood.sandbox.tiers.interface import Tier
    from fumehood.sandbox.work import Work

    Event = tuple[str, dict[str, object]]

_OF_A_RESULT = (
    *("status", "exit_code", "stopped_by", "duration", "recovered", "cpu_time", "peak_memory"),
)


def start_fields(
    work: Work, seconds: float | None, tier: Tier, toolbox: Toolbox | None
) -> dict[str, object]:
    return {
        "language": tier.language,
        "code_sha256": hashlib.sha256(work.code.encode(errors="surrogatepass")).hexdigest(),
        "policy": tier.policy._summary() | {"timeout": seconds},
        "tools": list(toolbox.rules) if toolbox else [],
        "engine": tier.engine(),
        "walls": list(tier.worker.walls),
    }


def ending(policy: Policy, outcome: RunOutcome, result: Result, enforced: list[str]) -> list[Event]:
    events: list[Event] = []
    if outcome.limit:
        events.append(("limit", {"limit": outcome.limit, "reason": outcome.reason}))
    events += (limit_met(policy, limit) for limit in enforced)
    return [*events, ("end", {name: getattr(result, name) for name in _OF_A_RESULT})]


def limit_met(policy: Policy, limit: str) -> Event:
    reason = f"at the limit {limit} = {describe(limit, getattr(policy, limit))}"
    return "limit", {"limit": limit, "reason": reason}


def enforced_silently(tier: Tier) -> list[str]:
    """Limits that the kernel held without telling us, such as a full tmpfs. We look after."""
    room = os.fstatvfs(tier.worker.handles[1])
    full = {"disk": not room.f_bavail, "files": not room.f_favail}
    met = ({} if tier.worker.spec.scratch else full) | {"processes": tier.refused_forks()}
    return [name for name, is_met in met.items() if is_met]
