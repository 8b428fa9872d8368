"""The supervisor's handle on its fork parent, which starts on first use and again if it dies."""

from __future__ import annotations

import _thread
import atexit
import gc
import marshal
import os
import sys

from fumehood.sandbox import built
from fumehood.sandbox.errors import SandboxError, require_linux
from fumehood.sandbox.process import frames, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SIGKILL = 9
_HOSTS_PID_NAMESPACE = "pid:[4026531836]"


def fresh_interpreter(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `module.main()` with nothing of the caller's."""
    code = f"import sys; sys.path.append({built.IMPORT_ROOT!r}); import {module} as m; m.main()"
    environment = {}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):  # Some Pythons do not start without it.
        environment["LD_LIBRARY_PATH"] = libraries
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code], environment


class _Launcher:
    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._socket: sockets.Socket | None = None
        self._scratch = ""
        self.pid = 0

    def submit(self, spec: dict[str, Any], descriptors: list[int]) -> None:
        """Ask for a worker, without waiting for it. With no descriptors, only prepare for one."""
        message = marshal.dumps(spec)
        with self._lock:
            try:
                sockets.send_with_descriptors(self._socket or self._spawn(), message, descriptors)
            except ConnectionError:
                self._reap()
                sockets.send_with_descriptors(self._spawn(), message, descriptors)

    def start(self) -> None:
        """Let the fork parent boot while the caller does something else."""
        with self._lock:
            if self._socket is None:
                self._spawn()

    def start_by_fork(self) -> None:
        """Spare the fork parent an interpreter's start-up.

        Only for a process that has just started, and holds nothing private but its environment.
        """
        if sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1:
            self._spawn(by_fork=True)

    def new_scratch(self) -> str:
        """A host folder for a worker's /tmp. The fork parent removes it if we are killed."""
        self.start()
        folder = os.path.join(self._scratch, os.urandom(8).hex())
        try:
            os.makedirs(self._scratch, 0o700, exist_ok=True)
            # Its name shows in the process list, so another user could have made it first.
            if os.lstat(self._scratch).st_uid != os.geteuid():
                raise SandboxError(f"{self._scratch} belongs to another user")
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
            # A fork parent that was killed has left it.
            if os.path.isdir(self._scratch) and os.lstat(self._scratch).st_uid == os.geteuid():
                from fumehood.sandbox.tree import remove_tree

                remove_tree(self._scratch)

    def leave(self) -> None:
        """As this process exits. The fork parent ends by itself, if only it will be reaped."""
        # A container's process 1 may be any program, which would collect a zombie for each run.
        if os.readlink("/proc/self/ns/pid") != _HOSTS_PID_NAMESPACE or os.path.isdir(self._scratch):
            self.stop()

    def forget(self) -> None:
        """In a forked child: the fork parent and its workers belong to our parent."""
        self._lock = _thread.allocate_lock()
        self._socket = None
        self._scratch = ""

    def _spawn(self, *, by_fork: bool = False) -> sockets.Socket:
        require_linux()
        if not self._scratch:
            temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
            self._scratch = os.path.join(temporary, f"fumehood-{os.urandom(8).hex()}")
        try:
            ours, theirs = sockets.pair(packets=True)
            try:
                self.pid = (_fork if by_fork else _execute)(theirs.fileno(), self._scratch)
            finally:
                theirs.close()
        except OSError as error:
            raise SandboxError(f"cannot start {sys.executable}: {error.strerror}") from None
        self._socket = ours
        return ours

    def _reap(self) -> None:
        if self._socket is None:
            return
        socket, self._socket = self._socket, None
        try:
            sockets.stop_sending(socket)
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
            try:
                # If it was killed, it may have left a half-started bubblewrap in its group. Until
                # we reap it, that group's number can be nobody else's.
                os.killpg(self.pid, _SIGKILL)
            finally:
                os.waitpid(self.pid, 0)
        except OSError:
            pass  # The caller's own SIGCHLD handling took it.
        socket.close()


def _execute(requests: int, scratch: str) -> int:
    argv, environment = fresh_interpreter("fumehood.sandbox.process.forkparent")
    return os.posix_spawn(
        argv[0],
        [*argv, str(os.getpid()), scratch],
        environment,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, requests, frames.CHANNEL),
            *((os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)),
        ],
    )


def _fork(requests: int, scratch: str) -> int:
    supervisor = os.getpid()
    gc.freeze()  # Or a collection on either side would copy the pages that the two share.
    if pid := os.fork():
        return pid
    try:
        os.dup2(requests, frames.CHANNEL)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for number in range(3):
            os.dup2(nowhere, number)
        from fumehood.sandbox.process import forkparent
        from fumehood.sandbox.walls import environment

        environment.erase()
        forkparent.serve(supervisor, scratch)
    finally:
        os._exit(1)  # If that failed, the supervisor starts a fresh interpreter instead.


launcher = _Launcher()
atexit.register(launcher.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=launcher.forget)
