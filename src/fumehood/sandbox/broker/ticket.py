"""The broker's decision on one question."""

from collections.abc import Callable

from fumehood.sandbox.broker.errand import Errand
from fumehood.sandbox.policy.limits import describe
from fumehood.sandbox.policy.model import Policy


class Denied(Exception):
    """The policy refuses. The arguments are the rule's key, and a message that names it."""


class Failed(Exception):
    """What the policy allowed did not work."""


def over(policy: Policy, limit: str) -> Denied:
    return Denied(limit, f"over the limit {limit} = {describe(limit, getattr(policy, limit))}")


class Ticket:
    """One question's place in the event log, which gets exactly one decision for it."""

    def __init__(self, kind: str, errand: Errand, record: Callable[..., None]) -> None:
        self.errand = errand
        self.facts: dict[str, object] = {}
        self._kind, self._record = kind, record
        self._decided = False

    def allow(self) -> None:
        """Call this before acting. It raises if the run is over, or the event was not written."""
        self._write(self._kind, decision="allow")

    def deny(self, rule: str, reason: str) -> None:
        # After an allowed action, a refusal can only be of an answer that is too large.
        if self._decided:
            self._write("limit", limit=rule, reason=reason)
        else:
            self._write(self._kind, decision="deny", rule=rule, reason=reason)

    def _write(self, event: str, **fields: object) -> None:
        self._decided = True
        self.errand.while_wanted(lambda: self._record(event, **fields, **self.facts))
