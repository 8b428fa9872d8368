"""How the executor starts one of the guest's programs."""

import errno
import fcntl
import os

from fumehood._base.startup import signal
from fumehood.sandbox.worker.native import tree

CANNOT_EXECUTE, _NOT_FOUND = 126, 127
_TIOCSCTTY = 0x540E


def spawn(
    argv: list[str], env: dict[str, str], cwd: str, passed: dict[int, int], job: int, tty: bool
) -> int:
    """Returns its process id, or 0 if there is no room for it, which it says on its stderr.

    `passed` maps descriptors of the child's to ours. With `tty` its input is its terminal.
    """
    try:
        pid = os.fork()
    except OSError:
        words = f"fumehood: {argv[0]}: the sandbox is at its limit on processes or memory\n"
        os.write(passed.get(2, 2), words[-1000:].encode(errors="replace"))
        return 0
    # Both set it, so that it holds before the program runs, and before we next look.
    tree.mark(pid, job)
    if pid == 0:
        _become(argv, env, cwd, passed, tty)
    return pid


def _become(
    argv: list[str], env: dict[str, str], cwd: str, passed: dict[int, int], tty: bool
) -> None:
    subject = f"cannot start in {cwd}"
    try:
        os.setsid()
        for number, descriptor in passed.items():
            os.dup2(descriptor, number)
        if tty:
            fcntl.ioctl(0, _TIOCSCTTY, 0)
            for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP):  # As under `nohup`.
                signal.signal(number, signal.SIG_DFL)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        os.chdir(cwd)
        subject = argv[0]
        _execute_from_path(argv, env)
    except OSError as error:
        os.write(2, f"fumehood: {subject}: {error.strerror}\n".encode(errors="replace"))
        os._exit(_NOT_FOUND if error.errno == errno.ENOENT else CANNOT_EXECUTE)
    finally:
        os._exit(CANNOT_EXECUTE)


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
