"""`fumehood exec`"""

from __future__ import annotations

import sys

from fumehood._base.startup import TYPE_CHECKING
from fumehood.cli._guest import conclude, relay, start_session
from fumehood.cli._policy_flags import add_policy_flags, read_plain

if TYPE_CHECKING:
    from typing import Any

    from fumehood.sandbox.result import Result


def main(argv: list[str], *, fresh: bool = False) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    flags, words = read_plain(argv[:split], {}), argv[split + 1 :]
    if flags is None or not words:
        flags = _parse(argv[:split], words)
    session = start_session(flags, "native", "python", fresh=fresh)
    from fumehood.sandbox.work import Command

    command, on_output = Command(words, flags.get("cwd")), None if flags["json"] else relay

    def execute() -> Result:
        for host_port, port in flags.get("expose") or ():
            address = f"127.0.0.1:{session.expose(port, host_port)}"
            relay("stderr", f"fumehood: port {port} is at {address}\n".encode())
        if flags.get("tty"):
            from fumehood.cli._tty import run_on_terminal

            return run_on_terminal(session, command, flags)
        return session.execute(command, sys.stdin, on_output=on_output)

    if session.policy.workspace:
        from fumehood.cli._workspace import see_through

        return see_through(session, execute, as_json=flags["json"])
    command.last = True
    try:
        result = execute()
    finally:
        session.close(wait=False)
    return conclude(result, as_json=flags["json"])


def _ports(text: str) -> tuple[int, int]:
    """The host's and the guest's."""
    from argparse import ArgumentTypeError

    parts = text.split(":")
    if len(parts) > 2 or not all(each.isascii() and each.isdigit() for each in parts):
        raise ArgumentTypeError(f"expected PORT or HOST_PORT:PORT, such as 8000, not {text!r}")
    return int(parts[0]), int(parts[-1])


def _parse(argv: list[str], words: list[str]) -> dict[str, Any]:
    from fumehood.cli._parser import Parser

    parser = Parser(
        "exec",
        "Run a native program inside bubblewrap, under the same policy as `fumehood run`. It sees "
        "the system's programs read-only, and works in a private /tmp or in a workspace.\n\n"
        "The program makes system calls to the host's own kernel, so a bug there is a way out. "
        "Prefer `fumehood run` for code that needs no shell and no native package.",
        examples=[
            "fumehood exec -- sh -c 'seq 10 | sort -r | head -3'",
            "fumehood exec --workspace . --hide .env -- npm test",
            "fumehood exec --workspace . --review -- ./codemod.sh",
            "fumehood exec --workspace . --tty --expose 3000 -- bash",
            "fumehood exec --venv .venv --mount ./data:/data -- python /data/plot.py",
        ],
    )
    parser.usage = "fumehood exec [options] -- ARGV..."
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the result as JSON")
    output.add_argument(
        "--tty",
        action="store_true",
        help="give it a terminal of its own, for a shell, an editor or an agent. It then has no "
        "timeout unless you set one",
    )
    parser.add_argument(
        "--expose",
        metavar="[HOST_PORT:]PORT",
        type=_ports,
        action="append",
        help="forward a port on the host's 127.0.0.1 to its server; 0 picks one (repeatable)",
    )
    parser.add_argument("--cwd", metavar="DIR", help="where it starts, from the workspace or /tmp")
    group = parser.add_argument_group("workspace")
    group.add_argument(
        "--workspace",
        metavar="DIR",
        help="a project folder to work in, at its own path. What the host would later run there, "
        "such as git's hooks, is read-only. It raises the default limits",
    )
    group.add_argument(
        "--review",
        action="store_true",
        help="work on a copy, then show a diff and ask; with no terminal, save a patch",
    )
    for flag, text in (("--hide", "conceal"), ("--unprotect", "let the guest change")):
        text += " this path in the workspace (repeatable)"
        group.add_argument(flag, metavar="PATH", action="append", help=text)
    add_policy_flags(parser)
    flags, stray = parser.parse_known_args(argv)
    if stray and stray[0].startswith("-"):
        parser.error(f"unrecognized argument: {stray[0]}")
    if stray or not words:
        parser.error("give the program after --, as in: fumehood exec -- ls /")
    return vars(flags)
