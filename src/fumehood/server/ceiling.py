"""The operator's policy as a ceiling. Pure: no path that a client names is ever looked up."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from fumehood._base.errors import FumehoodError
from fumehood._base.tables import KeyPath
from fumehood.sandbox.errors import PolicyError
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.policy.hosts import HostRule, read_destination
from fumehood.sandbox.policy.limits import ALL_LIMITS, describe, read_limit
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.mounts import Mount, within
from fumehood.sandbox.policy.tools import ToolRule, open_rule
from fumehood.server.refusal import Refusal

_TOP = ARGUMENTS / "policy"
_MOST_INTERNATIONAL_HOSTS = 64  # Each is slow to encode, and the event loop waits.


def narrow(
    ceiling: Policy,
    asked: Mapping[str, Any],
    own_tools: Collection[str] = (),
    *,
    approves: bool = False,
) -> Policy:
    """`ceiling` with the keys of `asked` tightened, for a client that brings `own_tools`."""
    try:
        changes = {key: _narrow_key(ceiling, key, asked[key]) for key in asked if key != "tools"}
        if ceiling.tools or own_tools or asked.get("tools"):
            changes["tools"] = _tools(ceiling, asked.get("tools"), own_tools, approves)
        return ceiling._narrowed(changes) if changes else ceiling
    except PolicyError as error:
        raise Refusal("request", str(error)) from None


def for_user(operators: Policy, name: str, table: object, at: KeyPath) -> Policy:
    """A user's ceiling: the operator's policy, narrowed by that user's table of the tokens file."""
    given = at.table(table, (*ALL_LIMITS, *_READERS, "tools", "recover", "allow_native"))
    native = (at / "allow_native").flag(given.pop("allow_native", operators.allow_native))
    if native and not operators.allow_native:
        raise (at / "allow_native").error("the operator's policy does not allow it")
    policy = operators._for_user(name, allow_native=native)
    for key, value in given.items():
        if key in ALL_LIMITS:
            read_limit(key, value, at)
        elif key == "env":
            value = (at / key).names(value)
        elif key == "review":
            (at / key).flag(value)
        elif key not in ("recover", "workspace"):
            value = [where.text(each) for where, each in (at / key).items(value)]
        try:
            # Unlike a request's, these tools include those that need a client to bring or approve.
            kept = _tools(policy, value, value, True) if key == "tools" else None
            policy = policy._narrowed(
                {key: _narrow_key(policy, key, value) if kept is None else kept}
            )
        except FumehoodError as error:
            problem = str(error).removeprefix(f"{key}: ").removeprefix(f"policy.{key}: ")
            raise (at / key).error(problem.replace("A request", "A user's policy")) from None
    return policy


def limit(ceiling: Policy, name: str, value: object, top: KeyPath = _TOP) -> float:
    amount, most = read_limit(name, value, top), ceiling._limit(name)
    if amount > most:
        raise _wider(
            name, f"{describe(name, amount)} is above the ceiling of {describe(name, most)}"
        )
    return amount


def public(policy: Policy) -> dict[str, Any]:
    """What a client may know of a policy. Keys are listed one by one, so a new one stays hidden."""
    return {name: getattr(policy, name) for name in ALL_LIMITS} | {
        "recover": policy.recover,
        "mounts": [{"guest": each.guest, "writable": each.writable} for each in policy.mounts],
        "workspace": policy.workspace,  # The guest sees it at this path.
        "review": policy.review,
        "allow_hosts": [
            {"host": str(rule), "methods": rule.methods, "paths": rule.paths}
            for rule in policy.allow_hosts
        ],
        "tools": None if policy.tools is None else [rule.name for rule in policy.tools],
        "packages": list(policy.packages),
        "env": sorted(policy.env),
        "secrets": [secret.name for secret in policy.secrets],
        "allow_native": policy.allow_native,
    }


def _narrow_key(ceiling: Policy, key: str, value: Any) -> object:
    if key == "recover":
        return value
    if key in ALL_LIMITS:
        return limit(ceiling, key, value)
    if key not in _READERS:  # So a key that is new to the policy is the operator's alone.
        raise Refusal("policy", f"policy.{key:.100}: only the operator can set it")
    return _READERS[key](ceiling, value)


def _wider(key: str, problem: str) -> Refusal:
    return Refusal("policy", f"{key}: {problem}. A request can only narrow the operator's policy.")


def _absent(key: str, name: str, granted: Collection[str]) -> Refusal:
    return _wider(key, f"{name!r:.100} is not granted (granted: {', '.join(granted) or 'none'})")


