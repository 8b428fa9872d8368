"""Which secret may go in which header, to which hosts."""

from __future__ import annotations

import re

from fumehood._base.errors import quoted
from fumehood._base.startup import Record
from fumehood._base.tables import MOST_ENTRIES, KeyPath
from fumehood.sandbox.policy.hosts import DEFAULT_PORTS, HostRule, address, read_destination

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# The broker sets or drops these, whatever the guest says.
BROKERS_HEADERS = frozenset(
    ("host", "connection", "content-length", "transfer-encoding", "te", "trailer", "upgrade")
) | {"expect", "keep-alive", "proxy-connection", "proxy-authorization"}

_SOURCES = ("from_env", "from_file", "value")


class SecretRule(Record):
    name: str
    hosts: tuple[HostRule, ...]
    header: str
    from_env: str | None
    from_file: str | None
    _value: str | None

    @property
    def placeholder(self) -> str:
        """What the guest holds, in the environment variable of the secret's name."""
        return f"fumehood-secret-{self.name}-placeholder"

    def is_for(self, host: str, port: int) -> bool:
        return any(rule.covers(host, port) for rule in self.hosts)


def read_secrets(
    value: object, at: KeyPath, allowed: tuple[HostRule, ...]
) -> tuple[SecretRule, ...]:
    if isinstance(value, tuple) and all(isinstance(each, SecretRule) for each in value):
        rules = value
    else:
        rules = tuple(_read(name, each, at / name) for name, each in at.names(value).items())
    if sum(len(rule.hosts) for rule in rules) > MOST_ENTRIES:
        raise at.error(f"together they name more hosts than the limit of {MOST_ENTRIES}")
    for rule in rules:
        for index, destination in enumerate(rule.hosts):
            _check_reachable(destination, allowed, at / rule.name / "hosts" / index)
    return rules


def _read(name: str, value: object, at: KeyPath) -> SecretRule:
    if not (name.isascii() and name.isidentifier()):
        raise at.error("a secret is named like an environment variable, such as API_KEY")
    table = at.table(value, ("hosts", "header", *_SOURCES))
    if sum(source in table for source in _SOURCES) > 1:
        raise at.error(f"give only one of {', '.join(_SOURCES)}")
    if "value" in table and at.folder:
        raise (at / "value").error("keep the secret out of this file: use from_env or from_file")
    hosts = (at / "hosts").items(at.need(table, "hosts", '["api.example.com"]'))
    if not hosts:
        raise (at / "hosts").error("with no host, the secret could never be sent. Name one.")
    header = (at / "header").text(table.get("header", "Authorization"))
    if not HEADER_NAME.fullmatch(header) or header.lower() in BROKERS_HEADERS:
        raise (at / "header").error(f"{quoted(header)} is not a header that a guest can send")
    by_default = None if "from_file" in table or "value" in table else name
    return SecretRule(
        name=name,
        hosts=tuple(read_destination(host, where) for where, host in hosts),
        header=header,
        from_env=(at / "from_env").text(table["from_env"]) if "from_env" in table else by_default,
        from_file=(at / "from_file").path(table["from_file"]) if "from_file" in table else None,
        _value=(at / "value").text(table["value"]) if "value" in table else None,
    )


def _check_reachable(destination: HostRule, allowed: tuple[HostRule, ...], at: KeyPath) -> None:
    ports = {
        port
        for rule in allowed
        if rule.names(destination.host) or destination.names(rule.host)
        for port in set(rule.ports) & set(destination.ports)
    }
    if not ports:
        raise at.error(f"{destination} is not allowed. Add it to allow_hosts, with that port.")
    found = address(destination.host)
    local = found.is_loopback if found else destination.host == "localhost"
    if ports == {DEFAULT_PORTS["http"]} and not local:
        raise at.error("a secret goes only over HTTPS or to loopback. Allow port 443.")
