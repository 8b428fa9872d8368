"""The supervisor's handle on one worker. Nothing that a worker sends is trusted."""

from __future__ import annotations

import _thread
import os
import select
import time

from fumehood._base import proc, sockets
from fumehood._base.startup import signal
from fumehood.sandbox import protocol
from fumehood.sandbox.errors import SandboxError, require_linux
from fumehood.sandbox.protocol import HEADER_SIZE, Message, Report, StartFailure
from fumehood.sandbox.supervisor.launcher import Launcher, launcher

CHUNK = 1 << 16
_START_SECONDS, _DEATH_SECONDS, _STATUS_SECONDS = 60, 10, 1
_CHECK_EVERY = 0.05
_LARGEST_GREETING = 1 << 14


class Channel:
    """Our end of the worker's socket. Sending never blocks: what does not fit waits here."""

    def __init__(self, socket: sockets.Socket) -> None:
        self.socket = socket
        self.inbox = bytearray()
        self.outbox: list[tuple[memoryview, list[int]]] = []

    def send(self, message: Message, *descriptors: int) -> None:
        self.outbox.append((memoryview(protocol.encode(message)), list(descriptors)))
        self.flush()

    def flush(self) -> None:
        try:
            while self.outbox:
                data, descriptors = self.outbox[0]
                rest = data[sockets.send(self.socket, data, descriptors) :]
                self.outbox[:1] = [(rest, [])] if rest else []
        except BlockingIOError:
            pass
        except ConnectionError:
            self.outbox.clear()  # Its last words, or its death, are there to be read.

    def read(self) -> bool:
        """Take in what waits. False once the worker has closed its end."""
        try:
            data = self.socket.recv(CHUNK, sockets.DO_NOT_WAIT)
        except BlockingIOError:
            return True
        except ConnectionError:
            return False
        self.inbox += data
        return bool(data)

    def next_report(self, limit: int) -> Report | None:
        """A whole message, if one has arrived. Its size is checked before it is waited for."""
        if len(self.inbox) < HEADER_SIZE:
            return None
        if (size := protocol.body_size(self.inbox)) > limit:
            raise protocol.ProtocolError(f"a message of {size} bytes, where the limit is {limit}")
        if len(self.inbox) < (end := HEADER_SIZE + size):
            return None
        data = self.inbox[:end]
        del self.inbox[:end]
        return protocol.decode_report(data)