def _mounts(ceiling: Policy, names: list[str]) -> tuple[Mount, ...]:
    """Each is named by the guest's path, and `:ro` takes away the right to write."""
    granted = [mount.guest for mount in ceiling.mounts]
    kept = {name.removesuffix(":ro") for name in names}
    for name in sorted(kept):
        if name not in granted:
            raise _absent("mounts", name, granted)
        # An inner mount hides whatever the outer one has at that path.
        if inner := [each for each in granted if within(each, name) and each not in kept]:
            raise _wider("mounts", f"{name} comes only together with {inner[0]}")
    return tuple(
        mount._with(writable=mount.writable and f"{mount.guest}:ro" not in names)
        for mount in ceiling.mounts
        if mount.guest in kept
    )


def _hosts(ceiling: Policy, names: list[str]) -> tuple[HostRule, ...]:
    """Each keeps the methods and paths of the rules that it falls under."""
    rules: list[HostRule] = []
    if sum(not name.isascii() for name in names) > _MOST_INTERNATIONAL_HOSTS:
        raise PolicyError(
            f"allow_hosts: over {_MOST_INTERNATIONAL_HOSTS} are not ASCII. Give their xn-- forms."
        )
    for name in dict.fromkeys(names):
        wanted = read_destination(name, _TOP / "allow_hosts")
        found = [
            rule._with(host=wanted.host, ports=ports)
            for rule in ceiling.allow_hosts
            if (ports := tuple(port for port in wanted.ports if rule.covers(wanted.host, port)))
        ]
        if not found:
            raise _absent("allow_hosts", name, [str(rule) for rule in ceiling.allow_hosts])
        rules += found
    return tuple(rules)


def _packages(ceiling: Policy, names: list[str]) -> tuple[str, ...]:
    for name in names:
        if name not in ceiling.packages:
            raise _absent("packages", name, ceiling.packages)
    return tuple(dict.fromkeys(names))


def _env(ceiling: Policy, added: dict[str, str]) -> dict[str, str]:
    """This grants nothing: a guest could set its own variables."""
    for secret in ceiling.secrets:
        if secret.name in added:
            raise _wider("env", f"{secret.name} is the name of a secret")
    return ceiling.env | added


def _workspace(ceiling: Policy, wanted: object) -> str | None:
    """All of it or none. Even a folder inside the operator's could be its .git."""
    if wanted is False:
        return None
    if not ceiling.workspace or wanted not in (True, ceiling.workspace):
        raise _absent("workspace", str(wanted), [ceiling.workspace] if ceiling.workspace else [])
    return ceiling.workspace


def _review(ceiling: Policy, wanted: bool) -> bool:
    if wanted and not ceiling.workspace:
        raise _wider("review", "there is no workspace")
    if ceiling.review and not wanted:
        raise _wider("review", "the workspace is granted only under review")
    return wanted


def _hide(ceiling: Policy, paths: list[str]) -> tuple[str, ...]:
    """A pattern is looked up on the host, so a client adds none. It is told, and not ignored."""
    for path in paths:
        if path not in ceiling.hide:
            raise Refusal("policy", f"hide: only the operator can hide {path!r:.100}, and has not")
    return ceiling.hide


def _unprotect(ceiling: Policy, paths: list[str]) -> tuple[str, ...]:
    for path in paths:
        if path not in ceiling.unprotect:
            raise _absent("unprotect", path, ceiling.unprotect)
    return tuple(dict.fromkeys(paths))


def _tools(
    ceiling: Policy, names: list[str] | None, own: Collection[str], approves: bool
) -> tuple[ToolRule, ...]:
    """As in `Sandbox`: where the policy names no tools, those of the caller are the allowlist."""
    rules = map(open_rule, own) if ceiling.tools is None else ceiling.tools
    usable = {
        rule.name: rule
        for rule in rules
        if (rule.function or rule.name in own) and (approves or not rule.approve)
    }
    for name in names or ():
        if name not in usable:
            raise _absent("tools", name, usable)
    return tuple(rule for rule in usable.values() if names is None or rule.name in names)


# By key: what compares a request's value with the ceiling's, and returns the narrower one.
_READERS: dict[str, Callable[[Policy, Any], object]] = {
    "mounts": _mounts,
    "allow_hosts": _hosts,
    "packages": _packages,
    "env": _env,
    "workspace": _workspace,
    "review": _review,
    "hide": _hide,
    "unprotect": _unprotect,
}
