"""One HTTP exchange along a route that has been checked. No redirect, no retry."""

import functools
import http.client
import os
import re
import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from fumehood.sandbox.broker.destination import Route, Url, resolve
from fumehood.sandbox.broker.response_head import read_head
from fumehood.sandbox.broker.task import BrokerTask, Failed
from fumehood.sandbox.policy.hosts import Address, address, authority
from fumehood.sandbox.policy.upstream import UpstreamProxy

Headers = list[tuple[str, str]]

CHUNK = 1 << 16
_CONNECT_SECONDS = 30
_WANTS_LOGIN = (407, 401)  # tinyproxy answers a wrong password with the second.


class Request(NamedTuple):
    method: str
    url: Url
    headers: Headers
    body: Iterable[bytes]
    length: int | None  # Of the body. None if that is not known until it ends.
    timeout: float | None


class Response(NamedTuple):
    status: int
    reason: str
    headers: Headers
    body: Iterable[bytes]  # Each piece as it arrives.
    length: int | None = None


def header(headers: Headers, name: str) -> str:
    """All the values of the header with that lower-case name, as one."""
    return ", ".join(value.strip() for each, value in headers if each.lower() == name)


def without(headers: Headers, *names: str) -> Headers:
    return [each for each in headers if each[0].lower() not in names]


def open_stream(route: Route, url: Url, timeout: float | None, task: BrokerTask) -> socket.socket:
    """A connection whose bytes reach the URL's host and port. It is broken off with the run."""
    if not route.proxy:
        return _connect(route.addresses, url.port, timeout, task)
    connection = _connect_to_proxy(route.proxy, timeout, task)
    try:
        with _failing_as("upstream_proxy"):
            connection.settimeout(timeout or _CONNECT_SECONDS)
            _ask_for_tunnel(connection, route.proxy, authority(url.host, url.port))
            connection.settimeout(timeout)
    except BaseException:
        connection.close()
        raise
    return connection


def exchange(request: Request, route: Route, task: BrokerTask, stack: ExitStack) -> Response:
    """Returns once the response's head is here. Its body can be read until `stack` closes."""
    url, headers = request.url, _framing(request) + request.headers
    target = url.target
    # Proxies commonly allow tunnels to port 443 alone, so plain HTTP is handed to them as it is.
    if forwarder := route.proxy if url.scheme == "http" else None:
        connection = _connect_to_proxy(forwarder, request.timeout, task)
        target, headers = f"http://{url.authority}{target}", headers + _login(forwarder)
    else:
        connection = open_stream(route, url, request.timeout, task)
    stack.enter_context(connection)
    client = http.client.HTTPConnection(url.host, url.port)
    client.auto_open = 0  # It must never resolve the name again by itself.
    stack.callback(client.close)
    with _failing_as("upstream_proxy" if forwarder else url.authority):
        # A duplicate, since TLS takes its socket over and the task must keep one to shut.
        client.sock = connection.dup()
        if url.scheme == "https":
            context = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
            client.sock = context.wrap_socket(client.sock, server_hostname=url.host)
        client.putrequest(request.method, target, skip_host=True, skip_accept_encoding=True)
        for name, value in headers:
            client.putheader(name, value)
        client.endheaders()
        _send_body(client, request)
        response = stack.enter_context(http.client.HTTPResponse(client.sock))
        headers = read_head(response, request.method)
    if forwarder and response.status == http.HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        raise _refused_by_proxy(url.authority, response.status)
    body = _pieces(response, url)
    return Response(response.status, response.reason, headers, body, response.length)


def in_chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The last chunk comes only after a body that was whole, so a cut one is never taken for it."""
    for piece in filter(None, pieces):
        yield b"%x\r\n%s\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"


def _framing(request: Request) -> Headers:
    headers = [("Host", request.url.authority), ("Connection", "close")]
    if request.length is None:
        headers.append(("Transfer-Encoding", "chunked"))
    elif request.length or request.method in ("POST", "PUT", "PATCH"):
        headers.append(("Content-Length", str(request.length)))
    return headers


def _send_body(client: http.client.HTTPConnection, request: Request) -> None:
    for piece in in_chunks(request.body) if request.length is None else request.body:
        try:
            client.send(piece)
        except (ConnectionError, ssl.SSLError):
            return  # A server may refuse a body without reading it. Its response says why.


def _pieces(response: http.client.HTTPResponse, url: Url) -> Iterator[bytes]:
    with _failing_as(url.authority):
        # `read1` takes one buffer at most, whatever size a chunk claims to have.
        while piece := response.read1(CHUNK):
            # `http.client` then passes the chunks' own marks as data, and they may split a secret.
            if (response.chunk_left or 0) < 0:
                raise http.client.HTTPException("a chunk of the response has a negative size")
            yield piece
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)


@contextmanager
def _failing_as(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Failed(f"{subject}: {type(error).__name__}: {error}") from error


def _connect(
    addresses: list[Address], port: int, timeout: float | None, task: BrokerTask
) -> socket.socket:
    failure: OSError | None = None
    for each in addresses:
        family = socket.AF_INET6 if each.version == 6 else socket.AF_INET
        try:
            connection = socket.socket(family, socket.SOCK_STREAM)
        except OSError as error:  # A host without IPv6, say.
            failure = error
            continue
        try:
            task.on_abandon(functools.partial(connection.shutdown, socket.SHUT_RDWR))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(timeout or _CONNECT_SECONDS)
            connection.connect((str(each), port))
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError):
                raise
            failure = error
        else:
            connection.settimeout(timeout)
            return connection
    raise Failed(f"cannot connect: {failure}") from failure


def _connect_to_proxy(
    proxy: UpstreamProxy, timeout: float | None, task: BrokerTask
) -> socket.socket:
    """The policy's author chose it, so it may have any address. The guest is not told which."""
    try:
        literal = address(proxy.host)
        addresses = [literal] if literal else resolve(proxy.host, proxy.port)
        return _connect(addresses, proxy.port, timeout, task)
    except Failed as failure:
        cause = failure.__cause__ or "its name does not resolve"
        raise Failed(f"cannot reach upstream_proxy: {cause}") from failure.__cause__


def _login(proxy: UpstreamProxy) -> Headers:
    return [("Proxy-Authorization", f"Basic {proxy._login}")] if proxy._login else []


def _ask_for_tunnel(connection: socket.socket, proxy: UpstreamProxy, place: str) -> None:
    lines = (f"{name}: {value}\r\n" for name, value in [("Host", place), *_login(proxy)])
    connection.sendall(f"CONNECT {place} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())
    head = bytearray()
    # A byte at a time, since what follows the head is the server's.
    while not head.endswith((b"\n\r\n", b"\n\n")):
        if len(head) > CHUNK or not (byte := connection.recv(1)):
            break
        head += byte
    if not (status := re.match(rb"HTTP/1\.[01] (\d{3})\b", head)) or not head.endswith(b"\n"):
        raise Failed("upstream_proxy did not answer as an HTTP proxy does")
    if not status[1].startswith(b"2"):
        raise _refused_by_proxy(place, int(status[1]))


def _refused_by_proxy(place: str, status: int) -> Failed:
    advice = ". It wants a valid USER:PASSWORD@ in its URL." if status in _WANTS_LOGIN else ""
    return Failed(f"upstream_proxy refused {place} with status {status}{advice}")


@functools.lru_cache(maxsize=4)
def _tls(*trust_settings: str | None) -> ssl.SSLContext:
    """OpenSSL reads the settings itself. They are arguments only to key the cache."""
    return ssl.create_default_context()
