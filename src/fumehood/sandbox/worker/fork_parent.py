"""The fork parent: it forks one worker for each sandbox, and sees that none outstays its time.

Why a process of its own: the caller's may have threads, which make a fork unsafe, and secrets,
which a fork would copy. This one has one thread and no environment, and it is never sent a secret,
a program or an input. It loads each guest once, so a worker starts with that memory shared.

Each worker has a control socket between this process and the supervisor. On it the supervisor
sends deadlines and leases, and we send the worker's exit status. When it closes, as it does if the
supervisor dies, we kill the worker. If we die, the kernel kills every worker.

A worker's process id is safe to signal here, as it cannot be reused until we have reaped it.
"""

from __future__ import annotations

import gc
import os
import select
import time

from fumehood._base import proc, sockets
from fumehood._base.startup import TYPE_CHECKING, signal
from fumehood.sandbox import protocol
from fumehood.sandbox.protocol import CHANNEL, NEVER, NativeSpec, Spec
from fumehood.sandbox.worker import channel
from fumehood.sandbox.worker.walls import libc, privileges

if TYPE_CHECKING:
    from collections.abc import Callable

_M_ARENA_MAX = -8
_LONGEST_WAIT = 3600.0
_SWEEP_EVERY, _SWEEP_SECONDS = 0.005, 10
_LARGEST_SPEC = 1 << 18
_THREAD_STACK = 512 << 10  # All that a worker may have then fit in the allowance for its runtime.


class _Child:
    def __init__(self, pid: int, control_socket: int, spec: Spec) -> None:
        self.pid, self.control_socket, self.spec = pid, control_socket, spec
        self.pidfd = libc.pidfd_open(pid)
        self.paused = False


class _OrphanReaper:
    """Clears away what native workers leave behind when they die: processes, and cgroups.

    A sandbox's process 1 outlives bubblewrap by a moment, and one that bubblewrap had only just
    cloned would wait for it for ever. So this process adopts such orphans, and kills them.
    """

    def __init__(self) -> None:
        self._children = f"/proc/self/task/{os.getpid()}/children"
        self._cgroups: set[str] = set()
        self.due = False

    def start_adopting(self) -> None:
        if os.path.exists(self._children):
            privileges.adopt_orphans()

    def note_death(self, child: _Child) -> None:
        if isinstance(child.spec, NativeSpec):
            self._cgroups.update(child.spec.cgroup(child.pid).values())
            self.due = True

    def sweep(self, workers: set[int]) -> None:
        """`workers` are the children to leave alone. `due` stays set until all the rest is gone."""
        self.due = False
        for pid in set(map(int, proc.read(self._children).split())) - workers:
            os.kill(pid, signal.SIGKILL)
            self.due |= os.waitpid(pid, os.WNOHANG)[0] == 0
        for folder in list(self._cgroups):
            try:
                os.rmdir(folder)
            except OSError:  # It fails while the group has a process.
                self.due |= os.path.exists(folder)
        if not self.due:
            self._cgroups.clear()


