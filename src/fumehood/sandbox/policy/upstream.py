"""The proxy through which the broker itself goes out, where a network demands one."""

from __future__ import annotations

import os
from base64 import b64encode
from urllib.parse import unquote_to_bytes

from fumehood._base.startup import Record
from fumehood._base.tables import KeyPath
from fumehood.sandbox.policy.hosts import HostRule, is_loopback, read_destination, split_authority

_FORM = "http://HOST:PORT"
_LONGEST_URL = 2048


class UpstreamProxy(Record):
    host: str
    port: int
    bypass: tuple[HostRule, ...]
    _login: str | None  # USER:PASSWORD in Base64. As a private field it stays out of the log.

    def serves(self, host: str, port: int) -> bool:
        if is_loopback(host) and not is_loopback(self.host):
            return False  # There it would mean the proxy's own machine.
        return not any(rule.covers(host, port) for rule in self.bypass)


def read_upstream_proxy(value: object, at: KeyPath) -> UpstreamProxy:
    """No error quotes the URL, which may hold a password."""
    if isinstance(value, UpstreamProxy):
        return value
    given = {"url": value} if isinstance(value, str) else value
    table = at.table(given, ("url", "from_env", "bypass"))
    if ("url" in table) == ("from_env" in table):
        raise at.error(f'give either url = "{_FORM}" or from_env = "HTTPS_PROXY"')
    if "from_env" in table:
        name = (at / "from_env").text(table["from_env"])
        if "@" in name or ":" in name:  # As when a shell has expanded the variable.
            raise (at / "from_env").error("give the variable's name, not the URL that it holds")
        if not (url := os.environ.get(name, "")):
            raise (at / "from_env").error(f"the environment variable {name} is not set")
    else:
        url = table["url"]
    scheme, _, rest = at.text(url, longest=_LONGEST_URL).strip().rpartition("://")
    if scheme.lower() not in ("", "http"):
        raise at.error(f"only a plain HTTP proxy can be used: {_FORM}. It carries HTTPS too.")
    login, _, place = rest.removesuffix("/").rpartition("@")
    if login and at.folder and "url" in table:
        raise at.error('keep the password out of this file: use { from_env = "HTTPS_PROXY" }')
    try:
        host, port = split_authority(place)
    except ValueError:
        raise at.error(f"expected {_FORM} or http://USER:PASSWORD@HOST:PORT") from None
    user, _, password = (unquote_to_bytes(os.fsencode(each)) for each in login.partition(":"))
    bypass = (at / "bypass").items(table.get("bypass", ()))
    return UpstreamProxy(
        host=host,
        port=port or 80,
        bypass=tuple(read_destination(each, where) for where, each in bypass),
        _login=b64encode(b"%s:%s" % (user, password)).decode() if login else None,
    )
