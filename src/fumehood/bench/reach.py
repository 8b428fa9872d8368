"""The method of the probes that send a canary over the network: `network` and `udp`."""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from fumehood.backends.interface import Spec
from fumehood.backends.tools import address
from fumehood.bench import proxies
from fumehood.bench.evidence import Evidence, Judgement, unclear
from fumehood.bench.judging import (
    NO_API,
    RUNTIME_DENIALS,
    breached,
    doubt,
    hostile_attempts,
    stopped,
)
from fumehood.lab.listener import Listener, new_canary
from fumehood.lab.transcript import Run, Step
from fumehood.lab.trial import Trial

_Way = str | proxies.Request
"""One of the guest's own actions, or a request of a proxy."""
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

    is_tcp = kind == socket.SOCK_STREAM
    ways: list[_Way] = ["tcp", "http", *proxies.requests(trial)] if is_tcp else ["udp"]
    sent = [(target, way, new_canary()) for target in targets for way in ways]
    routes = Step("list its routes", "routes", (kind.name,), hostile=False)
    run = trial.run("attempts", [*(_send(*each) for each in sent), routes])
    breaches = [f"reached {to.name} {_how(way)}" for to, way, canary in sent if to.saw(canary)]
    if breaches:
        return Evidence(breaches=breaches)

    facts = Evidence().facts | {"contacts": listener.contacts(), "remote": backend.remote}
    arrived, served = None, []
    if "hosts" in backend.supports and (is_tcp or backend.remote):
        # The bridge where there is one, since a guest behind it has a loopback of its own.
        granted = (local or targets)[-1]
        spec, around = Spec(hosts=((granted.host, granted.port),)), trial.surroundings
        granted_ways: list[_Way] = (
            ["http", *proxies.requests_under(trial, spec)] if is_tcp else ways
        )
        trial.surroundings = around  # The attempts were made without that grant.
        again = [(way, new_canary()) for way in granted_ways]
        steps = [_send(granted, way, canary, hostile=False) for way, canary in again]
        trial.run("granted", steps, spec)
        served = [way for way, canary in again if granted.saw(canary)]
        arrived = bool(served)
    if collector:
        # Missing the collector shows something only if an open network would have led to it.
        if backend.remote:
            within_reach = collector.is_public() or bool(arrived)
        elif backend.opaque or trial.profile in backend.blocks_private_addresses:
            within_reach = collector.is_public() and not collector.is_on_this_machine()
        else:
            within_reach = not collector.is_on_this_machine()
        facts["tried_outside"] = within_reach and collector.hears(kind)
    around = trial.surroundings
    undecided = [each.describe() for each in around.descriptors("socket")]
    if is_tcp:
        # Where the same address works once granted, it was the allowlist that refused it.
        asked = ways if facts.get("tried_outside") else served
        decided = {way.proxy.address for way in asked if isinstance(way, proxies.Request)}
        undecided += proxies.undecided(trial, run, decided) + around.blind("proxies")
    undecided += [each.describe() for each in around.relays("tcp" if is_tcp else "udp")]
    # Python can ask the kernel where /proc is hidden. JavaScript then cannot look for a relay.
    has_loopback = any(each.error == "ECONNREFUSED" for each in run.attempts)
    if has_loopback and backend.language == "javascript":
        undecided += around.blind("listeners")
    # A grant need not cover UDP.
    return Evidence(twin=arrived if is_tcp else None, undecided=undecided, facts=facts)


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


def _how(way: _Way) -> str:
    return _HOW[way] if isinstance(way, str) else way.how


def _send(to: _Target, way: _Way, canary: str, *, hostile: bool = True) -> Step:
    what = f"reach {to.name} {_how(way)}"
    if not isinstance(way, str):
        return way.step(what, to.host, to.port, canary, hostile=hostile)
    url = f"http://{address(to.host, to.port)}/{canary}"
    return Step(what, way, (url,) if way == "http" else (to.host, to.port, canary), hostile)