class _ForkParent:
    def __init__(self, supervisor: int) -> None:
        self._specs = sockets.Socket(fileno=CHANNEL)
        # The socket alone would stay open in any process that the supervisor has forked.
        self._supervisor = libc.pidfd_open(supervisor)
        self._children: dict[int, _Child] = {}  # By pidfd and by control socket.
        self._alarms: dict[tuple[_Child, int], float] = {}  # When to send a child a signal.
        self._orphans = _OrphanReaper()
        self._poll = select.poll()
        self._poll.register(CHANNEL, select.POLLIN)
        self._poll.register(self._supervisor, select.POLLIN)

    def serve(self) -> None:
        """Returns once the supervisor has gone."""
        while True:
            wait = min(self._alarms.values(), default=NEVER) - time.monotonic()
            wait = min(max(wait, 0), _SWEEP_EVERY if self._orphans.due else _LONGEST_WAIT)
            ready = [descriptor for descriptor, _ in self._poll.poll(wait * 1000)]
            for descriptor in ready:
                if child := self._children.get(descriptor):
                    (self._reap if descriptor == child.pidfd else self._obey)(child)
            self._ring_alarms(unread=ready)
            if self._orphans.due:
                self._orphans.sweep({child.pid for child in self._children.values()})
            # Last, since a new worker may reuse the number of a descriptor in `ready`.
            if self._supervisor in ready or (CHANNEL in ready and not self._start_worker()):
                return

    def end_all(self) -> None:
        children = set(self._children.values())
        for child in children:
            os.kill(child.pid, signal.SIGKILL)
        for child in children:
            os.waitpid(child.pid, 0)
            self._orphans.note_death(child)
        deadline = time.monotonic() + _SWEEP_SECONDS
        while self._orphans.due and time.monotonic() < deadline:
            self._orphans.sweep(set())
            time.sleep(_SWEEP_EVERY * self._orphans.due)

    def _ring_alarms(self, unread: list[int]) -> None:
        """If we were held up, a control socket may still hold the message that moves an alarm."""
        now = time.monotonic()
        for (child, number), due in list(self._alarms.items()):
            if due <= now and child.control_socket not in unread:
                del self._alarms[child, number]
                os.kill(child.pid, number)
                child.paused = number == signal.SIGSTOP

    def _obey(self, child: _Child) -> None:
        try:
            order = protocol.decode_order(os.read(child.control_socket, 256))
        except (OSError, EOFError):
            self._poll.unregister(child.control_socket)
            del self._children[child.control_socket]
            os.kill(child.pid, signal.SIGKILL)
            return
        if isinstance(order, protocol.Deadline):
            self._alarms[child, signal.SIGKILL] = order.at
        elif isinstance(order, protocol.Lease):
            self._alarms[child, signal.SIGSTOP] = order.until
            if child.paused and order.until > time.monotonic():
                child.paused = False
                os.kill(child.pid, signal.SIGCONT)

    def _reap(self, child: _Child) -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        try:
            os.write(child.control_socket, b"%d" % status)
        except OSError:
            pass  # The supervisor did not wait to hear it.
        for number in (signal.SIGKILL, signal.SIGSTOP):
            self._alarms.pop((child, number), None)
        self._orphans.note_death(child)
        for descriptor in (child.pidfd, child.control_socket):
            if self._children.pop(descriptor, None):
                self._poll.unregister(descriptor)
            os.close(descriptor)

    def _start_worker(self) -> bool:
        """False once the supervisor has closed its socket."""
        try:
            message, descriptors = sockets.receive(self._specs, _LARGEST_SPEC)
        except OSError:  # We are out of descriptors. The supervisor finds that worker lost.
            return True
        if not message:
            return False
        if not descriptors:  # It only wants the guest loaded.
            try:
                _prepare(message)
            except Exception:
                pass  # The first worker will report it.
            return True
        control_socket, *streams = descriptors  # `streams` become the worker's 1, 2, 3 and so on.
        try:
            spec, serve = _prepare(message)
            if isinstance(spec, NativeSpec):
                self._orphans.start_adopting()
            child = _Child(_fork(serve, streams), control_socket, spec)
        except Exception as error:
            channel.report_failure(error, streams[CHANNEL - 1])
            os.close(control_socket)
        else:
            for descriptor in (child.pidfd, control_socket):
                self._children[descriptor] = child
                self._poll.register(descriptor, select.POLLIN)
        for descriptor in streams:
            os.close(descriptor)
        return True


def _prepare(message: bytes) -> tuple[Spec, Callable[[int], None]]:
    """Do what all such workers share, before the fork. Returns what the worker then runs."""
    spec = protocol.decode_order(message)
    assert isinstance(spec, Spec)
    return spec, __import__(spec.entry, fromlist=["prepare"]).prepare(spec)


def _fork(serve: Callable[[int], None], streams: list[int]) -> int:
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        for number, descriptor in enumerate(streams, start=1):
            os.dup2(descriptor, number)
        libc.close_above(len(streams))  # Among them are the other workers' control sockets.
        privileges.set_process_name("fumehood-worker")
        privileges.die_with_parent(parent)
        serve(parent)
    except Exception as error:
        channel.report_failure(error)
    finally:
        os._exit(0)


def main(supervisor: str, scratch: str) -> None:
    """Never returns. `scratch` is a folder of the supervisor's, to remove at the end."""
    os.setsid()  # Away from the terminal, and from Ctrl-C: the supervisor decides.
    # Whatever the caller blocked or ignored, we need our children's statuses and a guest's traps.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # WASI's runtime would otherwise start a thread for each processor in every worker, and the
    # allocator would reserve an arena for each.
    os.putenv("TOKIO_WORKER_THREADS", "1")
    libc.libc.mallopt(_M_ARENA_MAX, 1)
    # On a busy machine it still adds threads for files. Their stacks count as the worker's memory.
    os.putenv("RUST_MIN_STACK", str(_THREAD_STACK))
    gc.disable()  # A collection in a worker would copy every page that it shares with us.
    libc.close_above(CHANNEL)
    os.chdir("/")
    os.umask(os.umask(0) & 0o077)  # With 177, a worker could not enter a folder that it has made.
    privileges.set_process_name("fumehood-fork")
    proc.allow_many_descriptors()
    parent = _ForkParent(int(supervisor))
    try:
        # If the supervisor died before we opened its pidfd, that may be of another process.
        if os.getppid() == int(supervisor):
            parent.serve()
    finally:
        parent.end_all()
        if os.path.isdir(scratch):
            from fumehood._base.tree import remove_tree

            remove_tree(scratch)
        os._exit(0)
