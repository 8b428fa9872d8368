"""Takes a guest's questions in one run, counts them, and records each decision."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fumehood.sandbox import endings
from fumehood.sandbox.broker.errand import Answer, Errand
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.broker.ticket import Denied, Failed, Ticket, over
from fumehood.sandbox.broker.tools import Toolbox
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.process.worker import ProtocolError

if TYPE_CHECKING:
    from fumehood.sandbox.broker.http import Gateway

Handler = Callable[[dict[str, Any], Ticket], Answer]

# By the kind of question: the limits on their number and on the size of each.
_LIMITS = {"tool": ("tool_calls", "tool_size"), "http": ("requests", "request_size")}
# A guest that keeps asking past its budget is stopped, or it could fill the event log.
_GRACE = 100
_LONGEST_MESSAGE = 2000


class Door:
    def __init__(
        self, policy: Policy, toolbox: Toolbox, vault: Vault, record: Callable[..., None]
    ) -> None:
        self._policy, self._toolbox, self._vault, self._record = policy, toolbox, vault, record
        self._asked = {kind: itertools.count(1) for kind in _LIMITS}
        self._one_tool_at_a_time = threading.Lock()
        self._calls: Counter[str] = Counter()
        self._gateway: Gateway | None = None

    def take(self, question: dict[str, Any]) -> Errand:
        """Start on an answer, in a thread."""
        if question.get("op") not in tuple(_LIMITS):
            raise ProtocolError("an unknown question")
        return Errand(lambda errand: self.answer(question, errand))

    def answer(
        self, question: dict[str, Any], errand: Errand, handle: Handler | None = None
    ) -> Answer:
        """Safe from several threads. Raises `Ending` if the guest must be stopped instead.

        `handle` stands in for the usual work, once the question is within the limits.
        """
        kind = question["op"]
        budget, size = _LIMITS[kind]
        beyond = next(self._asked[kind]) - getattr(self._policy, budget)
        if beyond > _GRACE:
            raise endings.over_limit(self._policy, budget)
        ticket = Ticket(kind, errand, self._record)
        subject = "name" if kind == "tool" else "url"
        ticket.facts[subject] = _without_query(question.get(subject))
        try:
            if beyond > 0:
                raise over(self._policy, budget)
            # A guest's own library says so, where sending the whole would end its session.
            if question.get("oversized"):
                raise over(self._policy, size)
            answer = (handle or self._handle)(question, ticket)
        except Denied as denial:
            rule, reason = denial.args[0], self._shorten(denial.args[1])
            ticket.deny(rule, reason)
            answer = {"error": reason, "denied": True}
        except Failed as failure:
            timeout = isinstance(failure.__cause__, TimeoutError)
            answer = {"error": self._shorten(str(failure)), "denied": False, "timeout": timeout}
        return answer

    def _handle(self, question: dict[str, Any], ticket: Ticket) -> Answer:
        if question["op"] == "tool":
            with self._one_tool_at_a_time:
                return self._toolbox.call(question, ticket, self._calls, self._vault)
        if self._gateway is None:
            from fumehood.sandbox.broker.http import Gateway

            self._gateway = Gateway(self._policy, self._vault)
        return self._gateway.request(question, ticket)

    def _shorten(self, message: str) -> str:
        scrubbed: str = self._vault.scrub_data(message)
        return scrubbed[:_LONGEST_MESSAGE]


def _without_query(subject: object) -> str | None:
    """A tool's name or a URL for the log. A query may carry the user's data."""
    return subject.partition("?")[0][:_LONGEST_MESSAGE] if isinstance(subject, str) else None
