"""The allowlist of HTTP destinations. Pure: nothing here resolves a name or opens a socket."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import unquote

from fumehood._base.errors import quoted, suggestion
from fumehood._base.startup import Record
from fumehood._base.tables import KeyPath

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# TRACE would echo a secret, and CONNECT would open a tunnel that no rule can see into.
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
DEFAULT_PORTS = {"http": 80, "https": 443}

_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")
# Resolvers read a name such as 0x7f.1 or 2130706433 as an address.
_NUMERIC_LABEL = re.compile(r"\d+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([0-9]{1,5}))?")
_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
# Special ranges that some releases of `ipaddress` call global.
_SPECIAL = [
    ipaddress.ip_network(network)
    for network in (
        *("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20"),
        "168.63.129.16/32",  # Azure's platform services.
    )
]


class HostRule(Record):
    host: str  # A name, `*.name`, or an address without brackets.
    ports: tuple[int, ...]
    methods: tuple[str, ...] | None
    paths: tuple[str, ...] | None

    def __str__(self) -> str:
        return authority(self.host, self.ports[0] if len(self.ports) == 1 else None)

    @property
    def limited(self) -> bool:
        """Whether it allows only some methods or paths."""
        return self.methods is not None or self.paths is not None

    def covers(self, host: str, port: int) -> bool:
        return port in self.ports and self.names(host)

    def includes(self, other: HostRule) -> bool:
        """Whether `other` is this rule, for some of its hosts and ports."""
        same = (self.methods, self.paths) == (other.methods, other.paths)
        return same and all(self.covers(other.host, port) for port in other.ports)

    def names(self, host: str) -> bool:
        if self.host.startswith("*."):
            return host.endswith(self.host[1:]) and address(host) is None
        return host == self.host

    def objection(self, method: str, path: str) -> str | None:
        """Why this rule does not allow the request, if it does not."""
        if self.methods is not None and method not in self.methods:
            return f"the rule for {self} allows only the methods {', '.join(self.methods)}"
        if self.paths is None or "/*" in self.paths:  # However a path is read, it is below the top.
            return None
        if not _plain(path):
            return (
                f"the rule for {self} limits paths, and this one could be read in two ways: it has "
                "a part that is . or .., or has %25, a backslash or a byte that is not text"
            )
        for allowed in self.paths:
            if path.startswith(allowed[:-1]) if allowed.endswith("*") else path == allowed:
                return None
        return f"the rule for {self} allows only the paths {', '.join(self.paths)}"


def address(host: str) -> Address | None:
    """The IP address that `host` spells, or None for a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    found = address(host)
    return found.is_loopback if found else host == "localhost" or host.endswith(".localhost")


def is_public(found: Address) -> bool:
    # Outside 2000::/3 lie all the IPv6 forms that carry an IPv4 address within them.
    if found.version == 6 and found not in _GLOBAL_IPV6:
        return False
    return found.is_global and not found.is_multicast and not any(found in n for n in _SPECIAL)


def authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def split_authority(text: str) -> tuple[str, int | None]:
    """The one spelling of a host, and its port. Raises `ValueError` for anything doubtful."""
    match = _AUTHORITY.fullmatch(text)
    if not match:
        raise ValueError("an IPv6 address goes in brackets, and a port is a number")
    host, port = match[1], int(match[2]) if match[2] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("a port is between 1 and 65535")
    if host.startswith("["):
        if "%" in host:
            raise ValueError("an address may not name an interface")
        return str(ipaddress.IPv6Address(host[1:-1])), port
    if len(host) > 254:
        raise ValueError("the name is too long")
    host = host.encode("idna").decode().lower().removesuffix(".")
    labels = host.split(".")
    if _NUMERIC_LABEL.fullmatch(labels[-1]):
        return str(ipaddress.IPv4Address(host)), port
    if not all(_LABEL.fullmatch(label) for label in labels):
        raise ValueError("a name has only letters, digits, dots and hyphens")
    return host, port


def read_hosts(value: object, at: KeyPath) -> tuple[HostRule, ...]:
    located = [(where, _read_rule(item, where)) for where, item in at.items(value)]
    rules = tuple(rule for _, rule in located)
    for where, rule in located:
        _check_takes_effect(rule, rules, where)
    return rules


