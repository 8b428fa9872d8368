"""The supervisor's handle on its fork parent, which starts on first use and again if it dies."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from fumehood._base import proc, sockets, startup
from fumehood._base.startup import signal
from fumehood.sandbox import protocol
from fumehood.sandbox.errors import SandboxError, require_linux

_FORK_PARENT = "fumehood.sandbox.worker.fork_parent"
_HOSTS_PID_NAMESPACE = "pid:[4026531836]"
_SCRATCH_PREFIX = "fumehood-guests-tmp-"
_SEND_SECONDS = 10


class Launcher:
    def __init__(self, wrapper: tuple[str, ...] = ()) -> None:
        """`wrapper` is a command to start the fork parent through."""
        self._wrapper = wrapper
        self._scratch_lock = -1
        self.pid = 0
        self.forget()

    def submit(self, spec: protocol.Spec, descriptors: list[int]) -> None:
        """Ask for a worker, without waiting for it."""
        message = protocol.encode(spec)
        self.check_awake()
        with self._lock:
            try:
                sockets.send(self._socket or self._spawn(), message, descriptors)
            except ConnectionError:
                self._reap()
                sockets.send(self._spawn(), message, descriptors)

    def preload(self, spec: protocol.Spec) -> None:
        """Have the fork parent load what such a worker needs, and start none."""
        self.submit(spec, [])

    def check_awake(self) -> None:
        """Raises if the fork parent has been stopped, since we would wait for it in vain."""
        try:
            flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            stopped = self._socket and os.waitid(os.P_PID, self.pid, flags)
        except ChildProcessError:
            return
        if stopped:
            raise SandboxError(
                f"cannot start a sandbox: the process that forks them has been stopped. "
                f"To resume it: kill -CONT {self.pid}"
            )

    def start(self, *, by_fork: bool = False) -> None:
        """Let the fork parent boot while the caller does something else.

        `by_fork` is for a process that has just started. To use a secret, it must `stop` that one.
        """
        require_linux()
        with self._lock:
            if self._socket is None:
                self._spawn(by_fork=by_fork and len(os.listdir("/proc/self/task")) == 1)

    def new_scratch(self) -> str:
        """A host folder for a worker's /tmp. The fork parent removes it if we are killed."""
        self.start()
        folder = os.path.join(self._scratch, os.urandom(8).hex())
        try:
            with self._lock:
                if self._scratch_lock < 0 or not os.fstat(self._scratch_lock).st_nlink:
                    self._claim_scratch()
            os.mkdir(folder, 0o700)
        except OSError as error:
            raise SandboxError(
                f"cannot make the guest's /tmp in {os.path.dirname(self._scratch)}: "
                f"{error.strerror}. Set TMPDIR to a writable folder."
            ) from None
        return folder

    def stop(self) -> None:
        with self._lock:
            self._reap()
            if self._scratch_lock >= 0:  # A fork parent that was killed has left the folder.
                from fumehood._base.tree import remove_tree

                remove_tree(self._scratch)

    def leave(self) -> None:
        """As this process exits. The fork parent ends by itself, if only it will be reaped."""
        # A container's process 1 may be any program, which would collect a zombie for each run.
        if os.readlink("/proc/self/ns/pid") != _HOSTS_PID_NAMESPACE or self._scratch_lock >= 0:
            self.stop()

    def forget(self) -> None:
        """In a forked child: the fork parent and its workers belong to our parent."""
        if self._scratch_lock >= 0:
            os.close(self._scratch_lock)
        self._lock = _thread.allocate_lock()
        self._socket: sockets.Socket | None = None
        self._scratch, self._scratch_lock = "", -1
        # Whether the fork parent holds a copy of this process's early memory.
        self.forked = False

    def _claim_scratch(self) -> None:
        """Make our folder, and remove those of callers that were killed with their fork parents.

        A folder is locked from before it has its name until its caller dies.
        """
        import fcntl
        from contextlib import suppress

        from fumehood._base import tree

        temporary = os.path.dirname(self._scratch)
        os.mkdir(unnamed := f"{temporary}/fumehood-{os.urandom(8).hex()}", 0o700)
        lock = os.open(unnamed, tree.OPEN_FOLDER)
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(unnamed, self._scratch)
        self._scratch_lock = lock
        with suppress(OSError), os.scandir(temporary) as entries:
            for path in [each.path for each in entries if each.name.startswith(_SCRATCH_PREFIX)]:
                with suppress(OSError):
                    other = os.open(path, tree.OPEN_FOLDER)
                    try:
                        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        if os.fstat(other).st_uid == os.geteuid():
                            tree.remove_tree(path)
                    finally:
                        os.close(other)

    def _spawn(self, *, by_fork: bool = False) -> sockets.Socket:
        if not self._scratch:
            temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
            self._scratch = os.path.join(temporary, _SCRATCH_PREFIX + os.urandom(8).hex())
        try:
            proc.fill_standard_streams()
            ours, theirs = sockets.pair(packets=True)
            try:
                self.pid = self._start_process(theirs.fileno(), by_fork)
            finally:
                theirs.close()
        except OSError as error:
            raise SandboxError(f"cannot start {sys.executable}: {error.strerror}") from None
        ours.settimeout(_SEND_SECONDS)
        self._socket, self.forked = ours, by_fork
        return ours

    def _start_process(self, socket: int, by_fork: bool) -> int:
        arguments = [str(os.getpid()), self._scratch]
        if by_fork:  # If the child fails, the next `submit` starts a fresh interpreter instead.
            return startup.fork_into(_FORK_PARENT, arguments, {protocol.CHANNEL: socket})
        command, environment = startup.fresh_interpreter(_FORK_PARENT)
        argv = [*self._wrapper, *command, *arguments]
        nowhere = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
        actions = [(os.POSIX_SPAWN_DUP2, socket, protocol.CHANNEL), *nowhere]
        return os.posix_spawn(argv[0], argv, environment, file_actions=actions)

    def _reap(self) -> None:
        if self._socket is None:
            return
        socket, self._socket = self._socket, None
        try:
            sockets.stop_sending(socket)
            while change := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT):
                if change.si_code != os.CLD_STOPPED:
                    break
                os.kill(self.pid, signal.SIGCONT)
            try:
                # If it was killed, it may have left a half-started bubblewrap in its group. Until
                # we reap it, that group's number can be nobody else's.
                os.killpg(self.pid, signal.SIGKILL)
            finally:
                os.waitpid(self.pid, 0)
        except OSError:
            pass  # The caller's own SIGCHLD handling took it.
        socket.close()


launcher = Launcher()
atexit.register(launcher.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=launcher.forget)
