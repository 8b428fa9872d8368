"""The supervisor's handle on its fork parent, which starts on first use and again if it dies."""

from __future__ import annotations

import _thread
import atexit
import marshal
import os
import sys

from fumehood.sandbox import built
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.process import frames, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SIGCHLD = 17


def fresh_interpreter(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `module.main()` with nothing of the caller's."""
    code = f"import sys; sys.path.append({built.IMPORT_ROOT!r}); import {module} as m; m.main()"
    # WASI's runtime would otherwise start a thread per processor in every worker, and the
    # allocator would reserve an arena for each.
    environment = {"TOKIO_WORKER_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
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

    def forget(self) -> None:
        """In a forked child: the fork parent and its workers belong to our parent."""
        self._lock = _thread.allocate_lock()
        self._socket = None
        self._scratch = ""

    def _spawn(self) -> sockets.Socket:
        if sys.platform != "linux":
            raise SandboxError(f"the sandbox needs Linux, and this is {sys.platform}")
        if not self._scratch:
            temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
            self._scratch = os.path.join(temporary, f"fumehood-{os.urandom(8).hex()}")
        argv, environment = fresh_interpreter("fumehood.sandbox.process.forkparent")
        try:
            ours, theirs = sockets.pair(packets=True)
            try:
                self.pid = os.posix_spawn(
                    argv[0],
                    [*argv, str(os.getpid()), self._scratch],
                    environment,
                    file_actions=[
                        (os.POSIX_SPAWN_DUP2, theirs.fileno(), frames.CHANNEL),
                        *((os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_RDWR, 0) for n in range(3)),
                    ],
                    setsigmask=(),
                    setsigdef=(_SIGCHLD,),
                )
            finally:
                theirs.close()
        except OSError as error:
            raise SandboxError(f"cannot start {argv[0]}: {error.strerror}") from None
        self._socket = ours
        return ours

    def _reap(self) -> None:
        if self._socket is None:
            return
        socket, self._socket = self._socket, None
        try:
            sockets.stop_sending(socket)
            os.waitpid(self.pid, 0)
        except OSError:
            pass  # The caller's own SIGCHLD handling took it.
        socket.close()


launcher = _Launcher()
atexit.register(launcher.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=launcher.forget)
