"""The command reference, as Markdown, from the parsers that the commands really use."""

import argparse
import contextlib
import re
from collections.abc import Iterator
from unittest import mock

from fumehood import cli
from fumehood.cli._parser import Parser

COMMANDS = [name for group in cli._COMMANDS.values() for name in group]
_ARGPARSES_OWN_GROUPS = ("positional arguments", "options")


def parser_of(command: str) -> Parser:
    """A command makes its parser inside `main`, so catch it as it is about to print its help."""
    with (
        mock.patch.object(Parser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        cli.main([command, "--help"])
    parser: Parser = print_help.call_args.args[0]
    return parser


def reference() -> str:
    lines = []
    for title, group in cli._COMMANDS.items():
        lines += [f"| {title} | |", "| --- | --- |"]
        lines += [f"| [`{name}`](#fumehood-{name}) | {text} |" for name, text in group.items()]
        lines.append("")
    for command in COMMANDS:
        lines += _section(parser_of(command))
    return "\n".join(lines)


def _section(parser: Parser) -> Iterator[str]:
    examples = re.sub(r"(?m)^  ", "", (parser.epilog or "").removeprefix("example:\n"))
    yield f"## {parser.prog}\n\n{_as_markdown(parser.description or '')}\n"
    yield f"```text\n{parser.format_usage()}```\n"
    tables: dict[str, list[str]] = {}
    for group in parser._action_groups:
        title = "argument" if group.title in _ARGPARSES_OWN_GROUPS else f"{group.title} flag"
        for action in group._group_actions:
            if action.dest != "help":
                tables.setdefault(title, []).append(_row(parser, action))
    for title, rows in tables.items():
        yield "\n".join([f"| {title} | meaning |", "| --- | --- |", *rows, ""])
    yield f"```sh\n{examples}\n```\n"


def _row(parser: Parser, action: argparse.Action) -> str:
    formatter = parser._get_formatter()
    spelling = formatter._format_action_invocation(action)
    meaning = " ".join(formatter._expand_help(action).split())
    return f"| `{spelling}` | {_as_markdown(meaning)} |"


def _as_markdown(text: str) -> str:
    """Help is plain text with code spans. Flags become code too, and the rest stays as it is."""

    def convert(match: re.Match[str]) -> str:
        span, flag, mark = match.groups()
        return span or (f"`{flag}`" if flag else f"\\{mark}")

    return re.sub(r"(`[^`]+`)|(?<![\w-])(--[a-z][a-z-]*)|([\\*_|<>\[\]#])", convert, text)
