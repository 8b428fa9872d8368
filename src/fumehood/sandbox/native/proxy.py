"""The broker, as a native guest meets it: an HTTP proxy that also takes tool calls.

The guest writes every byte that is parsed here, so each read is bounded.
"""

import http.client
import io
import re
import socket
from typing import Any

from fumehood.sandbox import values
from fumehood.sandbox.broker.door import Door
from fumehood.sandbox.broker.errand import Answer, Errand
from fumehood.sandbox.native.tunnel import Tunnel
from fumehood.sandbox.policy.model import Policy

_TOOL_PATH = "/fumehood/tool"
_LONGEST_HEAD = 1 << 16
_REQUEST_LINE = re.compile(r"([A-Z]{1,16}) (\S+) HTTP/1\.[01]\r?\n")
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,8})(;.*)?\r?\n")


class _Malformed(Exception):
    pass


def accept(listener: int, door: Door, policy: Policy) -> tuple[Errand, socket.socket] | None:
    """Start to serve a waiting connection, if there still is one.

    The caller closes it. So where the run must be stopped, the guest does not hear of that first.
    """
    server = socket.socket(fileno=listener)
    try:
        client = server.accept()[0]
    except OSError:
        return None
    finally:
        server.detach()
    client.settimeout(None)
    return Errand(lambda errand: _serve(client, door, policy, errand)), client


def _serve(client: socket.socket, door: Door, policy: Policy, errand: Errand) -> Answer:
    with client.makefile("rb") as stream:
        errand.on_end(lambda: client.shutdown(socket.SHUT_RDWR))
        try:
            try:
                _route(client, stream, door, policy, errand)
            except (_Malformed, http.client.HTTPException) as error:
                _respond(client, 400, "Bad Request", f"fumehood: {error}\n".encode())
            # Closing with a refused body unread would reset the connection, and lose the answer.
            client.shutdown(socket.SHUT_WR)
            while stream.read1(_LONGEST_HEAD):
                pass
        except OSError:
            pass  # The guest has hung up.
    return {}


def _route(
    client: socket.socket, stream: io.BufferedReader, door: Door, policy: Policy, errand: Errand
) -> None:
    method, target, headers = _read_head(stream)
    if method == "CONNECT":
        tunnel = Tunnel(policy, client, stream)
        answer = door.answer({"op": "http", "url": target}, errand, tunnel.open)
        if not tunnel.opened:
            _refuse(client, answer)
        return
    if headers.get("Expect", "").lower() == "100-continue":
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    if target == _TOOL_PATH:
        question = _tool_call(_read_body(stream, headers, policy.tool_size + _LONGEST_HEAD))
        _respond(client, 200, "OK", values.encode(door.answer(question, errand)))
        return
    body = _read_body(stream, headers, policy.request_size)
    question = {"op": "http", "method": method, "url": target, "headers": headers.items()}
    answer = door.answer(question | {"body": body, "oversized": body is None}, errand)
    if "error" in answer:
        _refuse(client, answer)
    else:
        kept = [h for h in answer["headers"] if h[0].lower() not in ("connection", "keep-alive")]
        _respond(client, answer["status"], answer["reason"], answer["body"], kept)


def _read_head(stream: io.BufferedReader) -> tuple[str, str, http.client.HTTPMessage]:
    head = io.BytesIO()
    while (line := stream.readline(_LONGEST_HEAD - head.tell())).strip():
        head.write(line)
    head.seek(0)
    match = _REQUEST_LINE.fullmatch(head.readline().decode("latin-1"))
    if not match or not line:
        raise _Malformed(f"not an HTTP request with a head of at most {_LONGEST_HEAD} bytes")
    return match[1], match[2], http.client.parse_headers(head)


def _read_body(
    stream: io.BufferedReader, headers: http.client.HTTPMessage, limit: int
) -> bytes | None:
    """None if it is over the limit."""
    if headers.get("Transfer-Encoding", "").lower() != "chunked":
        length = headers.get("Content-Length", "0")
        if not re.fullmatch(r"[0-9]{1,18}", length):
            raise _Malformed("a bad Content-Length")
        return _exactly(stream, int(length)) if int(length) <= limit else None
    body = bytearray()
    while match := _CHUNK_LINE.fullmatch(stream.readline(256)):
        size = int(match[1], 16)
        if len(body) + size > limit:
            return None
        body += _exactly(stream, size)
        stream.readline(2)
        if not size:
            return bytes(body)
    raise _Malformed("a bad chunk")


def _exactly(stream: io.BufferedReader, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise _Malformed("the body was cut short")
    return data


def _tool_call(body: bytes | None) -> dict[str, Any]:
    if body is None:
        return {"op": "tool", "oversized": True}
    try:
        call = values.decode(body)
    except (ValueError, RecursionError):
        call = None
    if not isinstance(call, dict):
        raise _Malformed("a tool call is a JSON object with a name and arguments")
    return {"op": "tool", "name": call.get("name"), "arguments": call.get("arguments", {})}


def _refuse(client: socket.socket, answer: Answer) -> None:
    # Of a refused tunnel, clients show only the status line.
    reason = "fumehood: " + re.sub(r"[^ -~]", "?", answer["error"])
    _respond(client, 403 if answer["denied"] else 502, reason, f"{reason}\n".encode())


def _respond(
    client: socket.socket,
    status: int,
    reason: str,
    body: bytes,
    headers: list[Any] | None = None,
) -> None:
    fields = [("Content-Length", len(body))] if headers is None else headers
    lines = [f"HTTP/1.1 {status} {reason}", *(f"{name}: {value}" for name, value in fields)]
    client.sendall("\r\n".join([*lines, "Connection: close", "", ""]).encode("latin-1") + body)