class Worker:
    """Starts in the background. Call `wait_ready` before anything else."""

    served = 0  # The sandboxes that it has served before this one.
    memory_address = 0  # Its guest's, unless that is where the fork parent has its own.

    def __init__(self, spec: protocol.Spec, launcher: Launcher = launcher) -> None:
        require_linux()
        self.spec, self.launcher = spec, launcher
        self.pid, self.born = 0, time.monotonic()
        self.walls: tuple[str, ...] = ()
        # What it hands over before any guest code runs: its pidfd, its /tmp, and its tier's own.
        self.handles: list[int] = []
        self.streams: dict[int, str] = {}
        self.tmp_users: set[object] = set()  # Whoever has its /tmp open, between turns or not.
        self._owner = os.getpid()
        # Keeps another thread from using a descriptor whose number `close` has given up.
        self._closing = _thread.RLock()
        self._killed = self._hung_up_first = False
        self._sockets: list[sockets.Socket] = []
        theirs: list[int] = []
        try:
            proc.fill_standard_streams()
            self._control_socket = self._connect(theirs, packets=True)
            for name in ("stdout", "stderr"):
                read, write = os.pipe()
                self.streams[read] = name
                theirs.append(write)
                os.set_blocking(read, False)
            self.channel = Channel(self._connect(theirs, packets=False))
            launcher.submit(spec, [*theirs, *spec.descriptors])
        except (OSError, SandboxError) as error:
            self._killed = True
            self.close()
            cause = getattr(error, "strerror", None) or "the process that forks them is stuck"
            named = isinstance(error, SandboxError)
            raise (error if named else SandboxError(f"cannot start a worker: {cause}")) from None
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def _connect(self, theirs: list[int], *, packets: bool) -> sockets.Socket:
        ours, other = sockets.pair(packets=packets)
        self._sockets.append(ours)
        theirs.append(other.detach())
        return ours

    def wait_ready(self) -> None:
        """Raises `StartFailure` if the walls did not go up."""
        deadline = time.monotonic() + _START_SECONDS
        while not self.walls:
            self._read_greeting(deadline)
            self._take_greeting()

    def _take_greeting(self) -> None:
        while not self.walls and (report := self.channel.next_report(_LARGEST_GREETING)):
            self._on_greeting(report)

    def _on_greeting(self, report: Report) -> None:
        text = report.body.decode(errors="replace")
        if isinstance(report, protocol.Started):
            self.pid = int(text)
        elif isinstance(report, protocol.MemoryAt):
            self.memory_address = int(text)
        elif isinstance(report, protocol.Ready):
            self.walls = tuple(text.split())
        else:
            raise StartFailure(*text.partition(":")[::2])

    def greet_early(self) -> bool:
        """Do the part of `wait_ready` that needs no waiting. Returns whether that was all."""
        try:
            while not self.walls and readable(self.channel.socket.fileno(), 0):
                self._read_greeting(0)
                self._take_greeting()
        except StartFailure:
            pass  # `wait_ready` will find it lost, and start another.
        except BaseException:  # After Ctrl-C, it could wait for a message that we have dropped.
            self.kill(wait=False)
            raise
        return bool(self.walls)

    def _read_greeting(self, deadline: float) -> None:
        while not readable(self.channel.socket.fileno(), _CHECK_EVERY):
            self.launcher.check_awake()
            if time.monotonic() > deadline:
                raise StartFailure("start", f"no answer within {_START_SECONDS} s")
        try:
            data, descriptors = sockets.receive(self.channel.socket, CHUNK)
        except ConnectionError:
            data, descriptors = b"", []
        except OSError as error:
            raise StartFailure("start", str(error.strerror)) from None
        self.handles += descriptors
        self.channel.inbox += data
        if not data:
            self.kill()
            words = b"".join(self.read_output(each) or b"" for each in self.streams).strip()
            silence = f"the worker ended with status {self.exit_status()}"
            raise StartFailure("lost", words.decode(errors="replace") or silence)

    def read_output(self, descriptor: int) -> bytes | None:
        """None if nothing waits, and no bytes at the end of the stream."""
        try:
            return os.read(descriptor, CHUNK)
        except BlockingIOError:
            return None

    def streams_with_output(self) -> list[int]:
        poll = select.poll()
        for descriptor in self.streams:
            poll.register(descriptor, select.POLLIN)
        return [descriptor for descriptor, _ in poll.poll(0)]

    def tell_fork_parent(self, message: protocol.Deadline | protocol.Lease) -> None:
        try:
            sockets.send(self._control_socket, protocol.encode(message), [])
        except OSError:
            pass  # It is dead or stalled. We hold the worker to its limits ourselves in any case.

    @property
    def is_ours(self) -> bool:
        """False in a fork of the process that started it, which must leave it alone."""
        return os.getpid() == self._owner

    @property
    def alive(self) -> bool:
        if not self.is_ours:
            return False
        with self._closing:
            return not self._killed and bool(self.handles) and not readable(self.handles[0], 0)

    def note_hang_up(self) -> None:
        self._hung_up_first |= not self._killed

    @property
    def was_ended_by_us(self) -> bool:
        return self._killed and not self._hung_up_first

    def open_tmp(self) -> int:
        """A descriptor of the guest's /tmp, for the caller to close."""
        with self._closing:
            return os.dup(self.handles[1] if self.handles else -1)

    def send_signal(self, number: int) -> None:
        """Directly, so that it never waits for the fork parent. Safe from any thread."""
        with self._closing:
            try:
                if self.handles and hasattr(signal, "pidfd_send_signal"):
                    signal.pidfd_send_signal(self.handles[0], number)
                elif self.pid and self.handles and not readable(self.handles[0], 0):
                    os.kill(self.pid, number)  # Portable builds of Python lack the safer call.
            except ProcessLookupError:
                pass

    def kill(self, *, wait: bool = True) -> None:
        """End the worker. Safe from any thread, though only the one that closes it may wait."""
        if not self.is_ours:
            return
        with self._closing:
            if not self._sockets:
                return
            asked_before, self._killed = self._killed, True
            self.send_signal(signal.SIGKILL)
            sockets.stop_sending(self._control_socket)  # For one that has yet to announce itself.
        if wait and self.handles:
            readable(self.handles[0], _DEATH_SECONDS)
        elif wait and not asked_before:
            readable(self._control_socket.fileno(), _STATUS_SECONDS)

    def exit_status(self) -> int | None:
        """Once it is dead. A negative status is a signal. None if the fork parent died first."""
        # The first receive fails if the fork parent closed its end with our messages unread.
        for _ in range(2):
            try:
                if readable(self._control_socket.fileno(), _STATUS_SECONDS):
                    return int(status) if (status := self._control_socket.recv(64)) else None
            except ConnectionError:
                continue
            break
        return -int(signal.SIGKILL)

    def pass_on(self, *, leased: bool) -> None:
        """Its sandbox has ended well. One that may serve another leaves this handle, as if closed.

        `leased` says that it may be paused.
        """

    def close(self, *, wait: bool = False) -> None:
        """End the worker, and release everything. Without `wait` it dies a moment later."""
        self.kill(wait=wait or bool(self.spec.scratch))
        with self._closing if self.is_ours else _thread.RLock():
            while self._sockets:
                self._sockets.pop().close()
            while self.streams:
                os.close(self.streams.popitem()[0])
            while self.handles:
                os.close(self.handles.pop())
        if self.spec.scratch and self.is_ours:
            from fumehood._base.tree import remove_tree

            remove_tree(self.spec.scratch)


def readable(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))
