"""Carries bytes that the broker does not read: to an allowed host, or to a guest's own server."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from fumehood.sandbox.broker import destination, tls, transport
from fumehood.sandbox.broker.destination import Url
from fumehood.sandbox.broker.guest_http import GuestHttp, printable
from fumehood.sandbox.broker.task import Decision, Denied, over
from fumehood.sandbox.broker.transport import CHUNK, header, without
from fumehood.sandbox.policy import hosts
from fumehood.sandbox.policy.model import Policy

_LONGEST_NAME = 260


def is_inspected(policy: Policy, host: str, port: int) -> bool:
    """Whether some rule can be held there only by reading each request."""
    rules = policy.allow_hosts
    covering = [rule for rule in rules if rule.covers(host, port)]
    if not covering:
        return False
    # A name may lead to a private address, whose own rule then holds too.
    may_lead_to_limits = not hosts.address(host) and any(
        rule.limited and port in rule.ports and not hosts.is_public(literal)
        for rule in rules
        if (literal := hosts.address(rule.host))
    )
    return (
        all(rule.limited for rule in covering)
        or any(secret.is_for(host, port) for secret in policy.secrets)
        or may_lead_to_limits
    )


def is_forwarded(policy: Policy, url: Url) -> bool:
    """Whether it is for plain HTTP, which an upstream proxy commonly takes in no tunnel.

    Node's clients ask for a tunnel whatever the scheme.
    """
    proxy = policy.upstream_proxy
    return (
        url.port == hosts.DEFAULT_PORTS["http"]
        and bool(proxy and proxy.serves(url.host, url.port))
        and any(rule.covers(url.host, url.port) for rule in policy.allow_hosts)
    )


def to_allowed_host(
    policy: Policy, url: Url, guest: GuestHttp, client: socket.socket, decision: Decision
) -> None:
    decision.facts["method"] = "CONNECT"
    unlimited = tuple(rule for rule in policy.allow_hosts if not rule.limited)
    decision.facts["matched"] = str(destination.allowing_rule(unlimited, "CONNECT", url))
    route = destination.route(policy, url, None, decision)
    decision.allow()
    with transport.open_stream(route, url, None, decision.task) as server:
        guest.accept_tunnel()

        def opening() -> bytes:
            return _checked_opening(policy, url, client, guest.unparsed)

        _Relay(client, server, policy).run(opening)


def to_own_server(url: Url, guest: GuestHttp, client: socket.socket, server: socket.socket) -> None:
    """Both ends are in the sandbox, so nothing is counted, checked or put in."""
    head = b""
    if guest.method == "CONNECT":
        guest.accept_tunnel()
    else:
        headers = without(guest.headers, "host", "proxy-connection", "proxy-authorization")
        headers.insert(0, ("Host", header(guest.headers, "host") or url.authority))
        if not header(headers, "upgrade"):  # The client's next request may be for another host.
            headers = [*without(headers, "connection"), ("Connection", "close")]
        lines = [f"{guest.method} {url.target} HTTP/{guest.version}"]
        lines += [f"{name}: {value}" for name, value in headers]
        head, guest.answered = "\r\n".join([*lines, "", ""]).encode("latin-1"), True
    _Relay(client, server, None).run(lambda: head + guest.unparsed)


def _checked_opening(policy: Policy, url: Url, client: socket.socket, data: bytes) -> bytes:
    """Two names may share a server. A tunnel to one must not ask for another that has rules."""
    if not policy._reads_requests:
        return data
    if (data := data or client.recv(CHUNK)).startswith(tls.HANDSHAKE):
        data, named = tls.read_hello(client, data)
        if named and named != url.host and is_inspected(policy, named, url.port):
            raise mismatch(url, "TLS handshake", named)
    return data


def mismatch(url: Url, where: str, named: str) -> Denied:
    place, named = hosts.authority(url.host, url.port), printable(named[:_LONGEST_NAME])
    return Denied(
        "allow_hosts", f"allow_hosts admitted a tunnel to {place}, but its {where} names {named}"
    )


class _Relay:
    def __init__(self, client: socket.socket, server: socket.socket, policy: Policy | None) -> None:
        """`policy` has the limits on the bytes each way, if there are any."""
        self._client, self._server, self._policy = client, server, policy
        self._denied: Denied | None = None

    def run(self, opening: Callable[[], bytes]) -> None:
        """`opening` gives the client's first bytes. It may wait, as a server may speak first."""
        upward = (self._client, self._server, "request_size", opening)
        thread = threading.Thread(target=self._pump, args=upward, daemon=True)
        thread.start()
        self._pump(self._server, self._client, "response_size", bytes)
        thread.join()
        if self._denied:
            raise self._denied

    def _pump(
        self, source: socket.socket, sink: socket.socket, limit: str, opening: Callable[[], bytes]
    ) -> None:
        policy, used = self._policy, 0
        try:
            data = opening()
            while data := data or source.recv(CHUNK):
                if policy and (used := used + len(data)) > getattr(policy, limit):
                    raise over(policy, limit)
                sink.sendall(data)
                data = b""
        except Denied as denied:
            self._denied = denied
        except OSError:
            pass
        if self._denied:  # The guest hears nothing yet, so that the denial is recorded first.
            ends = [(self._server, socket.SHUT_RDWR), (self._client, socket.SHUT_RD)]
        else:  # After the guest's last byte the reply may still be on its way.
            ends = [(sink, socket.SHUT_WR if sink is self._server else socket.SHUT_RDWR)]
        for end, how in ends:
            with suppress(OSError):
                end.shutdown(how)
