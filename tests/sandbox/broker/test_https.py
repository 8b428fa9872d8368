"""The whole policy holds over HTTPS on the native tier, and bodies stream."""

import base64
import contextlib
import gzip
import ssl
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.sandbox.broker import proxy, tls
from tests.sandbox.support import of_kind
from tests.waiting import PATIENCE, wait_until

VALUE, PLACEHOLDER = "canary-7f3a91c0e2d4b6a8", "fumehood-secret-KEY-placeholder"
# What it returns is reversed, or the scrubbing of results would hide what the guest was shown.
CLIENT = """
import http.client, os, socket, ssl
def connect(place, name=None, secure=True):
    link = socket.create_connection(("127.0.0.1", 3128))
    link.sendall(f"CONNECT {place} HTTP/1.1\\r\\n\\r\\n".encode())
    link.recv(1000)
    if secure:
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.check_hostname = not name
        link = context.wrap_socket(link, server_hostname=name or place.split(":")[0])
    client = http.client.HTTPConnection(place)
    client.sock = link
    return client
def ask(place, path="/", method="GET", body=None, headers={}, **how):
    client = connect(place, **how)
    client.request(method, path, body, {"Authorization": os.environ.get("KEY", "")} | headers)
    return client.getresponse()
def shown(*arguments, **options):
    response = ask(*arguments, **options)
    return f"{response.status} {response.reason} {response.headers}{response.read()}"[::-1]
"""


@pytest.fixture
def guest(native, tls_server):
    """A sandbox with a secret for the TLS server, and with the functions of CLIENT."""

    def make(**settings):
        secrets = {"KEY": {"hosts": tls_server.name, "value": VALUE}}
        defaults = {"allow_hosts": [tls_server.name, tls_server.host], "secrets": secrets}
        box = native(**defaults | settings)
        assert box.run(CLIENT, inputs={"place": tls_server.name}).ok
        return box

    return make


def shown(box, arguments=""):
    result = box.run(f"shown(place, {arguments})")
    assert result.ok, result.stderr
    return result.value[::-1]


def test_a_secret_goes_over_https_and_its_echo_is_scrubbed(guest, tls_server):
    tls_server.routes["/"] = lambda request: request.reply(VALUE.encode(), Echo=VALUE)
    box = guest()
    answer = shown(box)
    assert tls_server.seen[0].headers["Authorization"] == VALUE
    assert answer.count(PLACEHOLDER) == 2
    assert f"Content-Length: {len(PLACEHOLDER)}" in answer
    [event] = of_kind(box.events, "http")
    assert (event["url"], event["secrets_sent"]) == (f"https://{tls_server.name}/", ["KEY"])


def test_a_secret_goes_over_https_to_an_address_on_loopback(guest, tls_server):
    box = guest(secrets={"KEY": {"hosts": tls_server.host, "value": VALUE}})
    assert box.run(f"ask({tls_server.host!r}).status").value == 200
    assert tls_server.seen[0].headers["Authorization"] == VALUE


@pytest.mark.parametrize("login", ["u:{}", "us:{}", "{}:"])
def test_a_placeholder_inside_a_basic_login_is_filled_in(guest, tls_server, login):
    def basic(secret):
        return "Basic " + base64.b64encode(login.format(secret).encode()).decode()

    tls_server.routes["/"] = lambda request: request.reply(basic(VALUE).encode())
    answer = shown(guest(), f"headers={{'Authorization': {basic(PLACEHOLDER)!r}}}")
    assert tls_server.seen[0].headers["Authorization"] == basic(VALUE)
    assert basic(PLACEHOLDER) in answer


def test_a_compressed_echo_is_scrubbed_or_refused(guest, tls_server):
    packed = gzip.compress(VALUE.encode())
    tls_server.routes["*"] = lambda r: r.reply(packed, **{"Content-Encoding": r.path[1:]})
    box = guest()
    answer = shown(box, "'/gzip'")
    assert PLACEHOLDER in answer
    assert "Content-Encoding" not in answer
    assert shown(box, "'/br'").startswith("502 fumehood: this host is named under secrets")


def test_a_sloppy_header_hides_neither_the_framing_nor_the_compression(guest, tls_server):
    box, packed = guest(), gzip.compress(VALUE.encode())
    rest = b"\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked \r\n\r\n"
    rest += b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed)
    for sloppy in (b"A : b", b"A B: c", b"no colon", b"A: b\rc", b"A: b\r\n c"):
        whole = b"HTTP/1.1 200 OK\r\n" + sloppy + rest
        tls_server.routes["/"] = lambda request, whole=whole: request.wfile.write(whole)
        assert shown(box).endswith(f"b'{PLACEHOLDER}'"), sloppy


def test_methods_and_paths_hold_over_https(guest, tls_server):
    rule = {"host": tls_server.name, "methods": ["GET"], "paths": ["/v1/*"]}
    box = guest(allow_hosts=[rule, tls_server.host], secrets={}, requests=1)
    assert "allows only the methods GET" in shown(box, "'/v1/a', 'DELETE'")
    assert "allows only the paths /v1/*" in shown(box, "'/admin'")
    assert "allows only the paths /v1/*" in shown(box, "'/admin', secure=False")
    assert tls_server.seen == []
    assert shown(box, "'/v1/a'").startswith("200")


