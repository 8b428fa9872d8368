"""Puts secrets into one request, and knows what to scrub from its response."""

import binascii
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator

from fumehood.sandbox.broker.destination import Route
from fumehood.sandbox.broker.secrets import LONGEST_SPELLING, Scrubber, Vault, spellings
from fumehood.sandbox.broker.transport import Headers, Request, without
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.secrets import SecretRule

# Its length is bounded so that, with a secret inside, it stays within LONGEST_SPELLING.
_BASIC = re.compile(r"(basic +)([A-Za-z0-9+/=]{1,2048})", re.I)
_OTHER_CHARSET = re.compile(r';[ \t]*charset[ \t]*=(?!"?utf-8"?[ \t]*(?:[;,]|$))[^;,]*', re.I)


class Credentials:
    def __init__(self, policy: Policy, vault: Vault, request: Request, route: Route) -> None:
        self._policy, self._vault, self._request, self._route = policy, vault, request, route
        url = request.url
        self.entrusted = [each.name for each in policy.secrets if each.is_for(url.host, url.port)]
        self.sent: set[str] = set()
        self.withheld: set[str] = set()
        # Spellings that only this request makes, each with what the guest sees in its place.
        self._made: dict[bytes, bytes] = {}
        if login := route.proxy and url.scheme == "http" and route.proxy._login:
            self._made |= dict.fromkeys(spellings(login), b"fumehood-upstream-proxy-login")
        # It depends on the policy alone, since the guest can tell a body that passed a scrubber.
        self.need_scrubbing = bool(policy.secrets or self._made)
        self._said: set[bytes] = set()

    def headers(self, *, redirected: bool) -> Headers:
        """The request's headers, with real values where the policy allows them."""
        route = self._route
        local = not route.proxy and all(each.is_loopback for each in route.addresses)
        allowed = (self._request.url.scheme == "https" or local) and not redirected
        headers = [(n, self._filled_in(n, value, allowed)) for n, value in self._request.headers]
        if self.entrusted:
            headers = [*without(headers, "accept-encoding"), ("Accept-Encoding", "identity")]
        return _asking_for_a_plain_echo(headers) if self.sent else headers

    def watched(self, body: Iterable[bytes]) -> Iterator[bytes]:
        """Call it after `headers`. It notes each spelling that the guest itself sends."""
        request, sought = self._request, {*self._made, *self._vault.all_spellings}
        words = " ".join([request.url.target, *(f"{n} {value}" for n, value in request.headers)])
        self._said |= {each for each in sought if each in words.encode("latin-1")}
        return self._watch(body, sought) if sought else iter(body)

    def scrubber(self) -> Scrubber:
        """For the response, once the request has been sent."""
        made = {} if self._said & self._made.keys() else self._made
        return self._vault.for_guest(b"\n".join(self._said), self.entrusted).and_also(made)

    def _watch(self, body: Iterable[bytes], sought: set[bytes]) -> Iterator[bytes]:
        overlap, recent = min(max(map(len, sought)), LONGEST_SPELLING), b""
        for piece in body:
            recent = recent[-overlap:] + piece
            self._said |= {each for each in sought if each in recent}
            yield piece

    def _filled_in(self, name: str, value: str, allowed: bool) -> str:
        basic, login = _BASIC.fullmatch(value), ""
        if basic:
            try:
                login = b64decode(basic[2], validate=True).decode("latin-1")
            except binascii.Error:
                pass
        text = original = login or value
        for secret in self._policy.secrets:
            if secret.placeholder not in original:
                continue
            # Never two in one login, which would outgrow LONGEST_SPELLING.
            if allowed and self._may_carry(name, secret) and not (login and text != login):
                text = text.replace(secret.placeholder, self._vault.values[secret.name], 1)
                self.sent.add(secret.name)
            else:
                self.withheld.add(secret.name)
        if not (basic and login):
            return text
        if text == login:
            return value
        encoded = b64encode(text.encode("latin-1")).decode()
        self._made |= dict.fromkeys(spellings(encoded), basic[2].encode())
        return basic[1] + encoded

    def _may_carry(self, header: str, secret: SecretRule) -> bool:
        return secret.name in self.entrusted and header.lower() == secret.header.lower()


def _asking_for_a_plain_echo(headers: Headers) -> Headers:
    """One that comes in slices, or in a charset such as UTF-16, could not be scrubbed."""
    return [
        (name, _OTHER_CHARSET.sub("", value) if name.lower() == "accept" else value)
        for name, value in without(headers, "range", "request-range", "accept-charset")
    ]
