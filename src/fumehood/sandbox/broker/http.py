"""Makes HTTP requests for a guest.

A redirect goes back to the guest, whose client asks for the next hop like any other request. So
every hop meets the same checks and the same budget.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple
from urllib.parse import unquote_plus

from fumehood.sandbox.broker import bodies, destination, transport
from fumehood.sandbox.broker.credentials import Credentials
from fumehood.sandbox.broker.destination import Route
from fumehood.sandbox.broker.messages import HttpReply, HttpRequest
from fumehood.sandbox.broker.redirects import Redirects
from fumehood.sandbox.broker.secrets import Scrubber, Vault
from fumehood.sandbox.broker.task import Decision, Denied, Failed, over
from fumehood.sandbox.broker.transport import Headers, Request, Response, header, without
from fumehood.sandbox.policy.hosts import METHODS, HostRule, address
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.secrets import BROKERS_HEADERS, HEADER_NAME

# Up to this size, a body may be gathered so that it can be sent on with its length.
SMALL_BODY = 1 << 20

_HEADER_VALUE = re.compile(r"[\t -~\x80-\xff]*")
_MOST_HEADERS = 200
_LARGEST_RESPONSE_HEADERS = 1 << 16
# Some servers take the method or the path from these, which would get round a rule.
_OVERRIDES = re.compile(r"x-(http-)?method(-override)?|x-(original|rewrite)-url")
# Others take the method from the query. PHP reads a dot in a name as an underscore.
_QUERY_OVERRIDES = re.compile(r"[_.]method|\$httpmethod|x-http-method(-override)?")


class Upload(NamedTuple):
    """A request's body, which may still be on its way from the guest."""

    pieces: Iterable[bytes]
    length: int | None
    at_least: int


class Gateway:
    """Safe from several threads."""

    def __init__(self, policy: Policy, vault: Vault) -> None:
        self._policy, self._vault = policy, vault
        self._redirects = Redirects()

    def request(self, asked: HttpRequest, decision: Decision) -> HttpReply:
        """For a guest that sends and takes each body whole."""
        if not isinstance(body := asked.body or b"", bytes):
            raise Denied("allow_hosts", "allow_hosts takes only a body of bytes")
        with ExitStack() as stack:
            response = self.stream(asked, Upload([body], len(body), len(body)), decision, stack)
            body, headers = b"".join(response.body), response.headers
        if asked.method != "HEAD":
            headers = _with_length(headers, len(body))
        return HttpReply(status=response.status, reason=response.reason, headers=headers, body=body)

    def stream(
        self, asked: HttpRequest, upload: Upload, decision: Decision, stack: ExitStack
    ) -> Response:
        """The response as the guest may see it. Its body can be read until `stack` closes."""
        with self._redirects.under_way():
            request = self._read(asked, upload)
            route = self._route(request, decision)
            crossed = self._redirects.may_be_a_hop(request.url)
            credentials = Credentials(self._policy, self._vault, request, route)
            headers = credentials.headers(redirected=crossed)
            decision.facts["secrets_sent"] = sorted(credentials.sent)
            decision.facts["secrets_withheld"] = sorted(credentials.withheld)
            decision.allow()
            request = request._replace(headers=headers, body=credentials.watched(request.body))
            try:
                response = transport.exchange(request, route, decision.task, stack)
                shown = self._for_guest(request, response, credentials)
            except Failed as failure:
                raise _scrubbed(failure, credentials.scrubber()) from failure.__cause__
            self._redirects.note(request.url, response, crossed)
        return shown

    def _read(self, asked: HttpRequest, upload: Upload) -> Request:
        url, method = destination.parse_url(asked.url), asked.method
        if not isinstance(method, str) or method not in METHODS:
            raise Denied("allow_hosts", f"allow_hosts takes only the methods {', '.join(METHODS)}")
        headers = _read_headers(asked.headers)
        head = len(url.target) + _size(headers)
        if head + upload.at_least > self._policy.request_size:
            raise over(self._policy, "request_size")
        timeout = asked.timeout
        if not isinstance(timeout, int | float) or not 0 < timeout < self._policy.timeout:
            timeout = None
        body = bodies.limited(upload.pieces, self._policy, "request_size", head)
        return Request(method, url, headers, body, upload.length, timeout)

    def _route(self, request: Request, decision: Decision) -> Route:
        url, rules = request.url, self._policy.allow_hosts
        decision.facts["method"] = request.method
        rule = destination.allowing_rule(rules, request.method, url)
        _refuse_overrides(rule, request)
        decision.facts["matched"] = str(rule)
        route = destination.route(self._policy, url, request.method, decision)
        for other in rules:
            if other.limited and url.host != other.host and address(other.host) in route.addresses:
                _refuse_overrides(other, request)
        return route

    def _for_guest(
        self, request: Request, response: Response, credentials: Credentials
    ) -> Response:
        policy, scrubber = self._policy, credentials.scrubber()
        headers, length = without(response.headers, "transfer-encoding"), response.length
        if (length or 0) > policy.response_size or _size(headers) > _LARGEST_RESPONSE_HEADERS:
            raise over(policy, "response_size")
        body: Iterable[bytes] = bodies.limited(response.body, policy, "response_size")
        if credentials.entrusted and length != 0:
            codings = header(headers, "content-encoding")
            body = bodies.limited(bodies.decompressed(body, codings), policy, "response_size")
            headers = without(headers, "content-encoding")
        if credentials.need_scrubbing and length != 0:
            body = _with_failures_scrubbed(bodies.scrubbed(body, scrubber), scrubber)
            # The server's length would be wrong now, and would tell the length of a secret.
            compressed = header(response.headers, "content-encoding") and credentials.entrusted
            if length is not None and length <= SMALL_BODY and not compressed:
                body = [whole := b"".join(body)]
                length = len(whole)
            else:
                length = None
        headers = scrubber.scrub_data(headers)
        if request.method != "HEAD":
            headers = _with_length(headers, length)
        return Response(
            response.status, scrubber.scrub_data(response.reason), headers, body, length
        )


