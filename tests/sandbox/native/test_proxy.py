import ssl
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import Sandbox

GET = "import urllib.request as u\nu.urlopen(u.Request(url, data, headers)%s).read().decode()"


def fetch(box, url, data=None, headers=None):
    return box.run(GET % "", inputs={"url": url, "data": data, "headers": headers or {}})


@pytest.fixture
def secure_site(site):
    """A server that speaks TLS, and a function that fetches from it in a sandbox."""
    authority = pytest.importorskip("trustme").CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = site(context)

    def fetch_securely(box, path="/"):
        inputs = {"url": f"https://{server.address}{path}", "data": None, "headers": {}}
        inputs["pem"] = authority.cert_pem.bytes().decode()
        code = "import ssl\n" + GET % ", context=ssl.create_default_context(cadata=pem)"
        return box.run(code, inputs=inputs)

    return server, fetch_securely


def test_only_an_allowed_host_is_reached_and_each_decision_is_recorded(native, site):
    allowed, other, events = site(), site(), []
    box = native(allow_hosts=[allowed.address], options={"on_event": events.append})
    assert fetch(box, f"http://{allowed.address}/", b"sent").ok
    assert allowed.seen[0][3] == b"sent"
    assert "not in allow_hosts" in fetch(box, f"http://{other.address}/").stderr
    assert "403" in fetch(box, f"http://{allowed.address}/to/{other.address}").stderr
    assert not other.seen
    decisions = [event["decision"] for event in events if event["event"] == "http"]
    assert decisions == ["allow", "deny", "allow", "deny"]


def test_there_is_no_way_round_the_proxy(native, site):
    server = site()
    code = f"import socket; socket.create_connection(('127.0.0.1', {server.server_port}))"
    assert "ConnectionRefusedError" in native(allow_hosts=[server.address]).run(code).stderr


def test_a_tunnel_reaches_only_an_allowed_host(native, site, secure_site):
    server, fetch_securely = secure_site
    assert "not in allow_hosts" in fetch_securely(native(allow_hosts=[site().address])).stderr
    assert not server.seen
    assert fetch_securely(native(allow_hosts=[server.address])).ok


def test_a_tunnel_has_the_size_limit(native, secure_site):
    server, fetch_securely = secure_site
    box = native(allow_hosts=[server.address], response_size="50K")
    assert fetch_securely(box).ok
    assert not fetch_securely(box, "/large").ok


def test_methods_and_paths_hold_for_plain_http(native, site):
    plain = site()
    box = native(allow_hosts=[{"host": plain.address, "paths": ["/open"]}])
    assert fetch(box, f"http://{plain.address}/open").ok
    assert "only the paths" in fetch(box, f"http://{plain.address}/closed").stderr
    assert len(plain.seen) == 1


def test_a_secret_reaches_loopback_and_never_the_guest(native, site):
    server = site()
    secrets = {"KEY": {"hosts": [server.address], "value": "real-canary"}}
    box = native(allow_hosts=[server.address], secrets=secrets)
    placeholder = box.exec(["printenv", "KEY"]).stdout.strip()
    echo = fetch(box, f"http://{server.address}/", headers={"Authorization": placeholder})
    assert server.seen[0][2]["Authorization"] == "real-canary"
    assert placeholder in echo.value


def test_tools_work_in_a_session_and_in_any_python(native):
    calls = []
    tools = {"add": lambda a, b: a + b, "other": lambda: calls.append(1)}
    box = native(tools=["add"], tool_size="1K", options={"tools": tools})
    assert box.run("call_tool('add', a=b'x', b=b'y')").value == b"xy"
    assert box.exec(["python", "-c", "print(call_tool('add', a=1, b=2))"]).stdout == "3\n"
    assert "ToolDenied" in box.run("call_tool('other')").stderr
    for size in (2000, 30 << 20):
        assert "tool_size" in box.run(f"call_tool('add', a='x' * {size}, b='')").stderr
    assert not calls


def test_a_guest_that_keeps_asking_is_stopped(native):
    code = "while True:\n    try: call_tool('none')\n    except ToolDenied: pass"
    assert native(tool_calls=2).run(code).stopped_by == "tool_calls"


def test_a_hung_tool_and_idle_connections_end_at_the_deadline(native):
    release = threading.Event()
    box = native(options={"tools": {"hang": release.wait}})
    code = (
        "import socket\n"
        "held = [socket.create_connection(('127.0.0.1', 3128)) for _ in range(20)]\n"
        "call_tool('hang')"
    )
    result = box.run(code, timeout=2)
    release.set()
    assert result.status == "timeout" and "concurrent_calls" not in result.reason


def test_a_run_that_waits_for_a_connection_is_told_of_the_setting(native):
    box = native(options={"tools": {"ping": lambda: 1}})
    assert box.run("import socket; ping()").value == 1
    code = "held = [socket.create_connection(('127.0.0.1', 3128)) for _ in range(32)]; ping()"
    result = box.run(code, timeout=4)
    assert result.status == "timeout" and "Raise concurrent_calls" in result.reason


def test_no_bytes_upset_the_proxy():
    code = """
import socket
with socket.create_connection(("127.0.0.1", 3128)) as proxy:
    proxy.sendall(data)
    proxy.shutdown(socket.SHUT_WR)
    answer = proxy.makefile("rb").read()
answer"""
    words = st.sampled_from(
        [
            *(b"GET ", b"POST ", b"CONNECT ", b"/fumehood/tool", b"http://", b"127.0.0.1:1", b"["),
            *(b" HTTP/1.1\r\n", b"\r\n", b"Content-Length: ", b"Transfer-Encoding: chunked\r\n"),
            *(b"2", b"-1", b"0\r\n", b"{}", b'{"name": []}', b"\xff", b"Expect: 100-continue\r\n"),
        ]
    )
    starts = st.sampled_from(
        [b"", b"CONNECT ", b"POST /fumehood/tool HTTP/1.1\r\n", b"GET http://a/ HTTP/1.1\r\n"]
    )
    with Sandbox(tier="native") as box:

        @given(starts, st.lists(words | st.binary(max_size=4), max_size=10))
        @settings(max_examples=200)
        def check(start, parts):
            result = box.run(code, inputs={"data": start + b"".join(parts) + b"\r\n\r\n"})
            assert result.value.startswith(b"HTTP/1.1 "), result

        check()


def test_a_connection_left_in_the_queue_is_not_served_in_the_next_run(native, site):
    server = site()
    box = native(allow_hosts=[server.address])
    code = """
import socket
idle = [socket.create_connection(("127.0.0.1", 3128)) for _ in range(40)]
idle[-1].sendall(f"GET http://{address}/late HTTP/1.0\\r\\n\\r\\n".encode())
"""
    assert box.run(code, inputs={"address": server.address}).ok
    assert box.run("try: idle[-1].recv(9)\nexcept OSError: pass").ok
    assert server.seen == []


def test_a_request_needs_no_host_header(native, site):
    server = site()
    code = "import socket; proxy = socket.create_connection(('127.0.0.1', 3128)); "
    code += f"proxy.sendall(b'GET http://{server.address}/ HTTP/1.1\\r\\n\\r\\n'); proxy.recv(12)"
    assert native(allow_hosts=[server.address]).run(code).value == b"HTTP/1.1 200"