def read_destination(value: object, at: KeyPath) -> HostRule:
    """A rule from `HOST`, `HOST:PORT` or `*.DOMAIN`."""
    text = at.text(value).strip()
    # The first two are how NO_PROXY is written.
    if text.startswith("."):
        raise at.error(f"{quoted(text)} starts with a dot. For the names below it, start with *.")
    network, _, bits = text.partition("/")
    if bits.isdigit() and address(network):
        raise at.error(f"{quoted(text)} is a range of addresses. List each address that is needed.")
    if "/" in text:
        bare = text.rpartition("://")[2].partition("/")[0]
        raise at.error(
            f"{quoted(text)} is not HOST or HOST:PORT. "
            f"Write {quoted(bare)}, and put any path under `paths`."
        )
    wildcard = "*." if text.startswith("*.") else ""
    try:
        host, port = split_authority(text.removeprefix(wildcard))
    except ValueError as error:
        raise at.error(f"{quoted(text)} is not HOST, HOST:PORT or *.DOMAIN: {error}") from None
    if wildcard and ("." not in host or address(host)):
        raise at.error(
            f"{quoted(text)} is too wide. A wildcard needs a domain, as in *.example.com."
        )
    ports = (port,) if port else tuple(DEFAULT_PORTS.values())
    return HostRule(host=wildcard + host, ports=ports, methods=None, paths=None)


def _read_rule(item: object, at: KeyPath) -> HostRule:
    if isinstance(item, HostRule):
        return item
    if isinstance(item, str):
        return read_destination(item, at)
    table = at.table(item, ("host", "methods", "paths"))
    rule = vars(read_destination(at.need(table, "host", '"api.example.com"'), at / "host"))
    for key, read in (("methods", _read_method), ("paths", _read_path)):
        if key in table:
            rule[key] = tuple(read(each, where) for where, each in (at / key).items(table[key]))
            if not rule[key]:
                raise (at / key).error("an empty list allows nothing. Remove it, or the rule.")
    return HostRule(**rule)


def _read_method(value: object, at: KeyPath) -> str:
    method = at.text(value).strip().upper()
    if method not in METHODS:
        raise at.error(
            f"{quoted(value)} is not a method that can be sent. {suggestion('', METHODS)}"
        )
    return method


def _read_path(value: object, at: KeyPath) -> str:
    path = at.text(value)
    if not re.fullmatch(r"/[!-~]*", path) or re.search(r"[?#]|\*.", path) or not _plain(path):
        raise at.error(
            f"{quoted(path)} can match no request. A path starts with /, is percent-encoded, "
            "has no query or `..`, and may end in *."
        )
    return path


def _plain(path: str) -> bool:
    """Whether every server would take `path` to stay beneath its own prefixes."""
    text = unquote(path)
    if not text.isascii():
        import unicodedata

        text = unicodedata.normalize("NFKC", text)  # Some servers take a full-width dot for a dot.
    # U+FFFD stands for bytes that are not UTF-8, such as an overlong spelling of a dot.
    if re.search(r"[\\%\x00-\x1f\ufffd]", text):
        return False
    # An encoded slash, as in npm's @scope%2fname, can only lead deeper unless dots are beside it.
    return not any(re.match(r"\s*\.\.?\s*([;?#]|$)", segment) for segment in text.split("/"))


def _check_takes_effect(rule: HostRule, rules: tuple[HostRule, ...], at: KeyPath) -> None:
    if rule.host == "localhost" or rule.host.endswith(".localhost"):
        literal = (
            other.covers(host, port)
            for other in rules
            for host in ("127.0.0.1", "::1")
            for port in rule.ports
        )
        if not any(literal):
            advice = str(rule).replace(rule.host, "127.0.0.1")
            raise at.error(f"loopback is reached only if listed by address. Add {advice!r}.")
    if not rule.limited:
        return
    for other in rules:
        if not other.limited and all(other.covers(rule.host, port) for port in rule.ports):
            raise at.error(
                f"its methods and paths cannot take effect, since {str(other)!r} allows every "
                "request there. Remove one of the two."
            )
