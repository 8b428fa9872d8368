"""Where a request may go: the name is checked, then resolved, then its addresses are checked."""

import ipaddress
import re
import socket
from typing import NamedTuple

from fumehood.sandbox.broker.task import Decision, Denied, Failed
from fumehood.sandbox.policy import hosts
from fumehood.sandbox.policy.hosts import HostRule
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.upstream import UpstreamProxy

_LONGEST_URL = 1 << 14
# Visible ASCII only, and no user name: one reading, whoever parses it.
_URL = re.compile(r"(?=[!-~]+\Z)(https?)://([^/?#@\\]+)((?:[/?][^#]*)?)(?:#.*)?", re.I | re.A)


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    target: str  # The path and the query.

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def authority(self) -> str:
        usual = self.port == hosts.DEFAULT_PORTS[self.scheme]
        return hosts.authority(self.host, None if usual else self.port)


class Route(NamedTuple):
    addresses: list[hosts.Address]  # Empty only if the name is left for the proxy to resolve.
    proxy: UpstreamProxy | None


def parse_url(text: object) -> Url:
    match = _URL.fullmatch(text) if isinstance(text, str) and len(text) <= _LONGEST_URL else None
    if not match:
        raise Denied("allow_hosts", "allow_hosts takes only plain http:// and https:// URLs")
    try:
        host, port = hosts.split_authority(match[2])
    except ValueError as error:
        raise Denied("allow_hosts", f"no rule in allow_hosts can match the host: {error}") from None
    scheme, target = match[1].lower(), match[3]
    slash = "" if target.startswith("/") else "/"
    return Url(scheme, host, port or hosts.DEFAULT_PORTS[scheme], slash + target)


def allowing_rule(rules: tuple[HostRule, ...], method: str, url: Url) -> HostRule:
    where = hosts.authority(url.host, url.port)
    objection = f"{where} is not in allow_hosts"
    for rule in rules:
        if rule.covers(url.host, url.port):
            against = rule.objection(method, url.path)
            if against is None:
                return rule
            objection = f"in allow_hosts, {against}"
    raise Denied("allow_hosts", objection)


def route(policy: Policy, url: Url, method: str | None, decision: Decision) -> Route:
    """The way to a host that a rule has already allowed. A tunnel has no `method`."""
    proxy = policy.upstream_proxy
    if proxy and proxy.serves(url.host, url.port):
        decision.facts["upstream_proxy"] = True
    else:
        proxy = None
    request = (method, url.path) if method else None
    try:
        addresses = checked_addresses(policy.allow_hosts, url.host, url.port, request)
    except Failed:
        if not proxy:
            decision.allow()  # The name did go to the resolver.
            raise
        addresses = []  # Behind a proxy, a machine often cannot resolve outside names.
    decision.facts["addresses"] = [str(each) for each in addresses]
    return Route(addresses, proxy)


def checked_addresses(
    rules: tuple[HostRule, ...], host: str, port: int, request: tuple[str, str] | None = None
) -> list[hosts.Address]:
    """The addresses to connect to, for a host that a rule has already allowed.

    `request` is the method and the path. A tunnel has none, so no limited rule can admit it.
    """
    # A name that leads to a listed address gets no more there than the address's own rule allows.
    admitting = [
        rule for rule in rules if not rule.limited or (request and not rule.objection(*request))
    ]
    literal = hosts.address(host)
    found = [literal] if literal else resolve(host, port)
    allowed = [
        address
        for address in found
        if hosts.is_public(address) or any(rule.covers(str(address), port) for rule in admitting)
    ]
    if not allowed:
        # The address itself stays out of the message, which the guest reads.
        raise Denied(
            "allow_hosts",
            f"{host} leads to a loopback, private or link-local address "
            "that allow_hosts does not list literally for this request",
        )
    return allowed


def resolve(host: str, port: int) -> list[hosts.Address]:
    try:
        records = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Failed(f"cannot resolve {host}: {error.strerror}") from None
    return list(dict.fromkeys(ipaddress.ip_address(record[4][0]) for record in records))
