"""The address guards, as pure functions. Nothing here connects to anything."""

import ipaddress
import posixpath
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy
from fumehood.sandbox.broker.destination import allowing_rule, checked_addresses, parse_url
from fumehood.sandbox.broker.task import Denied
from fumehood.sandbox.policy.hosts import is_public

NOT_PUBLIC = [
    *("0.0.0.0", "127.0.0.1", "127.9.9.9", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
    *("169.254.169.254", "168.63.129.16", "192.0.0.192", "198.18.0.1", "224.0.0.1", "240.0.0.1"),
    *("255.255.255.255", "::", "::1", "fe80::1", "fd00:ec2::254", "ff02::1", "::ffff:127.0.0.1"),
    *("::127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::", "2001::1"),
]


def rules(*hosts):
    return Policy(allow_hosts=hosts).allow_hosts


def allows(allowed, url, method="GET"):
    try:
        return bool(allowing_rule(allowed, method, parse_url(url)))
    except Denied:
        return False


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_a_name_may_not_lead_to_a_special_address(resolver, address):
    resolver.names["api.test"] = [address]
    with pytest.raises(Denied, match="does not list literally"):
        checked_addresses(rules("api.test"), "api.test", 443)


def test_only_the_public_and_the_listed_addresses_of_a_name_are_kept(resolver):
    resolver.names["api.test"] = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "11.0.0.1", "2a00::1"]
    found = checked_addresses(rules("api.test", "10.0.0.2", "10.0.0.3:8000"), "api.test", 443)
    assert list(map(str, found)) == ["10.0.0.2", "11.0.0.1", "2a00::1"]


def test_no_limited_rule_admits_a_tunnel():
    limited = rules({"host": "10.0.0.1", "methods": "GET"})
    assert checked_addresses(limited, "10.0.0.1", 443, ("GET", "/"))
    with pytest.raises(Denied):
        checked_addresses(limited, "10.0.0.1", 443)


@given(st.ip_addresses(v=4), st.sampled_from(["::ffff:", "::", "64:ff9b::"]))
def test_no_ipv4_address_is_public_inside_an_ipv6_one(address, prefix):
    assert not is_public(ipaddress.ip_address(f"{prefix}{address}"))


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://api.test/", True),
        ("HTTP://API.Test.:80?q", True),
        ("https://a.b.cdn.test/", True),
        ("http://[0:0::1]:8000/", True),
        ("http://xn--bcher-kva.test/", True),
        ("http://127.0.0.1:8000", True),
        ("https://api.test:8443/", False),
        ("https://cdn.test/", False),
        ("https://evilcdn.test/", False),
        ("https://sub.api.test/", False),
        ("https://api.test.evil.test/", False),
        ("https://api.test@evil.test/", False),
        ("https://evil.test#@api.test/", False),
        ("https://evil.test\\.cdn.test/", False),
        ("https://evil.test%2f.cdn.test/", False),
        ("https://api.test/\r\nX: y", False),
        ("https://api.test/\n", False),
        ("http://127.0.0.1/", False),
        ("http://2130706433:8000/", False),
        ("http://0x7f.1:8000/", False),
        ("http://0177.0.0.1:8000/", False),
        ("http://[::1%25lo]:8000/", False),
        ("ftp://api.test/", False),
        ("file:///canary", False),
    ],
)
def test_which_urls_the_allowlist_matches(url, allowed):
    listed = rules("api.test", "*.cdn.test", "[::1]:8000", "127.0.0.1:8000", "bücher.test")
    assert allows(listed, url) == allowed


@pytest.mark.parametrize(
    ("rule", "path", "allowed"),
    [
        ("/npm/*", "/npm/@scope%2fname", True),
        ("/projects/team%2Fone/*", "/projects/team%2Fone/issues", True),
        ("/projects/team%2Fone/*", "/projects/team%2Ftwo/issues", False),
        ("/npm/*", "/npm%2fname", False),
        ("/npm/*", "/npm/a%2f..%2f..%2fadmin", False),
        ("/npm/*", "/npm/%ef%bc%8e%ef%bc%8e/admin", False),  # Full-width dots.
        ("/npm/*", "/npm/..%ef%bc%8fadmin", False),  # A full-width slash.
        ("/npm/*", "/npm/caf%c3%a9", True),
        ("/npm/*", "/npm/100%25", False),
        ("/*", "/100%25/../a", True),
    ],
)
def test_which_encoded_paths_a_rule_allows(rule, path, allowed):
    assert allows(rules({"host": "api.test", "paths": rule}), f"https://api.test{path}") == allowed


def texts(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=7).map("".join)


AUTHORITIES = texts("api.test", "evil.test", *".:@/\\#?[]%\t ", "443", "::1", "API", "\u3002", "0x")
PATHS = texts(
    "/", "/", ".", "..", "%2e", "%2f", "%5c", "%25", "%c0%ae", "%20", ";", "\\", "a", "v1"
)


@given(st.text() | st.integers() | AUTHORITIES.map("http://{}".format))
def test_any_url_is_parsed_or_denied(url):
    try:
        parsed = parse_url(url)
    except Denied:
        return
    assert parse_url(f"{parsed.scheme}://{parsed.authority}{parsed.target}") == parsed


@given(AUTHORITIES, AUTHORITIES)
def test_another_parser_finds_the_same_host_in_an_allowed_url(before, after):
    for url in (f"https://{before}api.test{after}", f"https://api.test{after}"):
        if allows(rules("api.test"), url):
            assert urlsplit(url).hostname.lower().removesuffix(".") == "api.test"
            assert urlsplit(url).port in (None, 80, 443)


@given(PATHS)
def test_an_allowed_path_stays_under_its_prefix_however_a_server_reads_it(rest):
    path = f"/v1/{rest}"
    if allows(rules({"host": "api.test", "paths": "/v1/*"}), f"https://api.test{path}"):
        decoded = unquote(unquote(path.replace("%c0%ae", "."))).replace("\\", "/")
        segments = (segment.partition(";")[0].strip() for segment in decoded.split("/"))
        assert (posixpath.normpath("/".join(segments)) + "/").startswith("/v1/")
