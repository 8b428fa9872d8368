"""The supervisor's handle on one worker. Nothing that a worker sends is trusted."""

from __future__ import annotations

import os
import select
import time
from _thread import RLock  # `threading` is slow to import.

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.process import frames, sockets
from fumehood.sandbox.process.launcher import launcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CHUNK = 1 << 16
_START_SECONDS = 60
_DEATH_SECONDS = 10
_LARGEST_GREETING = 1 << 14


class ProtocolError(Exception):
    """The worker sent something that no sound worker would."""


class Worker:
    """Starts in the background. Call `wait_ready` before anything else."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.pid = 0
        self.walls: tuple[str, ...] = ()
        self.folder = -1  # The guest's /tmp.
        self.handles: list[int] = []  # What else it handed over before any guest code ran.
        self.streams: dict[int, str] = {}
        self._owner = os.getpid()
        # Keeps another thread from using a descriptor whose number `close` has given up.
        self._closing = RLock()
        self._inbox = bytearray()
        self._status: int | None = None
        self._sockets: list[sockets.Socket] = []
        theirs: list[int] = []
        try:
            self._lifeline = self._connect(theirs, packets=True)
            for name in ("stdout", "stderr"):
                read, write = os.pipe()
                self.streams[read] = name
                theirs.append(write)
                os.set_blocking(read, False)
            self.channel = self._connect(theirs, packets=False)
            launcher.submit(spec, theirs)
        except OSError as error:
            self.close()
            raise SandboxError(f"cannot start a worker: {error.strerror}") from None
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
            message = self.next_message(_LARGEST_GREETING)
            if message is None:
                self._read_greeting(deadline)
                continue
            kind, text = message[0], message[1].decode(errors="replace")
            if kind == frames.FOLDER:
                self.pid = int(text)
            elif kind == frames.READY and self.folder >= 0:
                self.walls = tuple(text.split())
            elif kind != frames.HANDLES:
                raise frames.StartFailure(*text.partition(":")[::2])

    def _read_greeting(self, deadline: float) -> None:
        if not _readable(self.channel, deadline - time.monotonic()):
            raise frames.StartFailure("start", f"no answer within {_START_SECONDS} s")
        try:
            data, descriptors = sockets.receive_with_descriptors(self.channel, CHUNK)
        except ConnectionError:
            data, descriptors = b"", []
        if descriptors and self.folder < 0:
            self.folder = descriptors.pop()
        self.handles += descriptors
        if not data:
            raise frames.StartFailure("lost", self._last_words())
        self._inbox += data

    def _last_words(self) -> str:
        status, words = self.kill(), b""
        for descriptor in self.streams:
            try:
                words += os.read(descriptor, _LARGEST_GREETING)
            except BlockingIOError:
                pass
        return words.decode(errors="replace").strip() or f"the worker ended with status {status}"

    def read(self) -> bool:
        """Take in what waits on the channel. False once the worker has closed it."""
        try:
            data = self.channel.recv(CHUNK)
        except ConnectionError:
            return False
        self._inbox += data
        return bool(data)

    def next_message(self, limit: int) -> tuple[bytes, bytes] | None:
        """The kind and body of a whole message, if one has arrived."""
        if len(self._inbox) < frames.HEADER_SIZE:
            return None
        size = int.from_bytes(self._inbox[1 : frames.HEADER_SIZE])
        if size > limit:
            raise ProtocolError(f"a message of {size} bytes, where the limit is {limit}")
        end = frames.HEADER_SIZE + size
        if len(self._inbox) < end:
            return None
        message = bytes(self._inbox[:1]), bytes(self._inbox[frames.HEADER_SIZE : end])
        del self._inbox[:end]
        return message

    def set_deadline(self, when: float) -> None:
        """Have the fork parent kill the worker then, even if this process is stopped or busy."""
        try:
            sockets.send(self._lifeline, repr(when).encode(), wait=True)
        except OSError:
            pass  # It is dead already, which its channel will show.

    @property
    def is_ours(self) -> bool:
        """False in a fork of the process that started it, which must leave it alone."""
        return os.getpid() == self._owner

    @property
    def alive(self) -> bool:
        with self._closing:
            return self._status is None and bool(self._sockets) and not _readable(self._lifeline, 0)

    def open_folder(self) -> int:
        """A descriptor of the guest's /tmp, for the caller to close."""
        with self._closing:
            return os.dup(self.folder)

    def interrupt(self) -> None:
        """Have the worker killed, without waiting. Safe from any thread."""
        if self.is_ours:
            try:
                with self._closing:
                    sockets.stop_sending(self._lifeline)
            except OSError:
                pass

    def kill(self) -> int:
        """End the worker and wait until it is gone. A negative status is a signal."""
        if self._status is None:
            self.interrupt()
            self._status = -9  # If the fork parent is gone, its death killed the worker.
            if self._sockets and self.is_ours:
                self._status = self._await_status()
        return self._status

    def _await_status(self) -> int:
        # A deadline that the fork parent never read makes the first receive fail.
        for _ in range(2):
            try:
                if _readable(self._lifeline, _DEATH_SECONDS):
                    return int(self._lifeline.recv(64) or -9)
            except ConnectionError:
                continue
            break
        return -9

    def close(self) -> None:
        """Release everything. The worker dies soon after, if `kill` has not ended it."""
        if self._sockets:
            self.interrupt()
        if scratch := self.spec.get("scratch"):
            self.kill()
        with self._closing:
            while self._sockets:
                self._sockets.pop().close()
            while self.streams:
                os.close(self.streams.popitem()[0])
            while self.handles:
                os.close(self.handles.pop())
            if self.folder >= 0:
                folder, self.folder = self.folder, -1
                os.close(folder)
        if scratch and self.is_ours:
            from fumehood.sandbox.tree import remove_tree

            remove_tree(scratch)


def _readable(socket: sockets.Socket, seconds: float) -> bool:
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(max(seconds, 0) * 1000))
