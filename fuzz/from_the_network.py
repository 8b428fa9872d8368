"""Parsers in the broker and in the daemon. None of these opens a socket or asks a resolver."""

import asyncio
import contextlib
import json
import socket
import ssl
from typing import cast

from pydantic import ValidationError

from fumehood import Policy
from fumehood.sandbox import values
from fumehood.sandbox.broker import bodies, destination, redirects, tls, transport
from fumehood.sandbox.broker.authority import Authority
from fumehood.sandbox.broker.credentials import Credentials
from fumehood.sandbox.broker.guest_http import GuestHttp
from fumehood.sandbox.broker.secrets import Scrubber, Vault
from fumehood.sandbox.broker.transport import CHUNK, Request, Response, without
from fumehood.sandbox.policy.upstream import UpstreamProxy
from fumehood.server import ceiling, encoding, tokens_file, users
from fumehood.server.capacity import Capacity
from fumehood.server.http import bodies as json_bodies
from fumehood.server.http import models
from fumehood.server.http.json_reader import JsonReader
from fuzz.target import in_pieces, saved, text

_CEILING = Policy(allow_hosts=["a.example"], env={"A": "b"}, tools={"add": {}})
_SECRET = "not-a-real-secret"
_WITH_A_SECRET = _CEILING.replace(secrets={"KEY": {"value": _SECRET, "hosts": ["a.example"]}})
_USER = users.User(None, _CEILING, Capacity())
_SERVER_CONTEXT = Authority().context_for("a.example")


class _Peer:
    """Stands in for a socket. It sends `data`, and then hangs up."""

    def __init__(self, data: bytes) -> None:
        self._pieces = iter(in_pieces(data))

    def recv(self, size: int) -> bytes:
        return next(self._pieces, b"")

    def sendall(self, data: bytes) -> None:
        pass


def proxy_request(data: bytes) -> None:
    """Nothing that is passed on may hold a line break, and the body is as long as it says."""
    guest = GuestHttp(_Peer(data))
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
    read, _ = tls.read_hello(cast(socket.socket, _Peer(data[1:])), data[:1])
    assert data.startswith(read)
    stream = tls.TlsStream(cast(socket.socket, _Peer(data)), _SERVER_CONTEXT, b"")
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
    transport._ask_for_tunnel(cast(socket.socket, _Peer(data)), proxy, "a.example:443")
    assert data[8:10] == b" 2"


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
