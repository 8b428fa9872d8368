"""A job's output holds no secret however it is cut, and its pieces tell nothing of one."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.tiers.native.jobs.buffer import OutputBuffer
from tests.sandbox.broker.test_guessing import LONG, PLACEHOLDER, policy_with

QUICK = settings(max_examples=200, derandomize=True, deadline=None, database=None)
BEFORE = ["", "$ ", "\x1b", "\x1b[", "\x1b[1;3", "\x1b[?", "\x1b(", "\x1b[0m"]
VALUES = [
    LONG,
    "Key-0123456789abcdex",
    "me:pass (word) 0123456",
    "=0123456789abcdex",
    "1" * 9 + "az",
]


class Keys(str):
    """Typed by the caller, and not printed by the job."""


def seen(value, steps):
    """What a reader gets after each step, and at the end."""
    buffer, reads = OutputBuffer(1 << 20, Vault(policy_with(value))), []
    for step in [*steps, None]:
        if isinstance(step, Keys):
            buffer.unfinished.note_typed(step.encode())
        elif step is None:
            buffer.close()
        else:
            buffer.add("stdout", step.encode())
        reads.append(b"".join(data for _, data in buffer.take()).decode())
    return reads


@QUICK
@given(st.sampled_from(VALUES), st.sampled_from(BEFORE), st.data())
def test_no_secret_passes_however_a_jobs_output_is_cut(value, before, data):
    text = f"{before}{value}{before}{value}\n"
    cuts = [0, *sorted(data.draw(st.sets(st.integers(1, len(text) - 1)))), len(text)]
    pieces = [text[start:end] for start, end in itertools.pairwise(cuts)]
    keys = Keys(data.draw(st.sampled_from(["", "x", value[:1], value[:9], value])))
    shown = "".join(seen(value, [keys, *pieces]))
    assert value not in shown and shown.count(PLACEHOLDER) == 2
    assert shown.endswith(f"{PLACEHOLDER}\n")


@pytest.mark.parametrize(
    ("value", "before", "passed"),
    [
        (LONG, "\x1b[", "s"),
        (LONG, "\x1b(", ""),
        (VALUES[3], "\x1b", "="),
        (VALUES[2], "", "me:pass (word) "),
    ],
)
def test_only_what_ends_a_sequence_or_a_prompt_is_seen_of_it(value, before, passed):
    assert "".join(seen(value, [before + value[0], *value[1:]])) == before + passed + PLACEHOLDER


def test_a_long_number_does_not_pass_for_a_sequences():
    assert seen(VALUES[-1], ["\x1b[" + VALUES[-1][:-1], "z"]) == ["\x1b", "", f"[{PLACEHOLDER}"]


def test_a_key_does_not_let_other_output_through():
    assert seen(LONG, [Keys("x"), LONG[:-1], LONG[-1]]) == ["", "", "", PLACEHOLDER]


def test_a_start_that_is_unread_is_taken_back():
    buffer = OutputBuffer(1 << 20, Vault(policy_with(VALUES[2])))
    for stream, piece in (("stdout", "me:"), ("stderr", "x\n"), ("stdout", f"{VALUES[2][3:]}\n")):
        buffer.add(stream, piece.encode())
    assert buffer.take() == [("stderr", b"x\n"), ("stdout", f"{PLACEHOLDER}\n".encode())]
    assert buffer.size == 0


@pytest.mark.parametrize(
    "steps",
    [
        ["text\x1b[12;40H"],
        ["\x1b[?25h"],
        [Keys("l"), "l"],
        [Keys("l"), "\x1b[1;5Hl"],
        [Keys("cd\nls -l"), "cd\r\n$ ls -l"],
        [Keys("ls -la\r"), "ls -la\r\n$ ", Keys("\x1b[A"), "ls -la"],
        [Keys("s"), "s", Keys("\t"), "rc/", Keys("m"), "m"],
    ],
)
def test_what_is_typed_or_drawn_is_shown_at_once(steps):
    assert "".join(seen(LONG, steps)[:-1]) == "".join(e for e in steps if not isinstance(e, Keys))


@QUICK
@given(
    st.lists(
        st.sampled_from([LONG[:1], LONG[1:3], LONG[3:9], "x", "\n", *BEFORE])
        | st.sampled_from([LONG[:1], LONG[:9], "x", "\r"]).map(Keys)
    )
)
def test_where_a_jobs_output_is_cut_does_not_depend_on_the_secret(steps):
    assert seen(LONG, steps) == seen("quite another value", steps)
