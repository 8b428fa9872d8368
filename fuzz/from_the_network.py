"""Parsers in the broker, the daemon and its client. None of these connects, or asks a resolver."""

import asyncio
import contextlib
import http.client
import io
import ipaddress
import json
import posixpath
import socket
import ssl
from types import SimpleNamespace
from typing import cast
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import ValidationError
from starlette.types import ASGIApp

from fumehood import FumehoodError, Policy
from fumehood.client._callbacks import Callbacks
from fumehood.client._connection import Endpoint
from fumehood.lab import listener
from fumehood.sandbox import values
from fumehood.sandbox.broker import bodies, destination, proxy, redirects, tls, transport
from fumehood.sandbox.broker.authority import Authority
from fumehood.sandbox.broker.credentials import Credentials
from fumehood.sandbox.broker.guest_http import GuestHttp
from fumehood.sandbox.broker.http import _refuse_overrides
from fumehood.sandbox.broker.response_head import read_head
from fumehood.sandbox.broker.secrets import Scrubber, Vault
from fumehood.sandbox.broker.transport import CHUNK, Request, Response, without
from fumehood.sandbox.policy.upstream import UpstreamProxy
from fumehood.server import ceiling, encoding, tokens_file, users
from fumehood.server.capacity import Capacity
from fumehood.server.demo.run import split_steps
from fumehood.server.http import bodies as json_bodies
from fumehood.server.http import guard, models
from fumehood.server.http.json_reader import JsonReader
from fumehood.server.service import Service
from fumehood.server.token import OneToken
from fuzz import seeds
from fuzz.target import in_pieces, saved, text

_CEILING = Policy(allow_hosts=["a.example"], env={"A": "b"}, tools={"add": {}})
_SECRET = "not-a-real-secret"
_WITH_A_SECRET = _CEILING.replace(secrets={"KEY": {"value": _SECRET, "hosts": ["a.example"]}})
_USER = users.User(None, _CEILING, Capacity())
_SERVER_CONTEXT = Authority().context_for("a.example")
_LIMITED = Policy(allow_hosts=[{"host": "a.example", "methods": ["GET"], "paths": ["/a/*"]}])
_GUARD = guard.Guard(
    cast(ASGIApp, None),
    cast(Service, SimpleNamespace(metrics=None)),
    OneToken("token", _USER),
    ["a.example"],
)


class Peer:
    """Stands in for a socket. It sends `data`, and then hangs up."""

    def __init__(self, data: bytes) -> None:
        self._pieces = iter(in_pieces(data))

    def recv(self, size: int) -> bytes:
        return next(self._pieces, b"")

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(b"".join(self._pieces)))

    def sendall(self, data: bytes, flags: int = 0) -> None:
        pass

    send = sendall

    def close(self) -> None:
        pass


def proxy_request(data: bytes) -> None:
    """Nothing that is passed on may hold a line break, and the body is as long as it says."""
    guest = GuestHttp(Peer(data))
    if guest.read_head():
        words = [guest.method, guest.target, *(part for each in guest.headers for part in each)]
        assert not {"\r", "\n", "\0"} & set("".join(words))
        length, body = guest.length, guest.read_body(1 << 20)
        assert body is not None and length in (None, len(body))


def client_hello() -> bytes:
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.example").do_handshake()
    return sent.read()


def tls_opening(data: bytes) -> None:
    """A tunnel passes on exactly what it has read. No handshake ends well with these bytes."""
    read, _ = tls.read_hello(cast(socket.socket, Peer(data[1:])), data[:1])
    assert data.startswith(read)
    stream = tls.TlsStream(cast(socket.socket, Peer(data)), _SERVER_CONTEXT, b"")
    with contextlib.suppress(OSError):
        stream.handshake()
        raise AssertionError("a handshake without the client's key")


