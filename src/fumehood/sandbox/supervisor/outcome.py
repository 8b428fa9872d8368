"""The ways in which a run can end, and the status and exit code of each."""

from __future__ import annotations

from fumehood._base.startup import TYPE_CHECKING, Record
from fumehood.sandbox import protocol, values
from fumehood.sandbox.policy.limits import describe
from fumehood.sandbox.protocol import ProtocolError

if TYPE_CHECKING:
    from typing import Any

    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.supervisor.run import Run

_DEADLINE, _CANCELLED, _ABORTED, _LIMIT = 124, 130, 134, 137
_LONGEST_REASON = 300
UNMEASURED = "unmeasured"  # In place of a limit's name. It counts as passing `files`.


class RunOutcome(Record):
    status: str
    exit_code: int
    stopped_by: str | None = None
    reason: str | None = None
    value: object = None
    limit: str | None = None  # The limit that was hit, whether or not it stopped the run.
    survives: bool = False  # Whether the session can go on.
    recovered: bool = False  # Whether the session kept its state, although the run was stopped.
    lost: bool = False  # Whether the fault was the host's, so that another try may succeed.

    def with_note(self, note: str) -> RunOutcome:
        return self._with(reason=f"{self.reason}; {note}" if self.reason else note)


def exited(exit_code: int, **fields: Any) -> RunOutcome:
    return RunOutcome(status="error" if exit_code else "ok", exit_code=exit_code, **fields)


_WENT_WELL = exited(0, survives=True)


def reported(report: protocol.Report, run: Run, policy: Policy) -> RunOutcome:
    """From the message with which a worker ends a run."""
    if isinstance(report, protocol.Finished) and report.id == run.order.id:
        return finished(policy, report.body)
    if isinstance(report, protocol.Exited):
        if not (report.body.isdigit() and len(report.body) <= 3 and int(report.body) <= 255):
            raise ProtocolError("a bad status")
        return exited(int(report.body), survives=run.variables_lost)
    if isinstance(report, protocol.OutOfMemory):
        return over_limit(policy, "memory")
    if isinstance(report, protocol.Trapped):
        cause = report.body[:_LONGEST_REASON].decode(errors="replace")
        return crashed(f"the guest crashed: {cause}")
    raise ProtocolError("a message out of turn")


def finished(policy: Policy, body: bytes) -> RunOutcome:
    """From the guest's own account of how its program ended."""
    if body == b'{"exit_code":0}':  # The usual one needs no parser.
        return _WENT_WELL
    account = read_table(body)
    if account.get("out_of_memory"):
        return over_limit(policy, "memory")._with(survives=True)
    exit_code, value = read_number(account, "exit_code", 255), account.get("value")
    too_large = value is not None and len(values.encode(value)) > policy.value_size
    if not (too_large or account.get("value_too_large")):
        return exited(exit_code, value=value, survives=True)
    # The program itself went well, so a value that it never meant to return must not fail it.
    if account.get("value_keys_clash"):
        reason = "the value was left out: two keys of a table in it are the same text in JSON"
        return exited(exit_code, reason=reason, survives=True)
    size = describe("value_size", policy.value_size)
    reason = f"the value was left out: too deep, or over the limit value_size = {size}"
    return exited(exit_code, limit="value_size", reason=reason, survives=True)


def timed_out(seconds: float) -> RunOutcome:
    return _stopped("timeout", _DEADLINE, "timeout", seconds)


def over_limit(policy: Policy, name: str) -> RunOutcome:
    if name == UNMEASURED:
        why = "a new folder that its owner cannot read, or that lies too deep, cannot be measured"
        outcome = over_limit(policy, "files")
        return outcome._with(reason=f"{outcome.reason}: {why}")
    if name == "cpu_time":
        return _stopped("timeout", _DEADLINE, name, policy._limit(name))
    status = name if name in ("memory", "output") else "error"
    return _stopped(status, _LIMIT, name, getattr(policy, name))


def cancelled() -> RunOutcome:
    return RunOutcome(status="error", exit_code=_CANCELLED, stopped_by="cancel", reason="cancelled")


def crashed(reason: str) -> RunOutcome:
    return RunOutcome(status="crashed", exit_code=_ABORTED, reason=reason)


def leftovers_killed(count: int) -> str:
    if count == 1:
        return "1 process that it left running was killed"
    return f"{count} processes that it left running were killed"


def _stopped(status: str, exit_code: int, limit: str, amount: float) -> RunOutcome:
    why = f"stopped at the limit {limit} = {describe(limit, amount)}"
    return RunOutcome(status=status, exit_code=exit_code, stopped_by=limit, limit=limit, reason=why)


def read_table(body: bytes) -> dict[str, Any]:
    """A JSON object from the guest."""
    try:
        table = values.decode(body)
    except (ValueError, RecursionError):
        raise ProtocolError("a message that is not JSON of a bounded depth") from None
    if not isinstance(table, dict):
        raise ProtocolError("a message that is not a JSON object")
    return table


def read_number(table: dict[str, Any], key: str, most: int) -> int:
    number = table.get(key)
    if type(number) is not int or not 0 <= number <= most:
        raise ProtocolError(f"a bad {key}")
    return number
