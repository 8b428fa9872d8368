"""Unix sockets that carry descriptors."""

import _socket
import errno
import os
import sys

Socket = _socket.socket
DO_NOT_WAIT = getattr(_socket, "MSG_DONTWAIT", 0)

_INT_SIZE = 4
_MOST_DESCRIPTORS = 16


def pair(*, packets: bool) -> tuple[Socket, Socket]:
    kind = _socket.SOCK_SEQPACKET if packets else _socket.SOCK_STREAM
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, kind)
    # The caller's `socket.setdefaulttimeout` must not apply.
    ours.setblocking(True)
    theirs.setblocking(True)
    return ours, theirs


def send(
    socket: Socket, data: bytes | memoryview, descriptors: list[int], *, wait: bool = False
) -> int:
    """Send what fits, and return its size. There is no SIGPIPE if the other end has gone."""
    packed = b"".join([each.to_bytes(_INT_SIZE, sys.byteorder) for each in descriptors])
    extras = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if packed else []
    flags = _socket.MSG_NOSIGNAL | (0 if wait else DO_NOT_WAIT)
    return socket.sendmsg([data], extras, flags)


def receive(socket: Socket, size: int) -> tuple[bytes, list[int]]:
    room = _socket.CMSG_SPACE(_MOST_DESCRIPTORS * _INT_SIZE)
    data, extras, flags, _ = socket.recvmsg(size, room, _socket.MSG_CMSG_CLOEXEC)
    descriptors = [each for _, _, packed in extras for each in memoryview(packed).cast("i")]
    if flags & _socket.MSG_CTRUNC:  # The kernel dropped those that we had no room for.
        for descriptor in descriptors:
            os.close(descriptor)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    return data, descriptors


def accept(listener: int) -> Socket | None:
    """A connection that waits at a non-blocking listener, if there is one."""
    server = Socket(fileno=listener)
    try:
        server.setblocking(False)  # The caller's `socket.setdefaulttimeout` must not apply.
        client = Socket(fileno=server._accept()[0])  # type: ignore[attr-defined]
    except (BlockingIOError, ConnectionError):
        return None
    finally:
        server.detach()
    client.setblocking(True)
    return client


def stop_sending(socket: Socket) -> None:
    socket.shutdown(_socket.SHUT_WR)
