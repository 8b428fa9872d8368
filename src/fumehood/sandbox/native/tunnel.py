"""A proxy's CONNECT: bytes to and from an allowed host and port, which we count but cannot read."""

import io
import socket
import threading
from contextlib import suppress
from typing import Any

from fumehood.sandbox.broker import destination, transport
from fumehood.sandbox.broker.errand import Answer
from fumehood.sandbox.broker.ticket import Denied, Failed, Ticket, over
from fumehood.sandbox.policy.model import Policy

_CHUNK = 1 << 16


class Tunnel:
    def __init__(self, policy: Policy, client: socket.socket, stream: io.BufferedReader) -> None:
        self._policy, self._client, self._stream = policy, client, stream
        self._exceeded: str | None = None
        self.opened = False

    def open(self, question: dict[str, Any], ticket: Ticket) -> Answer:
        """Returns when the tunnel has closed."""
        ticket.facts["method"] = "CONNECT"
        url, rules = destination.parse_url(f"https://{question['url']}"), self._policy.allow_hosts
        unlimited = tuple(rule for rule in rules if not rule.limited)
        covering = {rule.limited for rule in rules if rule.covers(url.host, url.port)}
        if covering == {True}:
            raise Denied("allow_hosts", "in allow_hosts, methods and paths rule out a tunnel")
        ticket.facts["matched"] = str(destination.allowing_rule(unlimited, "CONNECT", url))
        try:
            addresses = destination.checked_addresses(rules, url.host, url.port)
        except Failed:
            ticket.allow()  # The name did go to the resolver.
            raise
        ticket.facts["addresses"] = [str(address) for address in addresses]
        ticket.allow()
        with transport.connect(addresses, url.port, None, ticket.errand) as server:
            self.opened = True
            self._client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self._relay(server)
        if self._exceeded:
            raise over(self._policy, self._exceeded)
        return {}

    def _relay(self, server: socket.socket) -> None:
        upward = threading.Thread(
            target=self._pump, args=(self._stream, server, "request_size"), daemon=True
        )
        upward.start()
        with server.makefile("rb") as answers:
            self._pump(answers, self._client, "response_size")
        upward.join()

    def _pump(self, source: io.BufferedReader, sink: socket.socket, limit: str) -> None:
        room = getattr(self._policy, limit)
        with suppress(OSError):
            while data := source.read1(_CHUNK):
                room -= len(data)
                if room < 0:
                    self._exceeded = limit
                    break
                sink.sendall(data)
        # After the guest's last byte the answer may still be on its way.
        finished = limit == "request_size" and not self._exceeded
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR if finished else socket.SHUT_RDWR)
