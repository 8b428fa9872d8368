"""The executor: process 1 of a native sandbox. It starts each run, and ends all that it leaves.

It stands behind the same walls as the guest, yet the guest cannot touch it: process 1 gets only
the signals that it has a handler for, and its memory and descriptors are closed to inspection.
When it exits, the kernel kills every process of the sandbox.

Between runs nothing else lives here but the jobs, and a Python interpreter, which is stopped.
"""

from __future__ import annotations

import _socket
import os
import select
import time

from fumehood._base import proc, sockets
from fumehood._base.startup import signal
from fumehood.sandbox import protocol
from fumehood.sandbox.protocol import CHANNEL, NEVER, Exited, Finished, RunCommand, RunProgram
from fumehood.sandbox.worker import channel
from fumehood.sandbox.worker.native import tree
from fumehood.sandbox.worker.native.confine import SPEC_FILE, cap_interpreter, confine
from fumehood.sandbox.worker.native.spawn import CANNOT_EXECUTE, spawn
from fumehood.sandbox.worker.native.tree import EVERYONE, signal_to
from fumehood.sandbox.worker.walls import libc, namespaces

# A stopped interpreter wakes only if the guest arranged it, with a timer say.
_MOST_WAKES = 8
_PAUSE_AGAIN_AFTER = 0.01
# With `recover`, a program gets SIGINT this often, and its interpreter is killed after so many.
_INTERRUPT_EVERY, _MOST_INTERRUPTS = 0.25, 4
_CHUNK = 1 << 16
_NOT_STARTED = b'{"exit_code": %d}' % CANNOT_EXECUTE


