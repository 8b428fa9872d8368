import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood._base.errors import FumehoodError
from fumehood.backends.command import Command
from fumehood.backends.interface import Limits, Program, Spec

PROGRAM = Program("python", "print(ARGUMENT, '{timeout}')", "it's $HOME")


def command_line(template, **limits):
    return Command(template).create(Spec(limits=Limits(**limits))).command_line(PROGRAM)


def test_argv_is_appended_or_put_in_its_place():
    assert command_line("box -x") == ["box", "-x", *PROGRAM.argv()]
    assert command_line("box {argv} --last") == ["box", *PROGRAM.argv(), "--last"]


def test_inside_a_word_argv_is_quoted_for_a_shell():
    assert shlex.split(command_line("sh -c 'exec {argv}'")[2]) == ["exec", *PROGRAM.argv()]


def test_a_placeholder_declares_its_limit_and_gets_its_figure():
    template = "box --time={timeout} -m {memory_bytes}"
    assert Command(template).supports == {"timeout", "memory"}
    assert command_line(template, timeout=3.0)[:4] == ["box", "--time=3", "-m", str(2 << 30)]
    assert command_line(template, timeout=0.5, memory=7)[:4] == ["box", "--time=0.5", "-m", "7"]


def test_other_programs_braces_and_pasted_line_breaks_are_left_to_them():
    words = command_line("box '${home}' '{\"a\": 1}' \\\n {} \\\r\n {argv}")
    assert words[:4] == ["box", "${home}", '{"a": 1}', "{}"]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (" ", "empty"),
        ("box 'open", "No closing quotation"),
        ("box {memory}", "'memory_bytes'"),
        ("x" * 20_000, "longer than"),
    ],
)
def test_a_bad_template_names_its_fault(template, words):
    with pytest.raises(FumehoodError, match=words):
        Command(template)


@given(st.lists(st.sampled_from([*"{}'\"\\ $\0\n", "argv", "timeout", "x"])).map("".join))
def test_any_template_holds_the_guest_or_is_refused(template):
    try:
        words = command_line(template)
    except FumehoodError:
        return
    assert PROGRAM.marker in " ".join(words)
