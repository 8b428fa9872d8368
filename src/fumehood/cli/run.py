"""`fumehood run`"""

from __future__ import annotations

import sys

from fumehood._base.startup import TYPE_CHECKING
from fumehood.cli._guest import conclude, relay, start_session
from fumehood.cli._policy_flags import add_policy_flags, read_plain

if TYPE_CHECKING:
    from typing import Any

    from fumehood.cli._parser import Parser
    from fumehood.sandbox.work import Program

_LANGUAGES = ("python", "javascript", "typescript")
_ENDINGS = {"javascript": (".js", ".mjs", ".cjs"), "typescript": (".ts", ".mts", ".cts")}


def main(argv: list[str], *, fresh: bool = False) -> int:
    flags = _parse(argv)
    stdin = None if flags["file"] == "-" else sys.stdin
    on_output = None if flags["json"] else relay
    if flags.get("daemon") is not None:
        from fumehood.cli._daemon import run_on_daemon

        result = run_on_daemon(flags, _program(flags), _language(flags), stdin, on_output)
    else:
        session = start_session(flags, "wasm", _language(flags), fresh=fresh)
        if session.policy.workspace:
            from fumehood.cli._workspace import see_through

            return see_through(
                session,
                lambda: session.execute(_program(flags), stdin, on_output=on_output),
                as_json=flags["json"],
            )
        result = session.execute_last(_program(flags), stdin, on_output=on_output)
    return conclude(result, as_json=flags["json"])


def _parse(argv: list[str]) -> dict[str, Any]:
    split = argv.index("--") if "--" in argv else len(argv)
    flags = read_plain(argv[:split], {"": "file", "-c": "code", "--lang": "lang"})
    if flags is None or flags["lang"] not in (None, *_LANGUAGES):
        flags = vars(_parser().parse_args(argv[:split]))
    if (flags["file"] is None) == (flags["code"] is None):
        _parser().error("give one program: FILE, -c CODE, or - for standard input")
    return flags | {"arguments": argv[split + 1 :]}


def _parser() -> Parser:
    from fumehood.cli._parser import Parser

    parser = Parser(
        "run",
        "Run a program in WebAssembly, behind the kernel's wall. It gets no host files, "
        "environment or network unless the policy grants them. Words after -- are its own "
        "arguments.\n\n"
        "The exit status is the guest's own; 124 at the deadline; 137 at another limit; "
        "125 for fumehood's own errors.",
        examples=[
            "fumehood run -c 'print(6 * 7)'",
            "fumehood run report.py --mount ./data:/data --timeout 5 -- --year 2026",
        ],
        if_stray="The program's own arguments go after --.",
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="the program, or - for stdin")
    parser.add_argument("-c", dest="code", metavar="CODE", help="the program itself")
    parser.add_argument(
        "--lang",
        type=str.lower,
        choices=_LANGUAGES,
        help="by default JavaScript for a .js file, TypeScript for .ts, and else Python",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--daemon",
        metavar="URL",
        help="run on the daemon of `fumehood serve`, whose policy the flags below can only narrow",
    )
    add_policy_flags(parser)
    return parser


def _language(flags: dict[str, Any]) -> str:
    name = (flags["file"] or "").lower()
    by_name = (language for language, endings in _ENDINGS.items() if name.endswith(endings))
    return flags["lang"] or next(by_name, "python")


def _program(flags: dict[str, Any]) -> Program:
    from fumehood.sandbox.work import Program

    path, code, filename = flags["file"], flags["code"], None
    if path is not None:
        from fumehood.cli._source import read_source

        code, filename = read_source(path)
    argv = ["-" if path == "-" else filename or "-c", *flags["arguments"]]
    return Program(code, filename=filename, argv=argv, want_value=flags["json"])