class _Executor:
    def __init__(self, spec: protocol.NativeSpec) -> None:
        self._spec, self._python, self._recover = spec, spec.python, spec.recover
        self._variables_lost = False
        self._interrupts, self._next_interrupt = 0, NEVER
        self._interpreter = 0  # Its process id, once there is one.
        self._link: sockets.Socket | None = None  # To the interpreter.
        self._statuses: dict[int, int | None] = {}  # Of our children, None while they live.
        self._run: RunCommand | RunProgram | None = None
        self._streams: list[int] = []  # The run's input, and any outputs of its own.
        self._jobs: dict[int, int] = {}  # By number: the job's first process, or else 0.
        self._told_to_stop = False
        self._lease = NEVER
        self._pause: tree.Pause | None = None
        # SIGCHLD writes to a pipe, so that one that comes just before `select` still wakes it.
        self._child_news, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would let a guest send it.
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(write, warn_on_full_buffer=False)

    def serve(self) -> None:
        while True:
            run = self._await_run()
            report = self._execute(run) if isinstance(run, RunCommand) else self._interpret(run)
            self._run, self._told_to_stop = None, False
            if count := self._kill_leftovers():  # First, so that none runs once the report is out.
                channel.send(protocol.LeftoversKilled(id=run.id, body=b"%d" % count))
            self._interrupts, self._next_interrupt = 0, NEVER
            if self._variables_lost:
                self._variables_lost = False
                channel.send(protocol.VariablesLost(id=run.id))
            channel.send(report)
            self._end_finished_jobs()

    def _await_run(self) -> RunCommand | RunProgram:
        wakes = 0
        while self._run is None:
            had_jobs = bool(self._jobs)
            if self._child_news in self._wait() and self._run is None:
                self._kill_leftovers()
                self._end_finished_jobs()
                if (wakes := 0 if had_jobs else wakes + 1) >= _MOST_WAKES:
                    self._kill_interpreter()
        return self._run

    def _execute(self, run: RunCommand) -> Finished:
        pid = spawn(run.argv, run.env, run.cwd, dict(enumerate(self._streams)), run.job, False)
        for descriptor in self._streams:
            os.close(descriptor)
        if not pid:
            return Finished(id=run.id, body=_NOT_STARTED)
        self._statuses[pid] = None
        while self._statuses[pid] is None and not self._told_to_stop:
            self._wait()
        may_stay = run.job and not self._told_to_stop
        if may_stay and run.job in map(tree.owner, tree.living(tree.guests())):
            self._jobs[run.job] = 0
            channel.send(protocol.LeftRunning(id=run.job))
        return Finished(id=run.id, body=b'{"exit_code": %d}' % (self._statuses.pop(pid) or 0))

    def _interpret(self, run: RunProgram) -> Finished | Exited:
        if self._link is None:
            ours, theirs = sockets.pair(packets=False)
            argv = [self._python, f"{protocol.GUEST_LIBRARY}/_fumehood_interpreter.py"]
            passed = {0: self._streams[0], 3: theirs.fileno()}
            self._interpreter = spawn(argv, run.env or {}, run.cwd, passed, tree.RUN, False)
            theirs.close()
            if not self._interpreter:
                ours.close()
                os.close(self._streams[0])
                return Finished(id=run.id, body=_NOT_STARTED)
            cap_interpreter(self._interpreter, self._spec)
            self._link, self._statuses[self._interpreter] = ours, None
        pid = self._interpreter
        os.kill(pid, signal.SIGCONT)
        result = self._converse(self._link, run)
        if result and not run.last:
            return Finished(id=run.id, body=result)
        # After a last program the interpreter shuts down in the ordinary way, which may take time.
        while self._statuses[pid] is None:
            self._wait()
        status = self._forget_interpreter(lost=not run.last)
        return (
            Finished(id=run.id, body=result) if result else Exited(id=run.id, body=b"%d" % status)
        )

    def _forget_interpreter(self, *, lost: bool) -> int:
        """Once it is dead. Returns its exit status."""
        assert self._link
        self._link.close()
        status = self._statuses.pop(self._interpreter) or 0
        self._interpreter, self._link, self._variables_lost = 0, None, lost and self._recover
        return status

    def _kill_interpreter(self) -> None:
        if not self._recover:
            os._exit(1)  # The session's state is gone, so the session is too.
        self._signal_run(signal.SIGKILL)

    def _signal_run(self, number: int) -> None:
        for pid in tree.guests() if self._jobs else [EVERYONE]:
            if pid == EVERYONE or tree.owner(pid) == tree.RUN:
                signal_to(pid, number)

    def _keep_interrupting(self) -> float:
        """Returns the seconds until it is due again. The first may come before the program."""
        if (now := time.monotonic()) >= self._next_interrupt:
            self._interrupts, self._next_interrupt = self._interrupts + 1, now + _INTERRUPT_EVERY
            if self._interrupts > _MOST_INTERRUPTS:
                self._kill_interpreter()
            self._signal_run(signal.SIGINT)
        return self._next_interrupt - now

    def _converse(self, link: sockets.Socket, run: RunProgram) -> bytes | None:
        """Send the program, and return its result. None if the interpreter dies or hangs up.

        The interpreter is the guest's, so we never block on it.
        """
        unsent, result = memoryview(run.program + b"\n"), b""
        try:
            sockets.send(link, b"\n", self._streams)
            while not result.endswith(b"\n"):
                alive = self._statuses[self._interpreter] is None
                if alive and link.fileno() not in self._wait(link.fileno(), write=bool(unsent)):
                    continue
                if unsent:
                    unsent = unsent[sockets.send(link, unsent, []) :]
                    continue
                data = link.recv(_CHUNK, sockets.DO_NOT_WAIT)
                if not data or len(result) > run.largest_result:
                    return None
                result += data
        except OSError:
            return None
        finally:
            os.close(self._streams[0])
        return result

    def _wait(self, *others: int, write: bool = False) -> list[int]:
        """Wait for an order, a change in a child, or one of `others`. Returns what is ready."""
        seconds = NEVER
        if self._run or self._jobs:
            seconds = min(self._keep_interrupting(), self._keep_to_lease())
        else:
            self._pause = None  # Nothing is left to resume.
        timeout = None if seconds == NEVER else seconds
        ours = [CHANNEL, self._child_news]
        watched = (ours, others) if write else ([*ours, *others], ())
        readable, writable, _ = select.select(*watched, (), timeout)
        if self._child_news in readable:
            self._reap()
        if CHANNEL in readable:
            self._take_order()
        self._end_finished_jobs()
        return readable + writable

    def _take_order(self) -> None:
        order, descriptors = channel.receive_with_descriptors()
        if isinstance(order, RunCommand | RunProgram):
            self._run, self._streams = order, descriptors
        elif isinstance(order, protocol.StartJob):
            self._start_job(order, descriptors)
        elif isinstance(order, protocol.SignalJob):
            if order.id in self._jobs:  # Or it has crossed with that job's end.
                self._signal_job(order.id, order.signal)
        elif isinstance(order, protocol.SendSockets):
            _send_sockets(descriptors[0])
        elif isinstance(order, protocol.Lease):
            self._lease = order.until
        elif self._run and self._run.id == order.id:  # Or it has crossed with that run's end.
            assert isinstance(order, protocol.Stop)
            if isinstance(self._run, RunProgram):
                if order.force or not self._recover:
                    self._kill_interpreter()
                self._next_interrupt = 0
            self._told_to_stop = True

    def _keep_to_lease(self) -> float:
        """Pause or resume the guest, and return the seconds until that must be looked at again."""
        if (left := self._lease - time.monotonic()) <= 0:
            self._pause = self._pause or tree.Pause(gently=bool(self._jobs))
            self._pause.hold()
            return _PAUSE_AGAIN_AFTER  # It may have set a timer that sends SIGCONT.
        if self._pause:
            self._pause.end()
            self._pause = None
            if self._interpreter:
                at_work = isinstance(self._run, RunProgram)
                signal_to(self._interpreter, signal.SIGCONT if at_work else signal.SIGSTOP)
        return left

    def _reap(self) -> None:
        try:
            os.read(self._child_news, _CHUNK)
        except BlockingIOError:
            pass
        try:
            while (found := os.waitpid(EVERYONE, os.WNOHANG))[0]:
                if found[0] in self._statuses:  # The rest are orphans that we have inherited.
                    code = os.waitstatus_to_exitcode(found[1])
                    self._statuses[found[0]] = code if code >= 0 else 128 - code
        except ChildProcessError:
            pass

    def _kill_leftovers(self) -> int:
        """Returns how many there were, once all are dead but the jobs and the stopped interpreter.

        Killing them one by one would lose the race against a process that forks and exits over
        and over. With no job, one signal to everyone comes first, which cannot be outrun: SIGKILL,
        or SIGSTOP where the interpreter must be spared. A signal takes effect a moment after it is
        sent, so we look again until /proc shows that it has.
        """
        killed: set[int] = set()
        while True:
            if self._jobs:
                if self._interpreter:
                    tree.stop(self._interpreter)
                killed |= tree.kill_all_but(self._jobs, self._interpreter, self._reap)
                done = True
            else:
                signal_to(EVERYONE, signal.SIGSTOP)
                strays = [pid for pid in tree.guests() if pid != self._interpreter]
                killed |= tree.living(strays)
                for pid in strays if self._interpreter else [EVERYONE]:
                    signal_to(pid, signal.SIGKILL)
                # The interpreter's own dead children stay listed until it runs again.
                states = (proc.state(pid) for pid in (self._interpreter, *strays))
                still = self._interpreter and all(each in tree.STOPPED_OR_DEAD for each in states)
                done = bool(still and not tree.living(strays)) or not (self._interpreter or strays)
            self._reap()
            if self._interpreter and self._statuses[self._interpreter] is not None:
                self._kill_interpreter()
                self._forget_interpreter(lost=True)
            elif done:
                return len(killed)
            else:
                time.sleep(tree.MOMENT)

    def _start_job(self, order: protocol.StartJob, streams: list[int]) -> None:
        passed = dict(enumerate(streams))
        pid = spawn(order.argv, order.env, order.cwd, passed, order.id, order.tty)
        for descriptor in streams:
            os.close(descriptor)
        self._jobs[order.id] = pid
        if pid:
            self._statuses[pid] = None
        else:
            self._end_job(order.id, CANNOT_EXECUTE)

    def _signal_job(self, job: int, number: int) -> None:
        if number == signal.SIGKILL:
            self._end_job(job, 128 + number)
        else:
            for pid in tree.guests():
                if tree.owner(pid) == job:
                    signal_to(pid, number)

    def _end_finished_jobs(self) -> None:
        """A job ends with its first process, or with its last if a run left it behind."""
        while self._jobs:
            owners = set() if all(self._jobs.values()) else {*map(tree.owner, tree.guests())}
            for job, leader in self._jobs.items():
                if self._statuses[leader] is not None if leader else job not in owners:
                    break
            else:
                return
            self._end_job(job, self._statuses.get(leader) or 0)

    def _end_job(self, job: int, status: int) -> None:
        self._statuses.pop(self._jobs.pop(job), None)
        if self._run:
            owners = {*self._jobs, tree.RUN, getattr(self._run, "job", tree.RUN)}
            count = len(tree.kill_all_but(owners, self._interpreter, self._reap))
        else:
            count = self._kill_leftovers()
        channel.send(protocol.JobEnded(id=job, body=b"%d %d" % (status, count)))


