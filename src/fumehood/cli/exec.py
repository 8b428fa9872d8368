"""`fumehood exec`"""

from __future__ import annotations

import sys

from fumehood.sandbox.process.launcher import launcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main(argv: list[str]) -> int:
    # The fork parent boots while this process imports the rest.
    launcher.start()
    from fumehood.cli._guest_output import conclude, relay
    from fumehood.cli._policy_flags import policy_from, read_plain
    from fumehood.cli._start import start_sandbox
    from fumehood.sandbox.command import Command

    split = argv.index("--") if "--" in argv else len(argv)
    flags, words = read_plain(argv[:split], {}), argv[split + 1 :]
    if flags is None or not words:
        flags = _parse(argv[:split], words)
    box = start_sandbox(policy_from(flags), "native", "python")
    result = box._run_once(Command(words), sys.stdin, on_output=None if flags["json"] else relay)
    return conclude(result, as_json=flags["json"])


def _parse(argv: list[str], words: list[str]) -> dict[str, Any]:
    from fumehood.cli._parser import Parser
    from fumehood.cli._policy_flags import add_policy_flags

    parser = Parser(
        "exec",
        "Run a native program inside bubblewrap, under the same policy as `fumehood run`. It sees "
        "the system's programs read-only, and works in a private /tmp.\n\n"
        "The program makes system calls to the host's own kernel, so a bug there is a way out. "
        "Prefer `fumehood run` for code that needs no shell and no native package.",
        examples=[
            "fumehood exec -- sh -c 'seq 10 | sort -r | head -3'",
            "fumehood exec --venv .venv --mount ./data:/data -- python /data/plot.py",
        ],
    )
    parser.usage = "fumehood exec [options] -- ARGV..."
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_policy_flags(parser)
    flags, stray = parser.parse_known_args(argv)
    if stray and stray[0].startswith("-"):
        parser.error(f"unrecognized argument: {stray[0]}")
    if stray or not words:
        parser.error("give the program after --, as in: fumehood exec -- ls /")
    return vars(flags)
