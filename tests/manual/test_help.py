"""Each command's `--help`, its parser and the manual agree."""

import functools
import itertools
import re
import shlex

import pytest

from docsite import commands
from docsite.commands import COMMANDS
from fumehood import cli
from tests.manual.pages import EVERY_PAGE, MANUAL, inline, name_of

parser_of = functools.cache(commands.parser_of)


def examples(command):
    """The words of each example, up to a redirection or the guest's own arguments."""
    text = parser_of(command).format_help().partition("\nexample:\n")[2]
    for line in text.replace("\\\n", "").splitlines():
        yield list(
            itertools.takewhile(lambda word: word not in ("--", ">", ">>"), shlex.split(line))
        )


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_that_the_parser_accepts(command):
    assert ["fumehood", command] in [words[:2] for words in examples(command)]
    for _, name, *arguments in examples(command):
        parser_of(name).parse_args(arguments)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_explains_every_argument(command):
    """In words: a default alone does not say what a flag is for."""
    assert [
        action.dest
        for action in parser_of(command)._actions
        if len(re.sub(r"\(.*?\)|^default .*", "", action.help or "").split()) < 2
    ] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_mentions_every_command(command):
    assert any(f"fumehood {command}" in page.read_text(encoding="utf-8") for page in MANUAL)


@pytest.mark.parametrize("page", EVERY_PAGE, ids=name_of)
def test_a_command_in_running_text_has_only_real_flags(page):
    for span in inline(page, "code_inline"):
        if found := re.match(r"fumehood ([a-z]+)(.*?)(?: -- |$)", span.content):
            assert found[1] in [*COMMANDS, "help"], span.content
            for flag in re.findall(r"(?<= )--?[a-z][a-z-]*", found[2]):
                assert flag in parser_of(found[1])._option_string_actions, span.content


@pytest.mark.parametrize(
    ("argv", "hint"),
    [
        (["run", "--timout", "5", "-c", "1"], "Did you mean --timeout?"),
        (["exec", "--Memory=1G", "--", "true"], "Did you mean --memory?"),
        (["report", "results", "--out", "report.html"], "Did you mean --output?"),
        (["doctor", "--nonsense"], "--nonsense. See `fumehood doctor --help`."),
        (["run", "main.py", "--year", "2026"], "own arguments go after --."),
        (["bench", "bubblewrap"], "named by --backend"),
        (["report", "no-results-yet", "--format", "html"], "`fumehood bench` and `audit` save"),
    ],
)
def test_a_usual_mistake_is_answered_with_the_fix(argv, hint, capsys):
    assert cli.main(argv) != 0
    assert hint in capsys.readouterr().err
