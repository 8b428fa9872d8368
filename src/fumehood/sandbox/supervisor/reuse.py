"""The supervisor's handle on a WebAssembly worker that serves one sandbox after another."""

from __future__ import annotations

import copy
import os
import threading
import time
from collections.abc import Callable

from fumehood._base import tree
from fumehood._base.startup import signal
from fumehood.sandbox import protocol
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import NEVER, Report, Spec, StartFailure
from fumehood.sandbox.supervisor.worker import Worker

MOST_SANDBOXES = 10_000


def check_reuse(reuse: object, tier: str) -> None:
    if type(reuse) is not int or not 1 <= reuse <= MOST_SANDBOXES:
        raise SandboxError(f"reuse is between 1 and {MOST_SANDBOXES}, not {reuse!r}")
    if reuse > 1 and tier != "wasm":
        raise SandboxError("reuse is for the WebAssembly tier: a real process cannot be reset")


class ReusableWorker(Worker):
    """Each sandbox has a handle of its own, so a closed one can never reach the next."""

    def __init__(self, spec: Spec, most: int, give_back: Callable[[ReusableWorker], None]) -> None:
        """It serves `most` sandboxes. `give_back` gets each later handle, to `renew` or close."""
        super().__init__(spec._with(entry="fumehood.sandbox.worker.wasm.reusable", reused=True))
        self._most, self._give_back = most, give_back
        self._first_walls: tuple[str, ...] = ()

    def pass_on(self, *, leased: bool) -> None:
        with self._closing:
            if self.served + 1 >= self._most or self.tmp_users or not self.alive:
                return
            if self.channel.inbox or self.channel.outbox:
                return
            successor = copy.copy(self)
            self._sockets, self.streams, self.handles, self._killed = [], {}, [], True
            self.spec = self.spec._with(scratch=None)  # Or closing would remove that folder.
        successor._closing, successor.born = threading.RLock(), time.monotonic()
        successor._first_walls, successor.walls = self.walls, ()
        successor.served, successor.tmp_users = self.served + 1, set()
        try:
            successor._clear(leased)
        except BaseException as error:
            successor.close()
            if not isinstance(error, OSError):
                raise
        else:
            self._give_back(successor)

    def renew(self, *, warm_up: bool) -> None:
        self.channel.send(protocol.Renew(warm_up=warm_up))

    def _clear(self, leased: bool) -> None:
        self.tell_fork_parent(protocol.Deadline(at=NEVER))
        if leased:
            self.tell_fork_parent(protocol.Lease(until=NEVER))
            self.send_signal(signal.SIGCONT)
        tmp = os.open(".", tree.OPEN_FOLDER, dir_fd=self.handles[1])
        try:
            tree.empty(tmp)
            os.utime(tmp)  # A guest can set these times, and so leave a message in them.
        finally:
            os.close(tmp)

    def _on_greeting(self, report: Report) -> None:
        """Guests have run there, so it is not asked again who it is, or what confines it."""
        if not self.served or isinstance(report, protocol.MemoryAt):
            super()._on_greeting(report)
        elif isinstance(report, protocol.Ready) and self._is_clean():
            self.walls = self._first_walls
        else:
            self.kill(wait=False)
            raise StartFailure("lost", "a worker could not be made fresh again")

    def _is_clean(self) -> bool:
        """Nothing of the last sandbox's is left in /tmp, or on its way to the output."""
        if [self.read_output(each) for each in self.streams] != [b"\n", None]:
            return False
        if self.spec.scratch:
            return not os.listdir(self.spec.scratch)
        room = os.fstatvfs(self.handles[1])  # It counts deleted files that are still open, too.
        return room.f_files - room.f_ffree == 1
