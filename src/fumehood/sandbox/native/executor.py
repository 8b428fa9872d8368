"""Process 1 of a native sandbox. It starts each command, and ends all that the command leaves.

Between runs nothing else lives here but a session's Python interpreter, and that is stopped.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would slow every start.
import _socket
import errno
import marshal
import os
import select
import time

from fumehood.sandbox.native import places
from fumehood.sandbox.native.confine import confine
from fumehood.sandbox.process import frames, sockets
from fumehood.sandbox.walls import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EVERYONE = -1
_STOPPED_OR_DEAD = (b"T", b"Z", b"X")
# A stopped interpreter wakes only if the guest arranged it, with a timer say.
_MOST_WAKES = 8
_CHUNK = 1 << 16


class _Executor:
    def __init__(self, python: str) -> None:
        self._python = python
        self._interpreter = 0
        self._link: sockets.Socket | None = None  # To the interpreter.
        self._statuses: dict[int, int | None] = {}
        self._news, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        # Process 1 gets only the signals that it has a handler for.
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        _signal.set_wakeup_fd(write, warn_on_full_buffer=False)

    def serve(self) -> None:
        while True:
            self._idle()
            kind, body, descriptors = frames.receive_with_descriptors()
            if kind != frames.RUN:
                continue  # An order to stop a run that had just ended by itself.
            job, stdin = marshal.loads(body), descriptors[0]
            reply = self._interpret(job, stdin) if "request" in job else self._execute(job, stdin)
            self._settle()
            frames.send(frames.RESULT, reply)

    def _idle(self) -> None:
        for _ in range(_MOST_WAKES):
            if frames.CHANNEL in self._wait():
                return
            self._settle()
        os._exit(1)

    def _execute(self, job: dict[str, Any], stdin: int) -> bytes:
        pid = self._spawn(job["argv"], job["env"], job["cwd"], stdin)
        os.close(stdin)
        while self._statuses[pid] is None and frames.CHANNEL not in self._wait():
            pass
        return b'{"exit_code": %d}' % (self._statuses.pop(pid) or 0)

    def _interpret(self, job: dict[str, Any], stdin: int) -> bytes:
        if self._link is None:
            self._link, theirs = sockets.pair(packets=False)
            argv = [self._python, f"{places.LIBRARY}/_fumehood_interpreter.py"]
            self._interpreter = self._spawn(argv, job["env"], "/tmp", stdin, theirs.fileno())
            theirs.close()
        link, pid = self._link, self._interpreter
        os.kill(pid, _signal.SIGCONT)
        try:
            sockets.send_with_descriptors(link, b"\n", [stdin])
            link.sendall(job["request"] + b"\n")
        except OSError:
            pass  # It has died, as its status will show.
        os.close(stdin)
        reply = self._await_reply(link, job["largest_reply"])
        if reply and not job["last"]:
            return reply
        # After a last program the interpreter shuts down in the ordinary way, which may take time.
        while self._statuses[pid] is None:
            self._wait_for_interpreter()
        self._interpreter = 0
        return reply or b'{"exit_code": %d, "ended": true}' % (self._statuses.pop(pid) or 0)

    def _await_reply(self, link: sockets.Socket, limit: int) -> bytes | None:
        """None if the interpreter has died or hung up instead."""
        reply = b""
        while not reply.endswith(b"\n"):
            alive = self._statuses[self._interpreter] is None
            if alive and link.fileno() not in self._wait_for_interpreter(link.fileno()):
                continue
            data = _read(link)
            if not data or len(reply) > limit:
                return None
            reply += data
        return reply

    def _wait_for_interpreter(self, *others: int) -> list[int]:
        ready = self._wait(*others)
        if frames.CHANNEL in ready:
            os._exit(1)  # An order to stop, which the session's state cannot survive.
        return ready

    def _spawn(self, argv: list[str], env: dict[str, str], cwd: str, *passed: int) -> int:
        """`passed` is standard input, and then perhaps descriptor 3."""
        pid = os.fork()
        if pid == 0:
            _become(argv, env, cwd, dict(zip((0, 3), passed, strict=False)))
        self._statuses[pid] = None
        return pid

    def _wait(self, *others: int) -> list[int]:
        """Wait for the supervisor, one of `others`, or a change in a child."""
        ready: list[int] = select.select([frames.CHANNEL, self._news, *others], [], [])[0]
        if self._news in ready:
            self._reap()
        return ready

    def _reap(self) -> None:
        try:
            os.read(self._news, _CHUNK)
        except BlockingIOError:
            pass
        try:
            while (found := os.waitpid(_EVERYONE, os.WNOHANG))[0]:
                if found[0] in self._statuses:
                    code = os.waitstatus_to_exitcode(found[1])
                    self._statuses[found[0]] = code if code >= 0 else 128 - code
        except ChildProcessError:
            pass

    def _settle(self) -> None:
        """Returns once every process is dead, but for the interpreter, which is stopped."""
        while True:
            # One signal to all, which no fork can outrun.
            _signal_to(_EVERYONE, _signal.SIGSTOP if self._interpreter else _signal.SIGKILL)
            others = [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]
            for pid in others:
                if pid != self._interpreter:
                    _signal_to(pid, _signal.SIGKILL)
            # The interpreter's own dead children stay listed until it runs again.
            quiet = all(_state(pid) in _STOPPED_OR_DEAD for pid in others)
            self._reap()
            if self._interpreter and self._statuses[self._interpreter] is not None:
                os._exit(1)  # The session's state is gone, so the session is too.
            if quiet and (self._interpreter or not others):
                return
            time.sleep(0.0005)


def _become(argv: list[str], env: dict[str, str], cwd: str, descriptors: dict[int, int]) -> None:
    subject = cwd
    try:
        os.setsid()
        for number, descriptor in descriptors.items():
            os.dup2(descriptor, number)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these.
            _signal.signal(number, _signal.SIG_DFL)
        os.chdir(cwd)
        subject = argv[0]
        _execute_from_path(argv, env)
    except OSError as error:
        os.write(2, f"fumehood: {subject}: {error.strerror}\n".encode(errors="replace"))
        os._exit(127 if error.errno == errno.ENOENT else 126)
    finally:
        os._exit(126)


def _execute_from_path(argv: list[str], env: dict[str, str]) -> None:
    # `os.execvpe` imports a module, which cannot be relied on behind the walls.
    failure = OSError(errno.ENOENT, "command not found")
    for folder in [""] if "/" in argv[0] else env["PATH"].split(":"):
        try:
            os.execve(os.path.join(folder, argv[0]), argv, env)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            failure = error
    raise failure


def _read(link: sockets.Socket) -> bytes:
    try:
        return link.recv(_CHUNK, _socket.MSG_DONTWAIT)
    except OSError:
        return b""


def _signal_to(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        pass


def _state(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0]
    except (OSError, IndexError):
        return b"X"


def _hand_over() -> None:
    """Give the supervisor its own hold on this process, its /proc and the proxy's port."""
    listener = sockets.Socket(_socket.AF_INET, _socket.SOCK_STREAM)
    listener.bind(("127.0.0.1", places.PROXY_PORT))
    listener.listen(128)
    handles = [libc.pidfd_open(1), os.open("/proc", os.O_RDONLY), listener.detach()]
    frames.send_with_descriptors(frames.HANDLES, b"", handles)
    for descriptor in handles:
        os.close(descriptor)


def main() -> None:
    if os.getpid() != 1:  # Anywhere else, a signal to everyone would reach the user's processes.
        raise SystemExit("the executor runs only as process 1 of a sandbox")
    os.set_inheritable(frames.CHANNEL, False)
    try:
        with open(f"{places.OWN}/spec", "rb") as file:
            spec = marshal.load(file)
        walls = confine(spec)
        _hand_over()
        executor = _Executor(spec["python"])
    except Exception as error:
        frames.report(frames.CHANNEL, error)
        return
    frames.send(frames.READY, " ".join(walls).encode())
    try:
        executor.serve()
    except (EOFError, ConnectionError):
        os._exit(0)
