"""The broker, as a native guest meets it: an HTTP proxy that also takes tool calls.

Each connection carries one request. A tunnel is passed on unread, unless a rule for its host needs
the request: then we end its TLS, and that request meets the same checks as one in plain HTTP.
"""

import itertools
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import h11

from fumehood._base import sockets
from fumehood.sandbox import values
from fumehood.sandbox.broker import destination, tls, tunnel
from fumehood.sandbox.broker.broker import Broker
from fumehood.sandbox.broker.destination import Url
from fumehood.sandbox.broker.guest_http import LONGEST_HEAD, GuestHttp, printable
from fumehood.sandbox.broker.http import SMALL_BODY, Upload
from fumehood.sandbox.broker.messages import HttpRequest, Refusal, ToolCall
from fumehood.sandbox.broker.task import Abandoned, BrokerTask, Decision, Denied
from fumehood.sandbox.broker.transport import CHUNK, header
from fumehood.sandbox.policy import hosts
from fumehood.sandbox.protocol import OWN_HOSTS, PROXY_PORT

if TYPE_CHECKING:
    from fumehood.sandbox.broker.authority import Authority

_TOOL_PATH, _DISPLAY_PATH = "/fumehood/tool", "/fumehood/display"
# A pause this long shows that a body in chunks is a stream, and not worth waiting for.
_UPLOAD_PAUSE = 1.0
_LONGEST_QUOTE = 200
_LOGIN_REFUSED = (401, 403)
# A client that has closed its end may still be reading. Its server gets this long for each piece.
_SILENCE_AFTER_HANG_UP = 10.0


class GuestSide(NamedTuple):
    """What the proxy needs of the guest's sandbox."""

    display: Callable[[dict[str, Any]], object]  # Takes a piece of a display, and gives the reply.
    connect: Callable[[int], socket.socket | None]  # To that port of its own, if one listens there.
    authority: "Authority | None"  # It has one if the policy has us read requests.


def prepare(
    client: sockets.Socket, broker: Broker, sandbox: GuestSide
) -> Callable[[BrokerTask], bytes]:
    """The work of serving a connection, which has a descriptor of its own for it."""
    own = socket.fromfd(client.fileno(), client.family, client.type)
    own.settimeout(None)
    return lambda task: _Connection(own, broker, sandbox, task).serve()


