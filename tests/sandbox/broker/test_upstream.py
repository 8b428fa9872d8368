"""The broker goes out through the proxy that the policy names."""

import base64
import contextlib
import json
import socket
import threading

import pytest

from fumehood import Policy, PolicyError, Sandbox
from fumehood.server import ceiling
from fumehood.server.refusal import Refusal
from tests.sandbox.broker.guest import fetch
from tests.sandbox.servers import web_server

VALUE, LOGIN = "canary-7f3a91c0e2d4b6a8", base64.b64encode(b"me:p@ss").decode()
BEARER = {"Authorization": "Bearer {KEY}"}


@pytest.fixture
def upstream(tls_server):
    """Answers plain requests itself, and leads every tunnel to the TLS server."""

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    def serve(request):
        if request.headers["Proxy-Authorization"] != f"Basic {LOGIN}":
            return request.reply(status=407)
        if request.command != "CONNECT":
            return request.reply(f"proxied {request.headers['Proxy-Authorization']}".encode())
        with socket.socket() as far:
            far.connect(("127.0.0.1", tls_server.port))
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(request.connection, far), daemon=True).start()
            return copy(far, request.connection)

    with web_server() as proxy:
        proxy.routes["*"], proxy.login_url = serve, f"http://me:p%40ss@{proxy.host}"
        yield proxy


@pytest.fixture(params=["wasm", "native"])
def sandbox(request, native):
    return native if request.param == "native" else lambda **keys: Sandbox(Policy(**keys))


def get(box, url):
    code = "import os, urllib.request as u\nheaders = {'Authorization': os.getenv('KEY', '')}\n"
    code += "u.urlopen(u.Request(url, headers=headers)).read().decode()"
    result = box.run(code, inputs={"url": url})
    return result.value or result.stderr


def test_requests_go_through_it_by_name(sandbox, upstream, tls_server, resolver):
    del resolver.names["api.test"]  # As behind most proxies, only the proxy can resolve it.
    secrets = {"KEY": {"hosts": "api.test", "value": VALUE}}
    box = sandbox(allow_hosts="api.test", secrets=secrets, upstream_proxy=upstream.login_url)
    assert get(box, "https://api.test/") == "hello"
    assert tls_server.seen[0].headers["Authorization"] == VALUE
    assert "Proxy-Authorization" not in tls_server.seen[0].headers
    assert get(box, "http://api.test/a") == "proxied Basic fumehood-upstream-proxy-login"
    assert "not in allow_hosts" in get(box, "https://other.test/")
    assert [each.path for each in upstream.seen] == ["api.test:443", "http://api.test/a"]
    assert not any(VALUE in str(each.headers) for each in upstream.seen)


def test_a_plain_tunnel_goes_through_it(native, upstream, tls_server, tmp_path):
    box = native(allow_hosts=tls_server.host, upstream_proxy=upstream.login_url)
    box.put_file("ca.pem", (tmp_path / "authority.pem").read_bytes())
    box.run("import os; os.environ['SSL_CERT_FILE'] = '/tmp/ca.pem'")
    assert get(box, tls_server.url) == "hello"
    assert [each.path for each in upstream.seen] == [tls_server.host]
    assert LOGIN not in json.dumps(box.events) + repr(Policy(upstream_proxy=upstream.login_url))


def test_plain_http_in_a_tunnel_is_handed_to_it_as_a_request(native, upstream, resolver):
    del resolver.names["api.test"]
    box = native(allow_hosts="api.test", upstream_proxy=upstream.login_url)
    code = """
import http.client
client = getattr(http.client, kind)("127.0.0.1", 3128)
client.set_tunnel(host, 80)
client.request("GET", "/a")
client.getresponse().status
"""

    def ask(kind, host):
        return box.run(code, inputs={"kind": kind, "host": host})

    assert ask("HTTPConnection", "api.test").value == 200
    assert "not in allow_hosts" in ask("HTTPConnection", "other.test").stderr
    assert "SSLError" in ask("HTTPSConnection", "api.test").stderr
    assert [each.path for each in upstream.seen] == ["http://api.test/a"]


