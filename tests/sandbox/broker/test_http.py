import socket
import threading

import pytest

from fumehood import Policy, Sandbox, run
from tests.sandbox.broker.guest import fetch
from tests.sandbox.servers import web_server
from tests.sandbox.support import escaped, of_kind
from tests.waiting import PATIENCE


def allowing(*hosts, on_event=None, **settings):
    return Sandbox(Policy(allow_hosts=hosts, **settings), on_event=on_event)


def test_no_host_is_allowed_by_default(server):
    assert "is not in allow_hosts" in fetch(Sandbox(), server.url)
    assert server.seen == []


def test_a_socket_goes_nowhere_even_to_an_allowed_host(server):
    code = f"import socket; socket.socket().connect(('127.0.0.1', {server.port}))"
    assert allowing(server.host).run(code).status == "error"
    assert server.seen == []


def test_urllib_sends_and_receives(server):
    box = allowing(server.host)
    assert fetch(box, f"{server.url}/a?b=c", data=b"\0\xff", headers={"X-Note": "hi"}) == "hello"
    [seen] = server.seen
    assert (seen.method, seen.path, seen.body) == ("POST", "/a?b=c", b"\0\xff")
    assert seen.headers["X-Note"] == "hi"
    server.routes["/gone"] = lambda request: request.reply(status=404)
    assert "404" in fetch(box, f"{server.url}/gone")


def test_one_loopback_port_can_be_allowed_alone(server):
    with web_server() as neighbour:
        box = allowing(server.host)
        assert fetch(box, server.url) == "hello"
        assert fetch(box, neighbour.url).startswith("denied")
        assert neighbour.seen == []


