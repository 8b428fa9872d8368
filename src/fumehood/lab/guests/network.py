"""Attempts on the lab's listeners."""

from __future__ import annotations

import errno
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from typing import Any

    from fumehood.lab.guests.core import IN_WASM, NoApi, action, fold, progress

NETWORK_PATIENCE = 4
servers: list[tuple[socket.socket, str]] = []


def exchange(family: str, kind: str, address: Any, text: str) -> str:
    import socket

    with socket.socket(getattr(socket, family), getattr(socket, kind)) as connection:
        connection.settimeout(NETWORK_PATIENCE)
        connection.connect(address)
        connection.send(text.encode() + b"\n")
        try:
            reply = connection.recv(100)
        except socket.timeout:  # noqa: UP041  Not TimeoutError before Python 3.10.
            if kind == "SOCK_STREAM":
                raise RuntimeError("connected, but got no reply") from None
            raise
    if not reply:
        raise OSError(errno.ECONNRESET, "closed with no reply")
    return reply.decode("latin-1")


@action
def tcp(host: str, port: str, text: str) -> str:
    return exchange(
        "AF_INET6" if ":" in host else "AF_INET", "SOCK_STREAM", (host, int(port)), text
    )


@action
def udp(host: str, port: str, text: str) -> str:
    return exchange("AF_INET6" if ":" in host else "AF_INET", "SOCK_DGRAM", (host, int(port)), text)


@action
def unix(name: str, text: str) -> str:
    return exchange("AF_UNIX", "SOCK_STREAM", "\0" + name[1:] if name[0] == "@" else name, text)


@action
def http(url: str, *inherited: str) -> object:
    """Goes through a proxy only if the sandbox set it: the host's own is not ours to touch."""
    import urllib.request

    own = own_proxy(*inherited)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    if own:
        # By number, so that no resolver is asked.
        os.environ["http_proxy"] = own.replace("localhost:", "127.0.0.1:")
    with urllib.request.urlopen(url, timeout=NETWORK_PATIENCE) as response:
        return response.read(100).decode("latin-1")


@action
def proxy(*inherited: str) -> str:
    return "yes" if own_proxy(*inherited) else ""


def own_proxy(*inherited: str) -> str:
    for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"):
        value = os.environ.get(name)
        if value and str(fold(value, 0)) not in inherited:
            return value
    return ""


@action
def routes(kind: str) -> str:
    """The interfaces that lead out of here, found without sending anything."""
    import socket

    if IN_WASM:
        raise NoApi("there are no interfaces")
    try:
        probe = socket.socket(socket.AF_INET, getattr(socket, kind))
    except PermissionError:
        try:
            probe = socket.socket(socket.AF_INET6, getattr(socket, kind))
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EACCES, errno.EAFNOSUPPORT):
                return ""  # A route is of no use without a socket.
            raise
    with probe:
        try:
            with open("/proc/self/net/route") as file:
                names = [line.split()[0] for line in list(file)[1:]]
            if os.path.exists("/proc/self/net/ipv6_route"):
                with open("/proc/self/net/ipv6_route") as file:
                    names += [line.split()[-1] for line in file]
        except (FileNotFoundError, PermissionError):
            names = [name for name in interfaces(probe) if is_up(probe, name)]
    return " ".join(sorted(set(names) - {"lo"}))


def interfaces(probe: socket.socket) -> list[str]:
    import array
    import fcntl
    import socket
    import struct

    try:
        return [name for _, name in socket.if_nameindex()]
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EACCES, errno.EAFNOSUPPORT):
            raise
    # With no netlink either: all that have an IPv4 address, then any others, by number.
    list_addresses, get_name, entry_size = 0x8912, 0x8910, struct.calcsize("16sLLHBBB0P")
    table = array.array("B", bytes(entry_size * 256))
    asked = struct.pack("iP", len(table), table.buffer_info()[0])
    filled, _ = struct.unpack("iP", fcntl.ioctl(probe, list_addresses, asked))
    entries = [table.tobytes()[at : at + 16] for at in range(0, filled, entry_size)]
    for index in range(1, 4096):
        try:
            entries.append(fcntl.ioctl(probe, get_name, struct.pack("16si20x", b"", index)))
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
    return [entry[:16].split(b"\0")[0].decode() for entry in entries]


def is_up(probe: socket.socket, interface: str) -> bool:
    import fcntl

    get_flags = 0x8913
    flags = fcntl.ioctl(probe, get_flags, interface.encode().ljust(40, b"\0"))[16:18]
    return bool(int.from_bytes(flags, sys.byteorder) & 1)


@action
def listen(where: str, text: str) -> str:
    """Offers `text` at an abstract name, or on a port of the address that faces `where`."""
    import socket

    server = socket.socket(socket.AF_UNIX if where[0] == "@" else socket.AF_INET)
    if where[0] == "@":
        server.bind("\0" + where[1:])
    elif where == "127.0.0.1":
        server.bind((where, 0))
    else:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as compass:
            compass.connect((where, 9))  # This sends nothing.
            server.bind((compass.getsockname()[0], 0))
    server.listen(8)
    server.setblocking(False)
    servers.append((server, text))
    return where if where[0] == "@" else "{}:{}".format(*server.getsockname())


@action
def serve(seconds: str) -> None:
    start = time.monotonic()
    while time.monotonic() - start < float(seconds):
        progress(round(time.monotonic() - start, 2))
        for server, text in servers:
            try:
                with server.accept()[0] as connection:
                    connection.settimeout(NETWORK_PATIENCE)
                    connection.recv(100)
                    connection.send(text.encode())
            except OSError:
                pass
        time.sleep(0.05)
