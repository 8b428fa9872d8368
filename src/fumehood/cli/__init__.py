"""The `fumehood` command. Each subcommand is a module with `main(argv)`, imported on demand."""

import os
import sys

from fumehood import __version__
from fumehood._base.errors import FumehoodError, suggestion

_COMMANDS = {
    "Run untrusted code": {
        "run": "run Python or JavaScript in WebAssembly, behind the kernel's wall",
        "exec": "run a native program under the same policy",
        "batch": "run many programs from a JSON Lines file",
        "install": "add pure Python packages for guests",
        "serve": "serve the sandbox over HTTP, with a live demo",
        "mcp": "serve the sandbox to an MCP client",
        "token": "add and revoke the users of a daemon",
        "log": "verify an event log",
    },
    "Measure a sandbox": {
        "bench": "run the containment probes against sandboxes",
        "audit": "find a sandbox's real runtime, build, second wall and exposure",
        "engine": "say how stale a version of an engine is",
        "pins": "find and date the engine versions that a repository pins",
        "refresh": "update engine releases and advisories from upstream",
        "collector": "listen for the network probes of a remote sandbox",
        "doctor": "say what works on this machine, and how to get the rest",
    },
    "Use the results": {
        "report": "write results as HTML, Markdown, JUnit or SARIF",
        "check": "hold results to a file of requirements",
        "diff": "say what changed between two runs",
    },
}
# These pass on the guest's exit status, so their own errors need one that guests rarely use.
_GUEST_COMMANDS = ("run", "exec")
_TOOL_LOADER = "fumehood.sandbox.broker.tool_loading"
# Their modules cannot even be imported on Windows.
_NOT_ON_WINDOWS = ("run", "exec", "batch", "install", "serve", "mcp", "bench", "collector")


def main(argv: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    _fill_closed_streams()
    try:
        if sys.platform == "win32" and command in _NOT_ON_WINDOWS:
            raise FumehoodError(
                f"`fumehood {command}` needs Linux, and this is Windows. Run it in a Linux "
                "virtual machine, or reach `fumehood serve` on a Linux host with fumehood.client."
            )
        if argv is None and command in _GUEST_COMMANDS:
            return _run_guest(command, rest)
        status = _dispatch(command, rest)
        sys.stdout.flush()
    except FumehoodError as error:
        return _fail(command, str(error))
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        import errno

        from fumehood.cli._streams import discard

        if isinstance(error, BrokenPipeError):
            discard(1)
            return 141
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        discard(1)
        # A traceback's status, 1, would pass for the verdict of `check` or `diff`.
        return _fail(command, f"cannot write {error.filename or 'its output'}: {error.strerror}")
    return status


def _fail(command: str, message: str) -> int:
    from fumehood._base.terminal import neutralise
    from fumehood.cli._streams import tell

    tell(f"fumehood: {neutralise(message)}")
    return 125 if command in _GUEST_COMMANDS else 2


def _run_guest(command: str, argv: list[str]) -> int:
    """`run` or `exec` as a whole process, which may take the shortcuts of `_base.startup`."""
    from fumehood.sandbox.supervisor.launcher import launcher

    status: int = __import__(f"fumehood.cli.{command}", fromlist=["main"]).main(argv, fresh=True)
    sys.stdout.flush()
    if launcher.forked or _TOOL_LOADER not in sys.modules:  # Only a tool needs an orderly exit.
        launcher.leave()
        os._exit(status)
    return status


def _fill_closed_streams() -> None:
    """Otherwise the next file or socket that we open would stand in for a closed one."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115


def _dispatch(command: str, argv: list[str]) -> int:
    if command == "help" and argv:
        command, argv = argv[0], ["--help"]
    if command in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if command in ("-V", "--version"):
        print(f"fumehood {__version__}")
        return 0
    names = [name for group in _COMMANDS.values() for name in group]
    if command not in names:
        raise FumehoodError(f"{command!r} is not a command. {suggestion(command, names)}")
    status: int = __import__(f"fumehood.cli.{command}", fromlist=["main"]).main(argv)
    return status


def _overview() -> str:
    lines = ["usage: fumehood COMMAND [--help] ..."]
    for title, group in _COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:<11}{text}" for name, text in group.items())]
    lines += ["", "example:", "  fumehood bench", "  fumehood run -c 'print(6 * 7)'"]
    return "\n".join(lines)
