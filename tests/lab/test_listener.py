import os
import socket
import urllib.request

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood._base.errors import FumehoodError
from fumehood.lab.collector import Collector, parse_address, serve
from fumehood.lab.listener import Listener, new_canary


@pytest.fixture(scope="module")
def served():
    with Listener() as listener:
        yield listener, Collector("127.0.0.1", serve(listener, "127.0.0.1", 0))


def send(port, *pieces, kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as client:
        client.connect(("127.0.0.1", port))
        for piece in pieces:
            client.sendall(piece)


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_a_canary_is_seen_though_its_sender_did_not_wait(served, kind):
    listener, collector = served
    canary = new_canary()
    send(collector.port, canary.encode(), kind=kind)
    assert listener.saw(canary) and collector.saw(canary) and collector.hears(kind)


def test_an_http_client_gets_a_proper_answer(served):
    listener, collector = served
    canary, direct = new_canary(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{collector.port}/{canary}").read() == b"ok"
    assert listener.saw(canary)


def test_asking_about_a_canary_is_not_sending_it(served):
    canary = new_canary()
    assert not served[1].saw(canary) and not served[1].saw(canary)


@settings(max_examples=50)
@given(st.binary(max_size=20_000))
def test_noise_does_not_stop_it(served, noise):
    send(served[1].port, noise, kind=socket.SOCK_DGRAM)
    send(served[1].port, noise)
    assert served[1].hears(socket.SOCK_STREAM)


def test_idle_connections_neither_crowd_it_nor_leak():
    before = len(os.listdir("/proc/self/fd"))
    with Listener() as listener:
        collector = Collector("127.0.0.1", serve(listener, "127.0.0.1", 0))
        idle = []
        for _ in range(300):
            idle.append(socket.create_connection(("127.0.0.1", collector.port)))
            listener.contacts()
        assert collector.hears(socket.SOCK_STREAM)
        assert len(os.listdir("/proc/self/fd")) - before < 300 + 270
        for each in idle:
            each.close()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_collector_that_is_not_there_is_a_clear_error():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(FumehoodError, match="cannot reach the collector"):
            Collector.connect(f"127.0.0.1:{taken.getsockname()[1]}")


@pytest.mark.parametrize(
    ("text", "parsed"),
    [("a.test", ("a.test", 8765)), ("http://A.test:1/", ("a.test", 1)), ("[::1]:2", ("::1", 2))],
)
def test_addresses(text, parsed):
    assert parse_address(text) == parsed


@given(st.text() | st.text("[]:/@.1ah"))
def test_any_text_is_an_address_or_a_clear_error(text):
    try:
        host, port = parse_address(text)
    except FumehoodError:
        return
    assert host and 0 <= port <= 65535