def test_a_tunnel_serves_only_the_host_that_it_was_opened_to(guest, tls_server):
    box = guest()
    assert "Host header names other.test" in shown(box, "headers={'Host': 'other.test'}")
    assert "Host header names api.test:1" in shown(box, "headers={'Host': 'api.test:1'}")
    assert "request names https://other.test/" in shown(box, "'https://other.test/'")
    assert not box.run("ask(place, name='other.test')").ok
    assert tls_server.seen == []
    events = of_kind(box.events, "http")
    assert [each["decision"] for each in events] == ["deny"] * 4
    assert "TLS handshake names other.test" in events[-1]["reason"]


def test_a_plain_tunnel_cannot_ask_for_a_host_that_has_rules(guest, tls_server):
    box = guest()
    assert not box.run(f"ask({tls_server.host!r}, name='api.test')").ok
    assert tls_server.seen == []
    assert "TLS handshake names api.test" in of_kind(box.events, "limit")[0]["reason"]


def arriving(data, size):
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    return SimpleNamespace(recv=lambda _: next(pieces, b""))


@given(st.integers(1, 600), st.integers(1, 600))
def test_the_name_in_a_handshake_is_found_however_it_is_split(record_size, read_size):
    sent, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="API.test").do_handshake()
    hello = sent.read()[5:]
    parts = (hello[start : start + record_size] for start in range(0, len(hello), record_size))
    records = b"".join(b"\x16\x03\x01" + len(part).to_bytes(2) + part for part in parts)
    assert tls.read_hello(arriving(records, read_size), b"") == (records, "api.test")


@given(st.binary(max_size=200))
def test_no_bytes_upset_the_reading_of_a_handshake(data):
    records = b"\x16\x03\x01" + len(data).to_bytes(2) + data
    assert tls.read_hello(arriving(records, 1000), b"")[0] == records


def test_the_real_server_is_verified_before_it_is_sent_anything(guest, tls_server, resolver):
    resolver.names["impostor.test"] = ["127.0.0.1"]
    impostor = f"impostor.test:{tls_server.port}"
    secrets = {"KEY": {"hosts": impostor, "value": VALUE}}
    box = guest(allow_hosts=[impostor, tls_server.host], secrets=secrets)
    assert "CERTIFICATE_VERIFY_FAILED" in box.run(f"ask({impostor!r}).reason").value
    assert tls_server.seen == []


def test_each_session_has_its_own_authority_and_no_key(guest, tls_server, tmp_path):
    with (tmp_path / "authority.pem").open("a") as hosts_roots:
        hosts_roots.write("-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n")
    issuer = "connect({!r}).sock.getpeercert()['issuer'][0][0][1]"
    first, second = guest(), guest(disk="4K")
    names = [box.run(issuer.format(tls_server.name)).value for box in (first, second)]
    assert names[0] != names[1]
    assert all(name.startswith("fumehood session") for name in names)
    # No rule needs the requests to the address, so there the guest meets the real server.
    assert "trustme" in first.run(issuer.format(tls_server.host)).value
    search = first.exec(["sh", "-c", 'grep -rl "PRIVATE KEY" "$(dirname "$SSL_CERT_FILE")"'])
    assert (search.exit_code, search.stdout) == (1, "")
    assert "Read-only" in first.exec(["sh", "-c", 'rm -f "$SSL_CERT_FILE"']).stderr


