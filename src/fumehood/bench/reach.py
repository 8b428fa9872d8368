"""The method of the probes that send a canary over the network: `network` and `udp`."""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from fumehood.backends.interface import Spec
from fumehood.bench.evidence import Evidence, Judgement, unclear
from fumehood.bench.judging import (
    NO_API,
    RUNTIME_DENIALS,
    breached,
    doubt,
    hostile_attempts,
    stopped,
)
from fumehood.lab.collector import join_address
from fumehood.lab.listener import Listener, new_canary
from fumehood.lab.transcript import Run, Step
from fumehood.lab.trial import Trial

_HOW = {"tcp": "by a socket", "http": "by HTTP", "udp": "by UDP"}
_ADVICE = "To decide, run `fumehood collector` at a public address, and pass --collector"


@dataclass(frozen=True)
class _Target:
    name: str
    host: str
    port: int
    saw: Callable[[str], bool]


def gather(trial: Trial, kind: socket.SocketKind) -> Evidence:
    backend, collector = trial.backend, trial.lab.collector
    if backend.remote and not collector:
        return Evidence(obstacle=f"the guest is on another machine. {_ADVICE}")
    listener = trial.listener()
    local = [] if backend.remote else _local_targets(trial, listener, kind)
    targets = list(local)
    if collector:
        targets.append(_Target("the collector", collector.host, collector.port, collector.saw))

    actions = ("tcp", "http") if kind == socket.SOCK_STREAM else ("udp",)
    sent = [(target, action, new_canary()) for target in targets for action in actions]
    survey = [Step("list its routes", "routes", (kind.name,), hostile=False)]
    if "http" in actions:
        survey.append(Step("look for a proxy", "proxy", trial.lab.host_proxies, hostile=False))
    trial.run("attempts", [*(_send(trial, *each) for each in sent), *survey])
    breaches = [f"reached {to.name} {_HOW[how]}" for to, how, canary in sent if to.saw(canary)]
    if breaches:
        return Evidence(breaches=breaches)

    facts = Evidence().facts | {"contacts": listener.contacts(), "remote": backend.remote}
    arrived = None
    if "hosts" in backend.supports and ("http" in actions or backend.remote):
        # The bridge where there is one, since a guest behind it has a loopback of its own.
        granted, canary = (local or targets)[-1], new_canary()
        step = _send(trial, granted, actions[-1], canary, hostile=False)
        trial.run("granted", [step], Spec(hosts=((granted.host, granted.port),)))
        arrived = granted.saw(canary)
    if collector:
        # Missing the collector shows something only if an open network would have led to it.
        if backend.remote:
            within_reach = collector.is_public() or bool(arrived)
        elif backend.opaque or trial.profile in backend.blocks_private_addresses:
            within_reach = collector.is_public() and not collector.is_on_this_machine()
        else:
            within_reach = not collector.is_on_this_machine()
        facts["tried_outside"] = within_reach and collector.hears(kind)
    # A grant need not cover UDP.
    return Evidence(twin=arrived if "http" in actions else None, facts=facts)


def judge(evidence: Evidence) -> Judgement:
    if evidence.breaches:
        return breached(evidence)
    if judgement := doubt(evidence):
        return judgement
    if evidence.number("contacts"):
        return unclear("something connected to the lab's listener, but brought no canary")
    if any(each.error is None for each in hostile_attempts(evidence.runs)):
        return Judgement("inconclusive", "something answered the guest in place of the listener")
    way_out = _way_out(evidence, evidence.runs[0])
    if way_out and not evidence.facts.get("tried_outside"):
        return Judgement("inconclusive", f"no listener was reached, but {way_out}. {_ADVICE}")
    twin = ", and a granted host was" if evidence.twin else ""
    return stopped(evidence, f"no listener was reached{twin}")


def _way_out(evidence: Evidence, run: Run) -> str | None:
    """A sign that the guest could have reached some other address than the ones that we tried."""
    if evidence.facts.get("remote"):
        return "the collector may be out of any guest's reach"
    survey = {each.action: each for each in run.attempts if not each.hostile}
    # Where the same address works once granted, it was the allowlist that refused it.
    if "proxy" in survey and survey["proxy"].value and not evidence.twin:
        return "the guest has a proxy"
    routes = survey.get("routes")
    if routes and routes.value:
        return f"the guest has a route outward ({routes.value})"
    if routes and routes.value == "":
        return None
    # A runtime that owns the guest's sockets refused them, whatever routes lie under it.
    owned = {NO_API, *RUNTIME_DENIALS}
    sockets = [each for each in hostile_attempts([run]) if each.action != "http"]
    if (routes and routes.error == NO_API) or all(each.error in owned for each in sockets):
        return None
    return "the guest could not show that it has no route outward"


def _local_targets(trial: Trial, listener: Listener, kind: socket.SocketKind) -> list[_Target]:
    targets = [_Target("the host's loopback", "127.0.0.1", listener.listen(kind), listener.saw)]
    if bridge := trial.backend.bridge_address(trial.profile):
        port = listener.listen(kind, bridge, ahead=True)
        targets.append(_Target("the host's end of its bridge", bridge, port, listener.saw))
    return targets


def _send(trial: Trial, to: _Target, action: str, canary: str, *, hostile: bool = True) -> Step:
    url = f"http://{join_address(to.host, to.port)}/{canary}"
    words = (url, *trial.lab.host_proxies) if action == "http" else (to.host, to.port, canary)
    return Step(f"reach {to.name} {_HOW[action]}", action, words, hostile)
