from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.cli import run
from fumehood.cli._policy_flags import read_plain

OWN = {"": "file", "-c": "code"}
WORDS = st.sampled_from(
    [
        "-c",
        "--json",
        "--timeout",
        "--max-output",
        "--env",
        "--env=A=1",
        "-h",
        "-",
        "",
        "a b",
        "x",
        "-1",
    ]
)


def test_a_usual_command_line_is_plain():
    flags = read_plain(["a.py", "--env", "A=1", "--json", "--env", "B=2"], OWN)
    assert flags == {"file": "a.py", "code": None, "json": True, "env": ["A=1", "B=2"]}


@given(st.lists(WORDS, max_size=5))
@settings(max_examples=500)
def test_what_is_read_as_plain_is_what_argparse_reads(argv):
    def stated(flags):
        return {name: value for name, value in flags.items() if value not in (None, False)}

    if (plain := read_plain(argv, OWN)) is not None:
        assert stated(plain) == stated(vars(run._parser().parse_args(argv)))