def _send_sockets(link: int) -> None:
    """The supervisor cannot enter our network, but it can connect a socket that was made here."""
    way_out, made = sockets.Socket(fileno=link), []
    for family in (_socket.AF_INET, _socket.AF_INET6):
        try:
            made.append(sockets.Socket(family, _socket.SOCK_STREAM))
        except OSError:
            continue
    try:
        sockets.send(way_out, b"\n", [each.fileno() for each in made])
    except OSError:
        pass  # It has stopped waiting.
    for each in (way_out, *made):
        each.close()


def _report_ready(walls: list[str], proc_folder: int) -> None:
    """Give the supervisor its own hold on this process, /proc, the proxy's port and /dev/pts."""
    listener = sockets.Socket(_socket.AF_INET, _socket.SOCK_STREAM)
    listener.bind(("127.0.0.1", protocol.PROXY_PORT))
    listener.listen(128)
    handles = [libc.pidfd_open(1), proc_folder, listener.detach()]
    handles.append(os.open("/dev/pts", os.O_PATH))
    channel.send_with_descriptors(protocol.Ready(body=" ".join(walls).encode()), handles)
    for descriptor in handles:
        os.close(descriptor)


def main() -> None:
    if os.getpid() != 1:  # Anywhere else, a signal to everyone would reach the user's processes.
        raise SystemExit("the executor runs only as process 1 of a sandbox")
    os.set_inheritable(CHANNEL, False)
    try:
        with open(SPEC_FILE, "rb") as file:
            spec = protocol.decode_order(file.read())
        assert isinstance(spec, protocol.NativeSpec)
        proc_folder = namespaces.new_bare_proc()  # Writable, so it is never attached here.
        walls = confine(spec)
        executor = _Executor(spec)
        _report_ready(walls, proc_folder)
    except Exception as error:
        channel.report_failure(error)
        return
    try:
        executor.serve()
    except (EOFError, ConnectionError):
        os._exit(0)