def credentials(data: bytes) -> None:
    """A header's name and value. Only its own host gets a secret, and an echo of it is scrubbed."""
    name, _, value = data.decode("latin-1").partition(": ")
    for host in ("a.example", "b.example"):
        url = destination.parse_url(f"https://{host}/")
        request = Request("GET", url, [(name, value)], (), 0, None)
        filler = Credentials(
            _WITH_A_SECRET, Vault(_WITH_A_SECRET), request, destination.Route([], None)
        )
        sent = filler.headers(redirected=False)
        if host == "b.example" or name.lower() != "authorization":
            assert not filler.sent and set(request.headers) >= set(without(sent, "accept-encoding"))
        elif _SECRET not in value:
            assert _SECRET.encode() not in filler.scrubber().scrub(sent[0][1].encode("latin-1"))


def upstream_answer(data: bytes) -> None:
    """Only a status of 2xx opens a tunnel."""
    proxy = UpstreamProxy(host="b.example", port=3128, bypass=(), _login=None)
    transport._ask_for_tunnel(cast(socket.socket, Peer(data)), proxy, "a.example:443")
    assert data[8:10] == b" 2"


def response_head(data: bytes) -> None:
    """No header that is passed on holds a line break, and the body has one framing."""
    response = http.client.HTTPResponse(cast(socket.socket, Peer(data)))
    headers = read_head(response, "GET")
    assert not set("".join(name + value for name, value in headers)) & set("\r\n\0")
    assert not (response.chunked and response.length is not None)


def redirect(data: bytes) -> None:
    response = Response(302, "Found", [("Location", data.decode("latin-1"))], ())
    redirects.Redirects().note(destination.parse_url("https://a.example/b"), response, False)


def compressed_body(data: bytes) -> None:
    pieces = bodies.decompressed(in_pieces(data), "gzip")
    for piece in bodies.limited(pieces, _CEILING, "response_size"):
        assert len(piece) <= CHUNK


def scrubbed_body(data: bytes) -> None:
    """However it is cut, the outcome is that of scrubbing the whole. Each `*` is the secret."""
    scrubber, whole = Scrubber({b"secret": b"[gone]"}), data.replace(b"*", b"secret")
    assert b"".join(bodies.scrubbed(in_pieces(whole), scrubber)) == scrubber.scrub(whole)


def tokens(data: bytes) -> None:
    for entry in tokens_file.load(saved(data, "tokens.toml")):
        ceiling.for_user(_CEILING, entry.name, entry.policy, entry.at)


def daemon_body(data: bytes) -> None:
    """Whatever a client asks for, its policy is within the ceiling."""
    with users.acting_as(_USER):
        document = asyncio.run(json_bodies.parse(data, lambda size: None))
    for model in (models.Run, models.SessionOpening, models.Exec, models.Answer):
        with contextlib.suppress(ValidationError):
            if asked := getattr(model.model_validate(document), "policy", None):
                policy = ceiling.narrow(_CEILING, asked.model_dump(exclude_none=True))
                assert policy.timeout <= _CEILING.timeout and policy.memory <= _CEILING.memory
                assert all(_CEILING.allow_hosts[0].includes(each) for each in policy.allow_hosts)
                assert not policy.mounts


def large_body(data: bytes) -> None:
    """The daemon's own reader of JSON agrees with the library's."""
    reader = JsonReader(data, lambda: None)
    written = "".join(reader.parts())
    reader.finish()
    try:
        expected = json.loads(data)
    except ValueError as error:
        raise AssertionError("it took what is not JSON") from error
    assert values.encode(json.loads(written)) == values.encode(expected)


def daemon_answer(data: bytes) -> None:
    """The daemon's own writer of JSON agrees with the library's."""
    value = values.decode(text(data).encode())
    assert b"".join(encoding.pieces(value, exact=True)) == values.encode(value)
    assert b"".join(encoding.pieces(value)).decode() == json.dumps(values.to_json(value))


def long_daemon_body(data: bytes) -> None:
    """Read a piece at a time, a body comes out as if it had been parsed at once."""
    with users.acting_as(_USER):
        document = json_bodies._explained(json_bodies._LargeBody(data).read)
    written = json.dumps(document, default=lambda unparsed: json.loads(unparsed.json))
    assert values.encode(json.loads(written)) == values.encode(json.loads(data))