def _size(headers: Headers) -> int:
    return sum(len(name) + len(value) for name, value in headers)


def _with_length(headers: Headers, length: int | None) -> Headers:
    headers = without(headers, "content-length")
    return headers if length is None else [*headers, ("Content-Length", str(length))]


def _scrubbed(failure: Failed, scrubber: Scrubber) -> Failed:
    """A failure may quote the server."""
    return Failed(scrubber.scrub_data(str(failure)))


def _with_failures_scrubbed(pieces: Iterable[bytes], scrubber: Scrubber) -> Iterator[bytes]:
    try:
        yield from pieces
    except Failed as failure:
        raise _scrubbed(failure, scrubber) from failure.__cause__


def _read_headers(given: object) -> Headers:
    if not isinstance(given, list | tuple) or len(given) > _MOST_HEADERS:
        raise Denied("allow_hosts", f"allow_hosts takes at most {_MOST_HEADERS} headers")
    headers = []
    for pair in given:
        match pair:
            case [str(name), str(value)] if HEADER_NAME.fullmatch(name) and (
                _HEADER_VALUE.fullmatch(value)
            ):
                if name.lower().replace("_", "-") not in BROKERS_HEADERS:
                    headers.append((name, value))
            case _:
                raise Denied("allow_hosts", "allow_hosts takes only well-formed headers")
    return headers


def _refuse_overrides(rule: HostRule, request: Request) -> None:
    if not rule.limited:
        return
    for name, _ in request.headers:
        if _OVERRIDES.fullmatch(name.lower().replace("_", "-")):
            raise Denied("allow_hosts", f"in allow_hosts, the rule for {rule} refuses {name}")
    if rule.methods is None:
        return
    for pair in re.split("[&;]", request.url.target.partition("?")[2]):
        name, _, value = (unquote_plus(each).strip() for each in pair.partition("="))
        found = _QUERY_OVERRIDES.fullmatch(name.lower().partition("[")[0])
        if found and value.upper() not in rule.methods:
            raise Denied(
                "allow_hosts",
                f"in allow_hosts, the rule for {rule} allows only the methods "
                f"{', '.join(rule.methods)}, and the query's {found[0]} names another",
            )