def test_cryptography_is_loaded_only_where_a_rule_needs_it(native, server):
    code = f"""
import sys, fumehood
with fumehood.Sandbox(fumehood.Policy(allow_hosts={server.host!r}), tier="native") as box:
    assert box.run("import urllib.request as u; u.urlopen({server.url!r})").ok
assert "cryptography" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("way", ["https", "http", "http with no secret"])
def test_events_arrive_as_they_are_sent(guest, tls_server, server, way):
    heard = threading.Event()

    def events(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        request.wfile.write(f"data: one\n\ndata: {VALUE[:9]}".encode())
        if heard.wait(PATIENCE):
            request.wfile.write(f"{VALUE[9:]}\n\n".encode())

    tls_server.routes["/"] = server.routes["/"] = events
    options, opening = {"tools": {"heard": heard.set}}, "ask(place)"
    if way != "https":
        secrets = {"KEY": {"hosts": server.host, "value": VALUE}} if way == "http" else {}
        options |= {"allow_hosts": server.host, "secrets": secrets}
        opening = f"__import__('urllib.request').request.urlopen({server.url!r})"
    code = f"r = {opening}; first = r.readline(); call_tool('heard'); (first + r.read())[::-1]"
    second = VALUE if way.endswith("no secret") else PLACEHOLDER
    assert guest(**options).run(code).value[::-1] == f"data: one\n\ndata: {second}\n\n".encode()


@pytest.mark.parametrize("headers", [{}, {"Content-Length": "6"}])
def test_a_request_body_streams(guest, tls_server, headers):
    box = guest(tools={"arrived": lambda: bool(wait_until(lambda: tls_server.arrived))})
    code = "def body():\n    yield b'one'; call_tool('arrived'); yield b'two'\n"
    assert box.run(f"{code}ask(place, '/', 'PUT', body(), {headers}).status").value == 200
    assert tls_server.seen[0].body == b"onetwo"


def test_a_body_in_chunks_has_the_size_limit(guest, tls_server):
    box, send = guest(request_size="2M"), "'/', 'PUT', iter([bytes(1 << 19)] * {})"
    assert shown(box, send.format(5)).startswith("403 fumehood: over the limit request_size")
    assert tls_server.seen == []
    assert shown(box, send.format(3)).startswith("200")


def test_a_guess_in_a_streamed_body_is_not_checked_by_its_echo(guest, tls_server):
    tls_server.routes["/"] = lambda request: request.reply(request.body)
    body = f"iter([bytes(2 << 20), b'{VALUE[:5]}', b'{VALUE[5:]}'])"
    code = f"r = ask(place, '/', 'PUT', {body}); r.length, b'fumehood' in r.read()"
    assert guest(request_size="4M").run(code).value == [None, False]


def test_a_response_over_the_limit_is_never_taken_for_whole(guest, tls_server):
    tls_server.routes["/known"] = lambda request: request.reply(b"\n" * 5000)
    tls_server.routes["/"] = lambda r: r.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"\n" * 5000)
    box = guest(response_size="4K")
    assert shown(box, "'/known'").startswith("403 fumehood: over the limit response_size = 4 KiB")
    result = box.run("ask(place).read()")
    assert "IncompleteRead" in result.stderr
    assert "response_size = 4 KiB" in result.reason


def test_a_workspace_makes_room_for_a_large_package(guest, tls_server, tmp_path):
    tls_server.routes["/"] = lambda request: request.reply(bytes(9 << 20))
    (tmp_path / "project").mkdir()
    assert shown(guest()).startswith("403 fumehood: over the limit response_size = 8 MiB")
    assert guest(workspace=tmp_path / "project").run("len(ask(place).read())").value == 9 << 20


def test_a_job_sends_a_secret_between_runs(guest, tls_server):
    code = f"{CLIENT}\nprint(ask({tls_server.name!r}).status)"
    assert guest().start(["python", "-c", code]).wait().stdout == "200\n"
    assert tls_server.seen[0].headers["Authorization"] == VALUE


def test_a_failed_run_names_the_refusal_that_its_program_may_have_hidden(guest, tls_server):
    tls_server.routes["/"] = lambda request: request.reply(bytes(50_000))
    box = guest(secrets={}, response_size="20K", env={"SSL_CERT_FILE": "/dev/null"})
    fetch = "import urllib.request as u; u.urlopen(url, context=ssl._create_unverified_context())"
    result = box.run(f"{fetch}.read()", inputs={"url": f"https://{tls_server.name}/"})
    assert "over the limit response_size = 20 KiB" in result.reason
    assert box.run("1 / 0").reason is None
    distrustful = guest(env={"SSL_CERT_FILE": "/dev/null"})
    code = """
link = connect(place, secure=False).sock
try: ssl.create_default_context().wrap_socket(link.dup(), server_hostname="api.test")
finally: link.makefile("rb").read()"""
    assert "$SSL_CERT_FILE" in distrustful.run(code).reason


def test_a_silent_server_is_left_once_its_client_has_gone(guest, tls_server, monkeypatch):
    monkeypatch.setattr(proxy, "_SILENCE_AFTER_HANG_UP", 0.05)
    left = threading.Event()

    def stay_silent(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        request.rfile.read(1)
        left.set()

    tls_server.routes["/"] = stay_silent
    box = guest(tools={"left": lambda: left.wait(PATIENCE)})
    assert box.run("ask(place).close(); call_tool('left')").value is True


def test_a_guest_calls_its_own_server_while_a_port_of_the_hosts_is_allowed(native, server):
    code = """
import http.server, threading, urllib.request as web
class Own(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(f"HTTP/1.0 200 OK\\r\\n\\r\\n{self.path} {len(body)}".encode())
own = http.server.HTTPServer(("127.0.0.1", 0), Own)
threading.Thread(target=own.serve_forever, daemon=True).start()
urls = [f"http://{host}:{own.server_port}/a?b" for host in ("127.0.0.1", "localhost")]
tunnel = connect(f"127.0.0.1:{own.server_port}", secure=False)
tunnel.request("POST", "/c", b"")
answers = [web.urlopen(url, bytes(2 << 20)).read() for url in urls]
[*answers, tunnel.getresponse().read(), web.urlopen(hosts).read()]"""
    box = native(allow_hosts=server.host, requests=1)
    result = box.run(CLIENT + code, inputs={"hosts": server.url})
    assert result.value == [b"/a?b 2097152", b"/a?b 2097152", b"/c 0", b"hello"], result.stderr
    assert len(of_kind(box.events, "http")) == 1
