import ipaddress
import shutil
import socket
import ssl
from contextlib import ExitStack

import pytest
import trustme

from fumehood import Policy, Sandbox
from tests.sandbox.servers import web_server


class Resolver:
    """Answers from `names` alone, and notes each name that it is asked for."""

    def __init__(self):
        self.names, self.asked = {}, []

    def __call__(self, host, port, *arguments, **options):
        self.asked.append(host)
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(0, socket.SOCK_STREAM, 0, "", (address, port)) for address in self.names[host]]


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    """No test reaches a real resolver, or an address beyond loopback, even if a guard fails."""
    connect = socket.socket.connect

    def connect_to_loopback(self, address):
        assert ipaddress.ip_address(address[0]).is_loopback, f"a connection to {address}"
        connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
    monkeypatch.setattr(socket, "getaddrinfo", stub := Resolver())
    return stub


@pytest.fixture
def native():
    """Makes native sandboxes from the keys of a policy. Each notes its `events`."""
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    with ExitStack() as stack:

        def make(tools=None, **settings):
            policy, events = Policy(**{"timeout": 300} | settings), []
            box = Sandbox(policy, tier="native", tools=tools, on_event=events.append)
            box.events = events
            return stack.enter_context(box)

        yield make


@pytest.fixture
def server():
    with web_server() as each:
        yield each


@pytest.fixture
def other_server():
    with web_server("127.0.0.2") as each:
        yield each


@pytest.fixture
def tls_server(tmp_path, monkeypatch, resolver):
    """Serves api.test, under an authority that the supervisor trusts."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.test", "127.0.0.1").configure_cert(context)
    resolver.names["api.test"] = ["127.0.0.1"]
    with web_server(tls=context) as each:
        each.name = f"api.test:{each.port}"
        yield each
