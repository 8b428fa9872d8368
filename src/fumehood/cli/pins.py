"""`fumehood pins`: find and date the engine versions that a repository pins."""

import sys

from fumehood.cli._parser import Parser
from fumehood.engines.dates import parse_as_of
from fumehood.pins.scan import scan


def main(argv: list[str]) -> int:
    parser = Parser(
        "pins",
        "Find the sandbox engines that a repository pins. For each, say which value is the "
        "default, when it last changed, what moves it, and which advisories apply. Nothing "
        "from the repository is run.",
        examples=[
            "fumehood pins .",
            "fumehood pins https://github.com/abshkbh/arrakis --as-of 2026-05-21",
            "fumehood pins . --rev v1.2.0 --json > pins.json",
        ],
    )
    parser.add_argument("source", metavar="PATH_OR_URL", help="a folder, a repository or a git URL")
    parser.add_argument("--rev", help="a branch, tag or commit, in place of the files as they are")
    parser.add_argument(
        "--as-of",
        metavar="DATE",
        help="know nothing later than this day (UTC); without --rev, read its last commit",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_args(argv)

    document = scan(arguments.source, arguments.rev, parse_as_of(arguments.as_of))
    if arguments.json:
        sys.stdout.write(document.to_json())
    else:
        from rich.console import Console

        from fumehood.report.terminal.pins import pins_view

        Console().print(pins_view(document))
    return 0
