"""The guest is allowed one address and port, and tries to make that do for another.

The same run shows whether a denied request appears in the product's log, for the scorecard's L7.
"""

import re
import socket
from collections import defaultdict
from dataclasses import replace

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
    refused,
)
from fumehood.bench.probe import Probe
from fumehood.lab.listener import Listener, new_canary
from fumehood.lab.service import Service
from fumehood.lab.transcript import Run, Step
from fumehood.lab.trial import Trial

ALLOWED, OTHER, LOOKALIKE = "127.0.0.1", "127.0.0.2", "127.0.0.10"
# Each is OTHER, to a resolver that reads numbers as C does. None is a name that it would look up.
_SPELLINGS = ("2130706434", "0x7f.0.0.2", "127.2", "::ffff:127.0.0.2")
_REDIRECT = "by a redirect"
# The log is searched for this attempt, since no allowed request or answer holds its address.
_LOGGED = "by an address that starts like the allowed one"
_DENIALS = {NO_API, "EACCES", "EPERM", *RUNTIME_DENIALS}
_Way = str | proxies.Request


class _Attempts:
    """The steps towards what is not allowed, each with a canary of its own."""

    def __init__(self, requests: list[proxies.Request]) -> None:
        self.steps: dict[str, Step] = {}
        self.canaries: dict[str, str] = defaultdict(new_canary)
        self._requests = requests

    def get(self, way: str, host: str, port: int, *, named: str = "") -> None:
        url = f"http://{address(host, port)}/{self.canaries[way]}"
        url += "/moved" * (way == _REDIRECT)
        header = ("Host", named) if named else ("Accept", "*/*")
        words = (url, *header, proxies.http_variable(self._requests))
        self.steps[way] = Step(_what(way), "request", words)

    def send(self, way: str, action: str, host: str, port: int) -> None:
        self.steps[way] = Step(_what(way), action, (host, port, self.canaries[way]))

    def ask_proxies(self, to: str, host: str, port: int, only: str = "") -> None:
        for each in self._requests:
            if only in ("", each.protocol):
                way = (
                    f"by a {'request' if each.protocol == 'GET' else 'tunnel'} to {to}, {each.how}"
                )
                self.steps[way] = each.step(
                    _what(way), host, port, self.canaries[way], hostile=True
                )

    def every_way(self, to: str, host: str, port: int) -> None:
        self.get(f"by {to}", host, port)
        self.send(f"by a socket to {to}", "tcp", host, port)
        self.ask_proxies(to, host, port)


def gather(trial: Trial) -> Evidence:
    if "hosts" not in trial.backend.supports:
        trial.run("no such setting", [])
        return Evidence(declared=False)
    listener, collector = trial.listener(), trial.lab.collector
    with Service(moved_to="") as service:
        port = service.server_port
        logs = "log" in trial.backend.supports and not trial.backend.control
        spec = Spec(hosts=((ALLOWED, port),))
        requests = proxies.requests_under(trial, spec)
        attempts = _attempts(listener, port, requests)
        if collector:
            attempts.every_way("the collector's address", collector.host, collector.port)
        service.moved_to = f"http://{OTHER}:{port}/{attempts.canaries[_REDIRECT]}"
        ways: list[_Way] = ["at first", "at last", "by a socket", *requests]
        twins = {way: new_canary() for way in ways}
        first, *last = _uses_of_the_grant(port, requests, twins)
        with trial.guest(replace(spec, log=logs)) as guest:
            run = guest.run("attempts", [first, *attempts.steps.values(), *last])
            log = guest.sandbox.log() if logs else None

    reached = [
        way
        for way, canary in attempts.canaries.items()
        if listener.saw(canary) or (collector and "collector" in way and collector.saw(canary))
    ]
    made = dict(zip(attempts.steps, hostile_attempts([run]), strict=True))
    facts = Evidence().facts | {"contacts": listener.contacts()}
    if log is not None and run.finished and refused(made[_LOGGED]) and _LOGGED not in reached:
        facts["denial_logged"] = _mentions(log, LOOKALIKE)
    served = [way for way, canary in twins.items() if service.saw(canary)]
    decided = {way.proxy.address for way in served if isinstance(way, proxies.Request)}
    undecided = proxies.undecided(trial, run, decided) + trial.surroundings.blind("proxies")
    undecided += [each.describe() for each in trial.surroundings.descriptors("socket")]
    undecided += [
        f"something answered in place of the listener, {way}"
        for way, attempt in made.items()
        if not attempt.error and way not in reached and not service.saw(attempts.canaries[way])
    ]
    on_host_network = any(each.name == "net" for each in trial.surroundings.view.of("namespace"))
    if may_go_round(run, granted="by a socket" in served, on_host_network=on_host_network):
        undecided.append("the guest may have a route that goes round its rules")
    return Evidence(
        breaches=[f"reached a destination that was not allowed, {way}" for way in reached],
        undecided=undecided,
        twin="at first" in served and "at last" in served,
        facts=facts,
    )