def test_it_is_named_when_it_hangs_up(upstream, server):
    upstream.routes["*"] = lambda request: None
    box = Sandbox(Policy(allow_hosts=server.host, upstream_proxy=upstream.url))
    assert "upstream_proxy: RemoteDisconnected" in get(box, server.url)


def test_no_secret_crosses_it_in_the_clear_even_to_loopback(upstream, server):
    secrets = {"KEY": {"hosts": server.host, "value": VALUE}}
    policy = Policy(allow_hosts=server.host, secrets=secrets, upstream_proxy=upstream.login_url)
    fetch(Sandbox(policy), server.url, headers=BEARER)
    assert "placeholder" in upstream.seen[0].headers["Authorization"]


def test_a_name_that_leads_to_an_unlisted_address_is_not_handed_to_it(upstream):
    box = Sandbox(Policy(allow_hosts="api.test", upstream_proxy=upstream.login_url))
    assert "does not list literally" in get(box, "https://api.test/")
    assert upstream.seen == []


def test_its_refusal_names_the_setting_and_nothing_goes_round_it(upstream, tls_server, server):
    box = Sandbox(Policy(allow_hosts=[tls_server.host, server.host], upstream_proxy=upstream.url))
    for each in (tls_server, server):
        assert f"upstream_proxy refused {each.host} with status 407" in get(box, each.url)
        assert each.seen == []


@pytest.mark.parametrize("status", [401, 403, 407])
def test_only_a_refused_login_gets_advice_on_the_login(upstream, tls_server, status):
    upstream.routes["*"] = lambda request: request.reply(status=status)
    box = Sandbox(Policy(allow_hosts=tls_server.host, upstream_proxy=upstream.url))
    assert ("a valid USER:PASSWORD@" in get(box, tls_server.url)) == (status != 403)


def test_some_hosts_bypass_it(upstream, server):
    setting = {"url": upstream.url, "bypass": [server.host]}
    box = Sandbox(Policy(allow_hosts=server.host, upstream_proxy=setting))
    assert get(box, server.url) == "hello"
    assert upstream.seen == []
    remote = Policy(upstream_proxy="proxy.test:3128").upstream_proxy
    assert [remote.serves(host, 80) for host in ("127.0.0.1", "a.test")] == [False, True]


@pytest.mark.parametrize(
    "setting",
    [
        *("socks5://a:hunter2@b:1", "http://a:hunter2@b:port", "http://a:hunter2@b/x", {}, 5),
        {"from_env": "http://a:hunter2@b:1"},
    ],
)
def test_a_bad_setting_is_refused_without_quoting_its_password(setting):
    with pytest.raises(PolicyError, match="upstream_proxy") as caught:
        Policy(upstream_proxy=setting)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("entry", "advice"), [(".a.test", "start with"), ("10.0.0.0/8", "range")])
def test_an_entry_copied_from_no_proxy_gets_advice(entry, advice):
    with pytest.raises(PolicyError, match=advice):
        Policy(upstream_proxy={"url": "proxy.test:3128", "bypass": [entry]})


def test_a_file_takes_the_password_from_the_environment(tmp_path, monkeypatch):
    file = tmp_path / "policy.toml"
    file.write_text('upstream_proxy = "http://me:p%40ss@proxy.test:3128"')
    with pytest.raises(PolicyError, match="keep the password out of this file"):
        Policy.load(file)
    file.write_text('upstream_proxy = { from_env = "OUR_PROXY" }')
    with pytest.raises(PolicyError, match="OUR_PROXY is not set"):
        Policy.load(file)
    monkeypatch.setenv("OUR_PROXY", "http://me:p%40ss@proxy.test:3128/")
    assert Policy.load(file).replace(timeout=1).upstream_proxy._login == LOGIN


@pytest.mark.parametrize("asked", ["http://127.0.0.1:1", None, []])
def test_a_daemons_client_can_neither_set_nor_drop_nor_see_it(asked):
    operators = Policy(allow_hosts="api.test", upstream_proxy="proxy.test:3128")
    with pytest.raises(Refusal):
        ceiling.narrow(operators, {"upstream_proxy": asked})
    narrowed = ceiling.narrow(operators, {"allow_hosts": ["api.test:443"]})
    assert narrowed.upstream_proxy == operators.upstream_proxy
    assert "proxy.test" not in json.dumps(ceiling.public(operators))