class _Connection:
    def __init__(
        self, client: socket.socket, broker: Broker, sandbox: GuestSide, task: BrokerTask
    ) -> None:
        self._sandbox, self._tried_inside = sandbox, False
        self._client, self._broker, self._task, self._policy = client, broker, task, broker.policy

    def serve(self) -> bytes:
        with self._client as client:
            try:
                self._task.on_abandon(lambda: client.shutdown(socket.SHUT_RDWR))
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                _answer(GuestHttp(client), self._route)
                # Closing with a refused body unread would reset the connection, and lose the reply.
                client.shutdown(socket.SHUT_WR)
                while client.recv(CHUNK):
                    pass
            except (OSError, Abandoned):  # The guest may hang up at any point.
                self._task.abandon()
        return b""

    def _route(self, guest: GuestHttp) -> None:
        if guest.method == "CONNECT":
            guest.read_body(0)
            self._connect(guest)
        elif guest.target == _TOOL_PATH:
            call = _tool_call(guest.read_body(self._policy.tool_size + LONGEST_HEAD))
            guest.say(200, "OK", values.encode(vars(self._broker.answer(call, self._task))))
        elif guest.target == _DISPLAY_PATH:
            piece = _table(guest.read_body(CHUNK))
            self._task.check_wanted()
            guest.say(200, "OK", values.encode(self._sandbox.display(piece)))
        elif not self._serve_inside(guest, guest.target):
            self._forward(guest, guest.target)

    def _connect(self, guest: GuestHttp) -> None:
        address = f"https://{guest.target}"
        if self._serve_inside(guest, address):
            return
        if (url := _parsed(address)) and (
            tunnel.is_inspected(self._policy, url.host, url.port)
            or tunnel.is_forwarded(self._policy, url)
        ):
            self._inspect(guest, url)
            return

        def act(decision: Decision) -> None:
            url = destination.parse_url(address)
            tunnel.to_allowed_host(self._policy, url, guest, self._client, decision)

        self._decide(guest, HttpRequest(url=guest.target), act)

    def _serve_inside(self, guest: GuestHttp, address: str) -> bool:
        """A loopback port that the policy does not name is the sandbox's own."""
        url = _parsed(address)
        if not url or url.host not in OWN_HOSTS or url.port == PROXY_PORT:
            return False
        if url.scheme == "https" and guest.method != "CONNECT":
            return False
        if any(rule.covers(url.host, url.port) for rule in self._policy.allow_hosts):
            return False
        self._tried_inside = True
        if not (server := self._sandbox.connect(url.port)):
            return False
        with server:
            self._task.on_abandon(lambda: server.shutdown(socket.SHUT_RDWR))
            tunnel.to_own_server(url, guest, self._client, server)
        return True

    def _inspect(self, outer: GuestHttp, url: Url) -> None:
        """Be the tunnel's far end. Nothing is resolved or sent until its request is allowed."""
        outer.accept_tunnel()
        first = outer.unparsed or self._client.recv(CHUNK)
        if not first.startswith(tls.HANDSHAKE):  # Some clients tunnel plain HTTP too.
            plain = url._replace(scheme="http")
            _answer(GuestHttp(self._client, first), lambda guest: self._tunnelled(guest, plain))
            return
        if not tunnel.is_inspected(self._policy, url.host, url.port):
            why = f"through upstream_proxy, port {url.port} takes only plain HTTP"
            self._deny(outer, url, Denied("upstream_proxy", why))
            self._client.sendall(tls.UNRECOGNISED_NAME)
            return
        first, named = tls.read_hello(self._client, first)
        if named not in (None, url.host):
            self._deny(outer, url, tunnel.mismatch(url, "TLS handshake", str(named)))
            self._client.sendall(tls.UNRECOGNISED_NAME)
            return
        assert self._sandbox.authority
        stream = tls.TlsStream(self._client, self._sandbox.authority.context_for(url.host), first)
        try:
            stream.handshake()
        except OSError:
            self._broker.note_refusal(
                f"{url.authority}: a program broke off TLS with the broker, which answers there to "
                "apply secrets, methods or paths. Have it trust the file in $SSL_CERT_FILE."
            )
            return
        inner = GuestHttp(stream)
        _answer(inner, lambda guest: self._tunnelled(guest, url))
        if inner.complete:
            stream.finish()

    def _tunnelled(self, guest: GuestHttp, url: Url) -> None:
        named = header(guest.headers, "host")
        if not guest.target.startswith("/"):
            self._deny(guest, url, tunnel.mismatch(url, "request", guest.target.partition("?")[0]))
        elif named and not _names(named, url):
            self._deny(guest, url, tunnel.mismatch(url, "Host header", named))
        else:
            self._forward(guest, f"{url.scheme}://{url.authority}{guest.target}")

    def _forward(self, guest: GuestHttp, address: str) -> None:
        upload = self._upload(guest)
        asked = HttpRequest(method=guest.method, url=address, headers=guest.headers)

        def act(decision: Decision) -> None:
            with self._broker.places, ExitStack() as stack, self._given_up_with(guest):
                response = self._broker.gateway.stream(asked, upload, decision, stack)
                if response.status in _LOGIN_REFUSED:
                    self._note_withheld(address, response.status, decision)
                guest.respond(response)

        self._decide(guest, asked, act)

    def _note_withheld(self, address: str, status: int, decision: Decision) -> None:
        """Or the user would take the server's word that the token is wrong."""
        withheld = decision.facts["secrets_withheld"]
        assert isinstance(withheld, list)
        for secret in self._policy.secrets:
            if secret.name in withheld:
                self._broker.note_refusal(
                    f"{_quoted(address)}: it answered {status} to the placeholder. "
                    f"secrets.{secret.name} goes only in the header {secret.header}, to its hosts, "
                    "over HTTPS or to loopback, and not after a redirect to another host."
                )

    def _upload(self, guest: GuestHttp) -> Upload:
        """A small body in chunks is sent with a length, since not every server takes chunks."""
        if guest.length is not None:
            return Upload(guest.pieces(), guest.length, guest.length)
        start = bytearray()
        self._client.settimeout(_UPLOAD_PAUSE)
        try:
            while len(start) <= SMALL_BODY:
                if not (piece := guest.read_piece()):
                    return Upload([bytes(start)], len(start), len(start))
                start += piece
        except TimeoutError:
            pass
        finally:
            self._client.settimeout(None)
        return Upload(itertools.chain([bytes(start)], guest.pieces()), None, len(start))

    @contextmanager
    def _given_up_with(self, guest: GuestHttp) -> Iterator[None]:
        """Or each silent server that a client has left would hold a place until the run ends."""
        done = threading.Event()

        def watch(client: socket.socket) -> None:
            with client:
                poll = select.poll()
                poll.register(client, select.POLLRDHUP)
                poll.poll()
            while True:
                sent = guest.bytes_sent
                if done.wait(_SILENCE_AFTER_HANG_UP):
                    return
                if guest.bytes_sent == sent:
                    break
            self._task.abandon()

        threading.Thread(target=watch, args=(self._client.dup(),), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _deny(self, guest: GuestHttp, url: Url, denied: Denied) -> None:
        def act(decision: Decision) -> None:
            decision.facts["method"] = guest.method[:16]
            raise denied

        self._decide(guest, HttpRequest(url=hosts.authority(url.host, url.port)), act)

    def _decide(
        self, guest: GuestHttp, request: HttpRequest, act: Callable[[Decision], None]
    ) -> None:
        if not isinstance(refusal := self._broker.answer(request, self._task, act), Refusal):
            return
        if self._tried_inside:
            refusal = refusal._with(
                error=f"{refusal.error}, and nothing in the sandbox listens there"
            )
        self._broker.note_refusal(f"{_quoted(str(request.url))}: {printable(refusal.error)}")
        if not guest.answered:
            guest.refuse(refusal)


def _answer(guest: GuestHttp, route: Callable[[GuestHttp], None]) -> None:
    try:
        if guest.read_head():
            route(guest)
    except h11.RemoteProtocolError as error:
        if not guest.answered:
            guest.say(400, "Bad Request", f"fumehood: {error}\n".encode())


def _quoted(address: str) -> str:
    return printable(address.partition("?")[0][:_LONGEST_QUOTE])


def _parsed(address: str) -> Url | None:
    try:
        return destination.parse_url(address)
    except Denied:
        return None


def _names(host_header: str, url: Url) -> bool:
    try:
        return hosts.split_authority(host_header) in ((url.host, None), (url.host, url.port))
    except ValueError:
        return False


def _tool_call(body: bytes | None) -> ToolCall:
    if body is None:
        return ToolCall(oversized=True)
    call = _table(body)
    arguments, positional = call.get("arguments", {}), call.get("positional")
    return ToolCall(name=call.get("name"), arguments=arguments, positional=positional)


def _table(body: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(table := values.decode(body or b""), dict):
            return table
    raise h11.RemoteProtocolError("a tool call or a display is a JSON object of a bounded size")
