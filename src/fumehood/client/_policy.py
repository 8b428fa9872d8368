"""Turns the caller's policy into a request to narrow the daemon's."""

from collections.abc import Mapping
from typing import Any

from fumehood.client._connection import Endpoint
from fumehood.client._shapes import is_amount
from fumehood.sandbox.errors import PolicyError
from fumehood.sandbox.policy.limits import LIMITS, OPTIONAL_LIMITS
from fumehood.sandbox.policy.model import KEYS, WORKSPACE_KEYS, Policy

AnyPolicy = Policy | Mapping[str, Any] | None

_NARROWED = {*LIMITS, *OPTIONAL_LIMITS, *WORKSPACE_KEYS, "recover", "allow_hosts", "tools"}
_LATER_LIMITS = ("concurrent_calls", "approval_timeout")  # The first release's daemon has neither.
# Any other key is refused, so that one which is new to the policy is never dropped in silence.
_OPERATORS_KEYS = [
    key for key in KEYS if key not in {*_NARROWED, "packages", "env", "allow_native"}
]


def narrowing(policy: AnyPolicy, endpoint: Endpoint, own_tools: list[str]) -> dict[str, Any]:
    """A mapping changes only its own keys. A `Policy` grants nothing that it does not name."""
    if policy is None or isinstance(policy, Mapping):
        return dict(policy or {})
    if not isinstance(policy, Policy):
        raise PolicyError(f"expected a Policy or a mapping, not {type(policy).__name__}")
    _refuse_what_cannot_be_sent(policy)
    offer = {"policy": {name + "?" * (name in _LATER_LIMITS): is_amount for name in LIMITS}}
    ceiling = endpoint.json("GET", "/v1/policy", shape=offer)["policy"]
    limits: dict[str, Any] = {}
    for name, (_, default, *_) in LIMITS.items():
        # A limit that the caller never thought about must not be an error under a low ceiling.
        amount = getattr(policy, name)
        unsaid = amount == default or name in policy._defaulted
        if not unsaid:
            limits[name] = amount
        elif name in ceiling:
            limits[name] = min(amount, ceiling[name])
    for name in OPTIONAL_LIMITS:
        if getattr(policy, name):
            limits[name] = getattr(policy, name)
    if policy.recover or ceiling.get("recover"):
        limits["recover"] = policy.recover
    if policy.workspace:
        limits |= {key: getattr(policy, key) for key in WORKSPACE_KEYS}
    elif ceiling.get("workspace"):
        limits["workspace"] = False
    return limits | {
        "mounts": [],
        "allow_hosts": [str(rule) for rule in policy.allow_hosts],
        "tools": own_tools if policy.tools is None else [rule.name for rule in policy.tools],
        "packages": list(policy.packages),
        "env": policy.env,
    }


def _refuse_what_cannot_be_sent(policy: Policy) -> None:
    found = [key for key in _OPERATORS_KEYS if getattr(policy, key)]
    if any(rule.limited for rule in policy.allow_hosts):
        found.append("the methods and paths of allow_hosts")
    for rule in policy.tools or ():
        if rule.function or rule.max_calls or rule.approve or rule.arguments is not None:
            found.append(f"the rules of tools.{rule.name}")
    if found:
        raise PolicyError(
            f"only a daemon's operator can set {found[0]}. Put that in the policy of "
            "`fumehood serve`."
        )