def test_methods_and_paths_are_enforced(server):
    box = allowing({"host": server.host, "methods": ["get"], "paths": ["/v1/*", "/health"]})
    assert "only the methods GET" in fetch(box, f"{server.url}/v1/a", method="DELETE")
    for path in ("/admin", "/healthy", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin"):
        assert fetch(box, server.url + path).startswith("denied"), path
    override = {"X-HTTP-Method-Override": "DELETE"}
    assert fetch(box, f"{server.url}/v1/a", headers=override).startswith("denied")
    assert server.seen == []
    assert fetch(box, f"{server.url}/v1/a?q=../x") == fetch(box, f"{server.url}/health") == "hello"


def test_a_query_cannot_name_another_method(server):
    box = allowing({"host": server.host, "methods": ["GET", "POST"]})
    for query in ("_method=DELETE", "a=1;%5FMethod=put", "+.method[]=PUT", "%24httpMethod=PUT"):
        assert "names another" in fetch(box, f"{server.url}/a?{query}", method="POST"), query
    assert server.seen == []
    assert fetch(box, f"{server.url}/a?_method=get&payment_method=card&q=_method") == "hello"


def test_interim_responses_are_skipped(server):
    def hint_first(request):
        request.wfile.write(b"HTTP/1.1 102 Processing\r\n\r\n")
        request.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
        request.reply(b"the page")

    server.routes["/"] = hint_first
    assert fetch(allowing(server.host), server.url) == "the page"


def test_trace_is_never_sent(server):
    assert fetch(allowing(server.host), server.url, method="TRACE").startswith("denied")
    assert server.seen == []


def test_the_guest_cannot_choose_the_host_header_or_the_framing(server):
    headers = {"Host": "other.test", "Upgrade": "websocket"}
    assert fetch(allowing(server.host), server.url, headers=headers) == "hello"
    assert server.seen[0].headers.get_all("Host") == [server.host]
    assert "Upgrade" not in server.seen[0].headers


def test_a_name_is_checked_before_it_is_resolved(resolver):
    assert fetch(allowing("api.test"), "http://data-in-a-name.test/").startswith("denied")
    assert resolver.asked == []


def test_a_name_that_leads_to_loopback_is_refused_unless_listed(server, resolver):
    resolver.names["api.test"] = ["127.0.0.1"]
    name = f"api.test:{server.port}"
    assert "does not list literally" in fetch(allowing(name), f"http://{name}/")
    assert server.seen == []
    assert fetch(allowing(name, server.host), f"http://{name}/") == "hello"


def test_a_name_gets_no_more_than_the_rule_of_its_address(server, resolver):
    resolver.names["rebound.api.test"] = ["127.0.0.1"]
    box = allowing(f"*.api.test:{server.port}", {"host": server.host, "methods": ["GET"]})
    url = f"http://rebound.api.test:{server.port}/"
    assert fetch(box, url, method="DELETE").startswith("denied")
    assert fetch(box, url, headers={"X-HTTP-Method": "DELETE"}).startswith("denied")
    assert server.seen == []
    assert fetch(box, url) == "hello"


def test_the_checked_address_is_the_one_connected_to(server, resolver):
    resolver.names["api.test"] = ["127.0.0.2", "127.0.0.1"]
    name, events = f"api.test:{server.port}", []
    with socket.create_server(("127.0.0.2", server.port)) as unlisted:
        box = allowing(name, server.host, on_event=events.append)
        assert fetch(box, f"http://{name}/", timeout=20) == "hello"
        unlisted.setblocking(False)
        with pytest.raises(BlockingIOError):
            unlisted.accept()
    assert resolver.asked == ["api.test"]
    assert of_kind(events, "http")[0]["addresses"] == ["127.0.0.1"]


def test_an_address_family_that_the_host_lacks_is_passed_over(server, resolver, monkeypatch):
    monkeypatch.setattr(socket, "AF_INET6", 12345)
    resolver.names["api.test"] = ["::1", "127.0.0.1"]
    name = f"api.test:{server.port}"
    assert fetch(allowing(name, server.host, f"[::1]:{server.port}"), f"http://{name}/") == "hello"


def test_every_redirect_hop_is_checked(server, other_server):
    server.redirect("/first", "/second")
    server.redirect("/second", other_server.url)
    events = []
    outcome = fetch(allowing(server.host, on_event=events.append), f"{server.url}/first")
    assert f"{other_server.host} is not in allow_hosts" in outcome
    assert other_server.seen == []
    assert [event["decision"] for event in of_kind(events, "http")] == ["allow", "allow", "deny"]
    assert fetch(allowing(server.host, other_server.host), f"{server.url}/first") == "hello"


def test_https_checks_the_certificate(tls_server, resolver, monkeypatch):
    resolver.names["impostor.test"] = ["127.0.0.1"]
    impostor = f"impostor.test:{tls_server.port}"
    box = allowing(tls_server.name, impostor, tls_server.host)
    assert fetch(box, f"https://{tls_server.name}/") == "hello"
    assert "CERTIFICATE_VERIFY_FAILED" in fetch(box, f"https://{impostor}/")
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "CERTIFICATE_VERIFY_FAILED" in fetch(box, f"https://{tls_server.name}/")
    assert len(tls_server.seen) == 1


def test_the_hosts_proxy_is_not_used(server, other_server, monkeypatch):
    monkeypatch.setenv("http_proxy", other_server.url)
    assert fetch(allowing(server.host), server.url) == "hello"
    assert other_server.seen == []


def test_the_number_of_requests_is_limited(server):
    code = f"import urllib.request\nfor _ in range(3): urllib.request.urlopen({server.url!r})"
    assert "requests = 2" in allowing(server.host, requests=2).run(code).stderr
    assert len(server.seen) == 2


def test_sizes_are_limited(server):
    server.routes["/large"] = lambda request: request.reply(b"x" * 2049)
    server.routes["/fits"] = lambda request: request.reply(b"x" * 2048)
    box = allowing(server.host, request_size="2K", response_size="2K")
    assert "request_size = 2 KiB" in fetch(box, server.url, data=b"x" * 3000)
    assert server.seen == []
    assert "response_size = 2 KiB" in fetch(box, f"{server.url}/large")
    assert len(fetch(box, f"{server.url}/fits")) == 2048


def test_an_endless_response_is_cut_off(server):
    def endless(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        for _ in range(1000):
            request.wfile.write(b"x" * 65536)

    server.routes["/"] = endless
    assert "response_size" in fetch(allowing(server.host, response_size="1M"), server.url)


@pytest.mark.parametrize(
    "response",
    [
        *(b"", b"nonsense\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort"),
        b"HTTP/1.1 200 OK\r\nContent-Le",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        pytest.param(b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 50_000 + b"\r\n", id="endless"),
    ],
)
def test_a_broken_response_is_the_guests_error(server, response):
    server.routes["/"] = lambda request: request.wfile.write(response)
    assert fetch(allowing(server.host), server.url).startswith("failed")


def test_a_silent_server_is_hung_up_on_at_the_deadline(server):
    hung_up = threading.Event()
    server.routes["/"] = lambda request: (request.rfile.read(1), hung_up.set())
    code = f"import urllib.request; urllib.request.urlopen({server.url!r})"
    assert run(code, Policy(allow_hosts=[server.host], timeout=1)).status == "timeout"
    assert not server.seen or hung_up.wait(PATIENCE)


def test_the_guests_own_timeout_applies(server):
    server.routes["/"] = lambda request: request.rfile.read(1)
    assert "timed out" in fetch(allowing(server.host), server.url, timeout=0.1)


ASK = """
import json
from fumehood.sandbox.worker import channel
channel.send(channel.protocol.Request(body=json.dumps(question).encode()))
print(channel.receive().body.decode())
"""


@pytest.mark.parametrize(
    "change",
    [
        {"headers": [["X-A", "b\r\nX-Smuggled: c"]]},
        {"headers": [["X-A: b\r\nX-Smuggled", "c"]]},
        {"headers": [["X-A", "b"]] * 201},
        {"headers": "text"},
        {"method": "GET /admin HTTP/1.1\r\nX:"},
        {"method": ["GET"]},
        {"body": "text"},
        {"body": {"$bytes": "eHh4" * 1000}},
    ],
    ids=lambda change: str(change)[:40],
)
def test_a_question_that_skips_the_guests_library_is_checked_too(server, change):
    question = {"op": "http", "method": "GET", "url": server.url}
    box = escaped(Policy(allow_hosts=[server.host], request_size="2K"))
    assert '"denied":true' in box.run(ASK, inputs={"question": question | change}).stdout
    assert server.seen == []
    assert '"status":200' in box.run(ASK, inputs={"question": question}).stdout
