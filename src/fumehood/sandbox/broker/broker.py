"""Takes a guest's requests in one run, counts them, and records each decision."""

import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fumehood.sandbox import values
from fumehood.sandbox.broker.messages import Refusal, Reply, Request, ToolCall, read_request
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.broker.signatures import BadArguments
from fumehood.sandbox.broker.task import BrokerTask, BudgetSpent, Decision, Denied, Failed, over
from fumehood.sandbox.broker.tools import Toolbox, ToolCalls
from fumehood.sandbox.policy.model import Policy

if TYPE_CHECKING:
    from fumehood.sandbox.broker.http import Gateway

# By the kind of request: the limits on their number and on the size of each.
_LIMITS = {"tool": ("tool_calls", "tool_size"), "http": ("requests", "request_size")}
# A guest that keeps asking past its budget is stopped, or it could fill the event log.
_GRACE = 100
_LONGEST_MESSAGE = 2000


class Broker:
    def __init__(
        self,
        policy: Policy,
        toolbox: Toolbox,
        vault: Vault,
        record: Callable[..., None],
        move_deadline: Callable[[float], None],
    ) -> None:
        """`move_deadline` gives the run that many more seconds, or takes them back."""
        self.policy, self._vault, self._record = policy, vault, record
        self._tool_calls = ToolCalls(toolbox, vault, move_deadline)
        self._asked = {kind: itertools.count(1) for kind in _LIMITS}
        self._one_call_tool_at_a_time = threading.Lock()
        self.places = threading.Semaphore(policy.concurrent_calls)
        self._gateway: Gateway | None = None
        self._making_the_gateway = threading.Lock()
        # Many native programs print only "403" or "connection reset", so a failed run repeats this.
        self.last_refusal: str | None = None

    def note_refusal(self, message: str) -> None:
        self.last_refusal = self._vault.for_caller().scrub_data(
            f"the last request that failed was to {message}"
        )

    @property
    def gateway(self) -> "Gateway":
        from fumehood.sandbox.broker.http import Gateway

        with self._making_the_gateway:
            self._gateway = self._gateway or Gateway(self.policy, self._vault)
        return self._gateway

    def prepare(self, table: dict[str, Any]) -> Callable[[BrokerTask], bytes]:
        """The work of answering a WebAssembly guest's request, as JSON."""
        request = read_request(table)
        return lambda task: values.encode(vars(self.answer(request, task)))

    def answer(
        self, request: Request, task: BrokerTask, act: Callable[[Decision], None] | None = None
    ) -> Reply | None:
        """Safe from several threads. Raises `BudgetSpent` if the guest must be stopped instead.

        `act` stands in for the usual work, once the request is within the limits. It sends its own
        reply, so only a refusal is returned.
        """
        if isinstance(request, ToolCall):
            kind, subject = "tool", {"name": _without_query(request.name)}
        else:
            kind, subject = "http", {"url": _without_query(request.url)}
        budget, size = _LIMITS[kind]
        beyond = next(self._asked[kind]) - getattr(self.policy, budget)
        if beyond > _GRACE:
            raise BudgetSpent(budget)
        decision = Decision(kind, task, self._record)
        decision.facts.update(subject)
        try:
            if beyond > 0 or request.oversized:
                raise over(self.policy, budget if beyond > 0 else size)
            if act:
                act(decision)
                return None
            with self.places:
                return self._act(request, decision)
        except BadArguments as mistake:
            reason = str(mistake)[:_LONGEST_MESSAGE]
            if not decision.made:  # A daemon's client checks types only once it has the call.
                decision.deny(f"tools.{subject['name']}.signature", reason)
            return Refusal(error=reason, denied=False, timeout=False, bad_arguments=True)
        except Denied as denial:
            # It quotes only the guest and the policy. Scrubbing it would check the guest's guesses.
            rule, reason = denial.args[0], denial.args[1][:_LONGEST_MESSAGE]
            decision.deny(rule, reason)
            return Refusal(error=reason, denied=True, timeout=False)
        except Failed as failure:
            timeout = isinstance(failure.__cause__, TimeoutError)
            return Refusal(error=str(failure)[:_LONGEST_MESSAGE], denied=False, timeout=timeout)

    def _act(self, request: Request, decision: Decision) -> Reply:
        if isinstance(request, ToolCall):
            if request.positional is not None:
                return self._tool_calls.call(request, decision)
            with self._one_call_tool_at_a_time:
                return self._tool_calls.call(request, decision)
        return self.gateway.request(request, decision)


def _without_query(subject: object) -> str | None:
    """A tool's name or a URL for the log. A query may carry the user's data."""
    return subject.partition("?")[0][:_LONGEST_MESSAGE] if isinstance(subject, str) else None
