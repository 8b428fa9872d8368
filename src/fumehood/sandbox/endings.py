"""The ways in which a run can end, and the status and exit code of each."""

from __future__ import annotations

from fumehood.sandbox.policy.limits import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy

_DEADLINE, _CANCELLED, _ABORTED, _LIMIT = 124, 130, 134, 137


class Ending(Exception):
    """Raised anywhere in a run to end it. The session lives on only where `survives` says so."""

    def __init__(
        self,
        status: str,
        exit_code: int,
        *,
        stopped_by: str | None = None,
        reason: str | None = None,
        value: object = None,
        survives: bool = False,
    ) -> None:
        self.status, self.exit_code = status, exit_code
        self.stopped_by, self.reason = stopped_by, reason
        self.value, self.survives = value, survives
        # The limit that was hit, whether or not it stopped the run.
        self.limit = None if stopped_by == "cancel" else stopped_by


def exited(exit_code: int, *, survives: bool, value: object = None) -> Ending:
    return Ending("error" if exit_code else "ok", exit_code, value=value, survives=survives)


def without_value(policy: Policy, exit_code: int) -> Ending:
    """The program itself went well, so a value that it never meant to return must not fail it."""
    ending = exited(exit_code, survives=True)
    ending.limit = "value_size"
    size = describe("value_size", policy.value_size)
    ending.reason = f"the value was left out: too deep, or over the limit value_size = {size}"
    return ending


def timed_out(seconds: float) -> Ending:
    reason = f"stopped at the limit timeout = {describe('timeout', seconds)}"
    return Ending("timeout", _DEADLINE, stopped_by="timeout", reason=reason)


def over_limit(policy: Policy, name: str, *, survives: bool = False) -> Ending:
    status = name if name in ("memory", "output") else "error"
    reason = f"stopped at the limit {name} = {describe(name, getattr(policy, name))}"
    return Ending(status, _LIMIT, stopped_by=name, reason=reason, survives=survives)


def cancelled() -> Ending:
    return Ending("error", _CANCELLED, stopped_by="cancel", reason="cancelled")


def crashed(reason: str) -> Ending:
    return Ending("crashed", _ABORTED, reason=reason)