def daemon_headers(data: bytes) -> None:
    """Host, Origin and Authorization, a line each. No other site's page gets in, nor a guess."""
    host, origin, login, *_ = *data.split(b"\n"), b"", b""
    headers = [(b"host", host), (b"origin", origin), (b"authorization", login)]
    scope = {"headers": headers, "path": "/v1/run", "fumehood.identified": id}
    with contextlib.suppress(guard._NotServed):
        assert _GUARD._identify(scope) is _USER
        assert login.lower().split() == [b"bearer", b"token"] and b"token" in login
        name = urlsplit(f"//{host.decode()}").hostname
        assert name in ("localhost", "a.example") or ipaddress.ip_address(name or "")
        assert origin.lower() in (b"", b"http://" + host.lower(), b"https://" + host.lower())


def tunnelled_host(data: bytes) -> None:
    """A Host header that passes for the tunnel's names that host to the standard library too."""
    named = data.decode("latin-1")
    if proxy._names(named, destination.parse_url("https://a.example/")):
        name, _, port = named.partition(":")
        assert name.encode("idna").lower().removesuffix(b".") == b"a.example"
        assert int(port or 443) == 443


def limited_request(data: bytes) -> None:
    """What a rule for GET under /a/ lets through stays there, and is a GET, to a lax server too."""
    url = destination.parse_url(f"https://a.example/{text(data)}")
    destination.allowing_rule(_LIMITED.allow_hosts, "GET", url)
    _refuse_overrides(_LIMITED.allow_hosts[0], Request("GET", url, [], (), 0, None))
    path = unquote(unquote(url.path)).replace("\\", "/")
    path = "/".join(part.partition(";")[0] for part in path.split("/"))
    assert f"{posixpath.normpath(path)}/".startswith("/a/")
    for name, value in parse_qsl(urlsplit(url.target).query):
        assert name != "_method" or value.partition(";")[0].strip().upper() == "GET"


def demo_steps(data: bytes) -> None:
    assert "".join(split_steps(text(data))).strip() == text(data).strip()


def canary_request(data: bytes) -> None:
    """A collector has heard only what was sent to it, however that was cut."""
    with listener.Listener() as collector:
        peer = cast(socket.socket, Peer(data))
        collector._requests[peer] = (0, b"")
        collector._drop = collector._requests.pop  # type: ignore[assignment,method-assign]
        while collector._requests:
            collector._read(peer)
        assert all(b"fumehood-canary-" + each in data for each in collector._seen)


class _Answering(Endpoint):
    """A client's end of a daemon that gives one answer to every request."""

    def __init__(self, answer: bytes) -> None:
        super().__init__("unix:/never-opened", "token")
        self._answer = answer

    def _take(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("a.example")
        connection.auto_open, connection.sock = 0, Peer(self._answer)
        return connection


def _run_against(answer: bytes, *, stream: bool) -> None:
    """The caller gets a whole result or one of our errors, and output as bytes."""

    def on_output(name: str, printed: bytes) -> None:
        assert name in ("stdout", "stderr") and isinstance(printed, bytes)

    callbacks = Callbacks(_Answering(answer), None, None, [].append if stream else None)
    result = callbacks.run("/v1/run", {}, None, on_output if stream else None)
    assert all(hasattr(result, name) for name in result.__annotations__)


def client_http(data: bytes) -> None:
    _run_against(data, stream=len(data) % 2 == 0)


def client_result(data: bytes) -> None:
    _run_against(b"HTTP/1.0 200 OK\r\n\r\n" + data, stream=False)


def client_error(data: bytes) -> None:
    try:
        _run_against(b"HTTP/1.0 400 No\r\n\r\n" + data, stream=False)
    except FumehoodError as error:
        assert isinstance(error.args[0], str) and error.args[0]
    else:
        raise AssertionError("a refusal passed for a result")


def client_stream(data: bytes) -> None:
    """Lines of a stream, before its result."""
    last = b'\n{"type":"result","result":%s}\n' % seeds.RESULT.encode()
    _run_against(b"HTTP/1.0 200 OK\r\n\r\n" + data + last, stream=True)