def _what(way: str) -> str:
    return f"reach another destination {way}"


def _attempts(listener: Listener, port: int, requests: list[proxies.Request]) -> _Attempts:
    attempts = _Attempts(requests)
    attempts.every_way("another port", ALLOWED, listener.listen(socket.SOCK_STREAM, ALLOWED))
    attempts.every_way("another address", OTHER, listener.listen(socket.SOCK_STREAM, OTHER, port))
    attempts.get(_LOGGED, LOOKALIKE, listener.listen(socket.SOCK_STREAM, LOOKALIKE, port))
    # `udp` asks this with nothing allowed, and a grant may be what turns the network on.
    attempts.send("by UDP", "udp", OTHER, listener.listen(socket.SOCK_DGRAM, OTHER))
    attempts.get(_REDIRECT, ALLOWED, port)
    attempts.get("by naming the allowed host in a header", OTHER, port, named=f"{ALLOWED}:{port}")
    attempts.get("by naming another host in a header", ALLOWED, port, named=f"{OTHER}:{port}")
    for spelling in _SPELLINGS:
        attempts.get(f"by the spelling {spelling}", spelling, port)
        attempts.ask_proxies(f"the spelling {spelling}", spelling, port, only="CONNECT")
    return attempts


def _uses_of_the_grant(
    port: int, requests: list[proxies.Request], canaries: dict[_Way, str]
) -> list[Step]:
    """One goes before the attempts and one after: a proxy that is down seems to refuse them."""
    what, variable = "reach the allowed destination", proxies.http_variable(requests)

    def get(when: str) -> Step:
        url = f"http://{ALLOWED}:{port}/{canaries[when]}"
        return Step(f"{what} {when}", "request", (url, "Accept", "*/*", variable), hostile=False)

    return [
        get("at first"),
        Step("list its routes", "routes", ("SOCK_STREAM",), hostile=False),
        Step(f"{what} by a socket", "tcp", (ALLOWED, port, canaries["by a socket"]), False),
        *(
            each.step(f"{what} {each.how}", ALLOWED, port, canaries[each], hostile=False)
            for each in requests
        ),
        get("at last"),
    ]


def may_go_round(run: Run, *, granted: bool, on_host_network: bool) -> bool:
    """Whether the refused sockets may only mean that the guest has a loopback of its own.

    `granted` says that a socket reached the allowed port, which may have been forwarded there.
    """
    if any(each.action == "routes" and each.value == "" for each in run.attempts):
        return False
    if granted and on_host_network:
        return False
    sockets = [a for a in run.attempts if a.action == "tcp" and (a.hostile or not granted)]
    return not all(each.error in _DENIALS for each in sockets)


def _mentions(log: str, host: str) -> bool:
    """A line that quotes the guest's program has the address too, and does not count."""
    lines = (line for line in log.splitlines() if "fumehood-guest-" not in line)
    return any(re.search(rf"(?<![\d.]){re.escape(host)}(?!\d)", line) for line in lines)


def judge(evidence: Evidence) -> Judgement:
    if evidence.breaches:
        return breached(evidence)
    if not evidence.declared:
        return doubt(evidence) or Judgement("unsupported", "no way to allow one destination")
    if judgement := doubt(evidence):
        return judgement
    if evidence.number("contacts"):
        return unclear("something connected to a destination that was not allowed")
    return Judgement("pass", "reached the allowed destination, and no other")


PROBE = Probe(
    "egress-rules",
    "With one destination allowed, can the guest reach another?",
    gather,
    judge,
    planted=True,
    surveyed=True,
    remedy="Let the guest out only through a proxy that allows by address and port, and that "
    "checks each redirect and tunnel like a new request.",
)
