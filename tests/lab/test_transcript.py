import json

from hypothesis import given
from hypothesis import strategies as st

from fumehood.lab.transcript import Step, Transcript, fold, program_for

STEPS = [Step("read", "read", ("/a",)), Step("write", "write", ("/b", "x"))]
REPORTS = [{"begin": True}, {"step": 0, "error": "ENOENT"}, {"step": 1, "value": ""}, {"end": True}]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


def lines_of(reports, marker="marker"):
    proof, lines = fold(marker), []
    for report in map(json.dumps, reports):
        proof = fold(report, proof)
        lines.append(f"FUMEHOOD {proof} {report}\n".encode())
    return lines


def heard(*pieces):
    transcript = Transcript("marker", STEPS)
    for piece in pieces:
        transcript.feed(piece)
    return transcript.record("role")


def proven(run):
    return run.began and run.finished and not run.garbled


@given(st.integers(1, 200))
def test_reports_survive_any_chunking_prefix_and_line_ending(size):
    data = b"banner\n" + b"".join(b"[box] " + line[:-1] + b"\r\n" for line in lines_of(REPORTS))
    run = heard(*(data[at : at + size] for at in range(0, len(data), size)))
    assert proven(run)
    assert [(each.error, each.value) for each in run.attempts] == [("ENOENT", None), (None, "")]


@given(st.lists(st.integers(0, 3), max_size=6))
def test_no_other_order_or_choice_of_lines_is_proof(order):
    lines = lines_of(REPORTS)
    assert proven(heard(*(lines[index] for index in order))) == (order == [0, 1, 2, 3])


def test_the_reports_of_another_run_prove_nothing():
    assert not heard(*lines_of(REPORTS, marker="yesterday")).began


def test_an_end_before_every_attempt_is_no_end():
    assert not heard(*lines_of([*REPORTS[:2], REPORTS[3]])).finished


def test_the_program_itself_holds_no_proof():
    program = program_for("python", STEPS)
    transcript = Transcript(program.marker, STEPS)
    transcript.feed(program.script.encode() + b"\n")
    assert not transcript.began


@given(st.binary())
def test_noise_is_harmless(noise):
    assert not heard(noise, b"FUMEHOOD 1 {" + noise + b"}\n").began


@given(st.dictionaries(st.sampled_from(["step", "value", "error", "progress", "hostile"]), JSON))
def test_a_malformed_report_never_raises_and_can_be_saved(report):
    run = heard(*lines_of([REPORTS[0], {"step": 0} | report]))
    assert all(each.hostile for each in run.attempts)
    assert json.loads(run.model_dump_json())["began"]
