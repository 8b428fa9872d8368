"""The process that forks one worker per sandbox, and kills it when told or when its time is up.

It is a new interpreter with an empty environment and a single thread, and it is never sent a
secret, a program or an input, so a worker's memory starts with none of them.

Each worker has a lifeline: a socket between this process and the supervisor. The supervisor sends
deadlines on it and closes it to have the worker killed. We send the worker's exit status back.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would slow every start.
import gc
import marshal
import os
import select
import sys
import time

from fumehood.sandbox.process import frames, sockets
from fumehood.sandbox.walls import libc, limits, privileges

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fumehood.sandbox.process.litter import Litter

    Spec = dict[str, Any]

_M_ARENA_MAX = -8
_LONG = 3600.0
_TIDY_EVERY, _TIDY_SECONDS = 0.005, 10
_LARGEST_SPEC = 1 << 18
# The lifeline, then what becomes descriptors 1, 2 and 3 of the worker.
_DESCRIPTORS_PER_WORKER = 4


class _Child:
    def __init__(self, pid: int, lifeline: int, spec: Spec) -> None:
        self.pid, self.spec = pid, spec
        self.pidfd = libc.pidfd_open(pid)
        self.lifeline = lifeline


class _ForkParent:
    def __init__(self, supervisor: int) -> None:
        self._requests = sockets.adopt(frames.CHANNEL)
        # The socket alone would stay open in any process that the supervisor has forked.
        self._supervisor = libc.pidfd_open(supervisor)
        self._children: dict[int, _Child] = {}  # By pidfd and by lifeline.
        self._deadlines: dict[_Child, float] = {}
        self._litter: Litter | None = None  # Once there has been a native worker.
        self._untidy = False
        self._poll = select.poll()
        self._poll.register(frames.CHANNEL, select.POLLIN)
        self._poll.register(self._supervisor, select.POLLIN)

    def serve(self) -> None:
        """Returns once the supervisor has gone."""
        while True:
            wait = min(self._kill_overdue(), self._tidy())
            ready = [descriptor for descriptor, _ in self._poll.poll(wait * 1000)]
            for descriptor in ready:
                if child := self._children.get(descriptor):
                    (self._reap if descriptor == child.pidfd else self._obey)(child)
            # Last, since a new worker may reuse the number of a descriptor in `ready`.
            if self._supervisor in ready or (frames.CHANNEL in ready and not self._start()):
                return

    def end_all(self) -> None:
        children = set(self._children.values())
        for child in children:
            os.kill(child.pid, _signal.SIGKILL)
        for child in children:
            os.waitpid(child.pid, 0)
            self._note_litter(child)
        self._children.clear()
        deadline = time.monotonic() + _TIDY_SECONDS
        while self._tidy() == _TIDY_EVERY and time.monotonic() < deadline:
            time.sleep(_TIDY_EVERY)

    def _tidy(self) -> float:
        """Returns the seconds until it should be called again."""
        if self._litter and self._untidy:
            self._untidy = not self._litter.clear({child.pid for child in self._children.values()})
        return _TIDY_EVERY if self._untidy else _LONG

    def _note_litter(self, child: _Child) -> None:
        if self._litter and child.spec.get("native"):
            self._litter.note(child.spec, child.pid)
            self._untidy = True

    def _kill_overdue(self) -> float:
        """Returns the seconds until the next deadline."""
        now = time.monotonic()
        for child in [child for child, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[child]
            os.kill(child.pid, _signal.SIGKILL)
        return min(self._deadlines.values(), default=now + _LONG) - now

    def _obey(self, child: _Child) -> None:
        try:
            message = os.read(child.lifeline, 64)
        except OSError:
            message = b""
        if message:
            self._deadlines[child] = float(message)
        else:
            self._poll.unregister(child.lifeline)
            del self._children[child.lifeline]
            os.kill(child.pid, _signal.SIGKILL)

    def _reap(self, child: _Child) -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        try:
            os.write(child.lifeline, b"%d" % status)
        except OSError:
            pass  # The supervisor did not wait to hear it.
        self._deadlines.pop(child, None)
        self._note_litter(child)
        for descriptor in (child.pidfd, child.lifeline):
            if self._children.pop(descriptor, None):
                self._poll.unregister(descriptor)
            os.close(descriptor)

    def _start(self) -> bool:
        message, descriptors = sockets.receive_with_descriptors(self._requests, _LARGEST_SPEC)
        if not message:
            return False
        try:
            spec = marshal.loads(message)
            serve = _prepare(spec)
            # Without descriptors the supervisor only wants the preparation done early.
            if len(descriptors) == _DESCRIPTORS_PER_WORKER:
                self._fork(serve, spec, descriptors[0], descriptors[1:])
                del descriptors[0]
        except Exception as error:
            if descriptors:
                frames.report(descriptors[-1], error)
        for descriptor in descriptors:
            os.close(descriptor)
        return True

    def _fork(
        self, serve: Callable[[int], None], spec: Spec, lifeline: int, streams: list[int]
    ) -> None:
        if spec.get("native") and not self._litter:
            from fumehood.sandbox.process import litter

            self._litter = litter.Litter()
        parent = os.getpid()
        pid = os.fork()
        if pid == 0:
            _become_worker(serve, parent, streams)
        child = _Child(pid, lifeline, spec)
        for descriptor in (child.pidfd, child.lifeline):
            self._children[descriptor] = child
            self._poll.register(descriptor, select.POLLIN)


def _prepare(spec: Spec) -> Callable[[int], None]:
    """Do the work that workers share. The tier's module returns what a worker then runs."""
    serve: Callable[[int], None] = __import__(spec["entry"], fromlist=["prepare"]).prepare(spec)
    return serve


def _become_worker(serve: Callable[[int], None], parent: int, streams: list[int]) -> None:
    try:
        for number, descriptor in enumerate(streams, start=1):
            os.dup2(descriptor, number)
        libc.close_above(frames.CHANNEL)
        privileges.set_process_name("fumehood-worker")
        privileges.die_with_parent(parent)
        serve(parent)
    except Exception as error:
        frames.report(frames.CHANNEL, error)
    finally:
        os._exit(0)


def main() -> None:
    serve(int(sys.argv[1]), sys.argv[2])


def serve(supervisor: int, scratch: str) -> None:
    """Never returns."""
    os.setsid()  # Away from the terminal, and from Ctrl-C: the supervisor decides.
    # Whatever the caller blocked or ignored, we need our children's statuses and a guest's traps.
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    # WASI's runtime would otherwise start a thread for each processor in every worker, and the
    # allocator would reserve an arena for each.
    os.putenv("TOKIO_WORKER_THREADS", "1")
    libc.libc.mallopt(_M_ARENA_MAX, 1)
    gc.disable()  # A collection in a worker would copy every page that it shares with us.
    libc.close_above(frames.CHANNEL)
    os.chdir("/")
    privileges.set_process_name("fumehood-fork")
    limits.allow_many_descriptors()
    parent = _ForkParent(supervisor)
    try:
        if os.getppid() == supervisor:
            parent.serve()
    finally:
        parent.end_all()
        if os.path.isdir(scratch):
            from fumehood.sandbox.tree import remove_tree

            remove_tree(scratch)
        os._exit(0)
