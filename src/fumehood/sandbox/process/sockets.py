"""Unix sockets that carry descriptors. `_socket` imports several milliseconds before `socket`."""

import _socket
import sys

Socket = _socket.socket

_INT_SIZE = 4
_MOST_DESCRIPTORS = 8


def pair(*, packets: bool) -> tuple[Socket, Socket]:
    kind = _socket.SOCK_SEQPACKET if packets else _socket.SOCK_STREAM
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, kind)
    # The caller's `socket.setdefaulttimeout` must not apply.
    ours.setblocking(True)
    theirs.setblocking(True)
    return ours, theirs


def adopt(descriptor: int) -> Socket:
    return Socket(fileno=descriptor)


def send(socket: Socket, data: bytes | memoryview, *, wait: bool = False) -> int:
    """Send what fits, with no SIGPIPE if the other end has gone."""
    return socket.send(data, _socket.MSG_NOSIGNAL | (0 if wait else _socket.MSG_DONTWAIT))


def stop_sending(socket: Socket) -> None:
    socket.shutdown(_socket.SHUT_WR)


def send_with_descriptors(socket: Socket, data: bytes, descriptors: list[int]) -> None:
    packed = b"".join(each.to_bytes(_INT_SIZE, sys.byteorder) for each in descriptors)
    socket.sendmsg([data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)], _socket.MSG_NOSIGNAL)


def receive_with_descriptors(socket: Socket, size: int) -> tuple[bytes, list[int]]:
    room = _socket.CMSG_SPACE(_MOST_DESCRIPTORS * _INT_SIZE)
    data, extras, _, _ = socket.recvmsg(size, room, _socket.MSG_CMSG_CLOEXEC)
    return data, [each for _, _, packed in extras for each in memoryview(packed).cast("i")]
