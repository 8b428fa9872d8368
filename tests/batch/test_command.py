import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import FumehoodError, Policy
from fumehood.batch import tasks_file
from fumehood.batch.plan import Plan
from fumehood.batch.results_file import ResultsFile
from fumehood.batch.task import read_task
from tests.sandbox.support import COMMAND, descendants
from tests.waiting import wait_until

FROZEN = Path(__file__).with_name("frozen")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


ARGV = [*COMMAND, "batch", "tasks.jsonl", "--output", "results.jsonl"]


def batch(*flags):
    return subprocess.run([*ARGV, *flags], capture_output=True, text=True)


def write_tasks(*tasks):
    lines = [task if isinstance(task, str) else json.dumps(task) for task in tasks]
    Path("tasks.jsonl").write_text("\n".join(lines) + "\n")


def results():
    return [json.loads(line) for line in Path("results.jsonl").read_text().splitlines()]


def wait_for_results(count):
    path = Path("results.jsonl")
    wait_until(lambda: path.exists() and path.read_bytes().count(b"\n") >= count)


def test_each_result_is_the_json_of_run_with_its_id():
    write_tasks(
        {"id": "a", "code": "print(input()); n + 1", "inputs": {"n": 1}, "stdin": "hi"},
        {"id": 2, "code": "while True: pass", "timeout": 0.2},
        {"id": "2", "code": "1 / 0", "notes": "other keys are ignored"},
    )
    done = batch()
    assert (done.returncode, done.stdout) == (0, "")
    assert "3/3 tasks" in done.stderr
    by_id = {result.pop("id"): result for result in results()}
    assert (by_id["a"]["stdout"], by_id["a"]["value"]) == ("hi\n", 2)
    assert (by_id[2]["status"], by_id["2"]["status"]) == ("timeout", "error")
    alone = subprocess.run([*COMMAND, "run", "--json", "-c", "1"], capture_output=True).stdout
    assert by_id["a"].keys() == json.loads(alone).keys()


def test_a_bad_line_is_reported_by_number_and_stops_nothing():
    write_tasks(
        {"id": 1, "code": "1"},
        "not json",
        "",
        {"code": "1"},
        {"id": 5},
        {"id": 1, "code": "again"},
        {"id": 7, "code": "1", "language": "cobol"},
        {"id": 8, "code": "x" * (9 << 20)},
        "[" * 100_000,
        {"id": 10, "code": "10"},
    )
    done = batch()
    assert done.returncode == 2
    reported = [line.split(":")[0] for line in done.stderr.splitlines() if "skipped" in line]
    assert reported == [f"tasks.jsonl, line {number}" for number in (2, 4, 5, 6, 7, 8, 9)]
    assert sorted(result["value"] for result in results()) == [1, 10]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tasks_as_windows_saves_them(encoding):
    Path("tasks.jsonl").write_bytes('{"ID": "é", "Code": "\'ü\'"}\r\n\r\n'.encode(encoding))
    assert batch().returncode == 0
    assert [(result["id"], result["value"]) for result in results()] == [("é", "ü")]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_resume_loses_and_repeats_nothing(how):
    code = "import os, time; time.sleep(0.02); os.urandom(8).hex()"
    write_tasks(*({"id": n, "code": code} for n in range(120)))
    for count in (10, 50):
        with subprocess.Popen([*ARGV, "--jobs", "2"], stderr=subprocess.DEVNULL) as process:
            wait_for_results(count)
            process.send_signal(how)
    before = results()
    assert 50 <= len(before) < 120
    with open("results.jsonl", "a") as file:
        file.write('{"id": 119, "schema": 1, "sta')  # A write that the kill cut short.
    assert batch().returncode == 0
    assert results()[: len(before)] == before
    assert sorted((each["id"], each["status"]) for each in results()) == [
        (n, "ok") for n in range(120)
    ]


@pytest.mark.parametrize("content", ["my notes\n", '{"id": 1, "code": "1"}', "no newline"])
def test_a_file_that_is_not_ours_is_left_alone(content):
    write_tasks({"id": 1, "code": "1"})
    Path("results.jsonl").write_text(content)
    done = batch()
    assert done.returncode == 2
    assert "line 1" in done.stderr
    assert Path("results.jsonl").read_text() == content


def test_a_key_that_looks_like_a_slip_gets_one_warning():
    slips = {"lang": "javascript", "input": "text", "Timeout": 9, "notes": "", "test": ""}
    write_tasks(
        *({"id": n, "code": "1"} | slips for n in (1, 2)), {"id": 3, "code": "1", "input": {}}
    )
    done = batch()
    assert (done.returncode, len(results())) == (0, 3)
    assert done.stderr.splitlines()[:-1] == [
        f"tasks.jsonl, line {line}: warning: the key {key!r} is ignored. Did you mean {meant!r}?"
        for line, key, meant in [
            (1, "lang", "language"),
            (1, "input", "stdin"),
            (3, "input", "inputs"),
        ]
    ]


@pytest.mark.parametrize("name", ["tasks.jsonl", "results.jsonl"])
@pytest.mark.parametrize("item", ["{},", "\n{},"])
def test_a_huge_array_is_refused_without_being_parsed(name, item):
    write_tasks({"id": 1, "code": "1"})
    Path(name).write_text("[" + item * 20_000_000 + "{}]")
    done = subprocess.run(["prlimit", f"--as={600 << 20}", *ARGV], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert name in done.stderr
    Path(name).unlink()


@pytest.mark.parametrize(("cut", "kept"), [(0, True), (1, False), (1000, False)])
def test_a_result_too_long_to_parse_still_resumes(cut, kept):
    first = json.loads((FROZEN / "results-1.jsonl").read_text())
    long = json.dumps(first | {"id": 'a "long" one', "stdout": "x" * (9 << 20)}) + "\n"
    content = json.dumps(first) + "\n" + long[: len(long) - cut]
    Path("results.jsonl").write_text(content)
    with contextlib.closing(ResultsFile("results.jsonl")) as file:
        assert (file.claim("first", 1), file.claim('a "long" one', 2)) == (False, not kept)
    assert len(results()) == 1 + kept


def test_two_batches_cannot_share_an_output():
    write_tasks({"id": 1, "code": "1"}, {"id": 2, "code": "import time; time.sleep(600)"})
    with subprocess.Popen([*ARGV, "--timeout", "600"], stderr=subprocess.DEVNULL) as process:
        wait_for_results(1)
        second = batch()
        process.send_signal(signal.SIGINT)
    assert "another batch" in second.stderr
    assert process.returncode == 130
    assert len(results()) == 1


def test_a_guest_may_not_write_the_results(tmp_path):
    write_tasks({"id": 1, "code": "1"})
    assert "could change" in batch("--mount", f"{tmp_path}:/out:rw").stderr


def test_a_guest_may_not_write_the_set_up_through_its_workspace(tmp_path):
    write_tasks({"id": 1, "code": "1"})
    (tmp_path / "project").mkdir()
    (tmp_path / "project/setup.py").write_text("x = 1\n")
    Path("policy.toml").write_text('workspace = "project"\n')
    done = batch("--policy", "policy.toml", "--setup", "project/setup.py")
    assert "could change the set-up program" in done.stderr
    assert not Path("results.jsonl").exists()


def test_the_first_format_still_resumes():
    shutil.copy(FROZEN / "tasks-1.jsonl", "tasks.jsonl")
    shutil.copy(FROZEN / "results-1.jsonl", "results.jsonl")
    assert "1 done earlier" in batch().stderr
    assert [(each["id"], each["value"]) for each in results()] == [("first", 1), (2, 42)]


_DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)
_KEYS = st.sampled_from(["inputs", "stdin", "timeout", "language", "id", "code"])


@given(st.dictionaries(_KEYS, _DATA))
def test_any_line_is_a_task_or_a_clear_error(changes):
    line = json.dumps({"id": 1, "code": "1"} | changes)
    try:
        task = read_task(tasks_file.parse(line)[1], Plan(Policy()))
    except FumehoodError as error:
        assert str(error)
    else:
        assert task.code == changes.get("code", "1")


def test_tasks_whose_fork_parent_is_killed_run_again():
    write_tasks(*({"id": n, "code": "import time; time.sleep(0.05)"} for n in range(40)))
    with subprocess.Popen([*ARGV, "--jobs", "2"], stderr=subprocess.DEVNULL) as process:
        wait_for_results(4)
        os.kill(descendants(process.pid)[0], signal.SIGKILL)
    assert process.returncode == 0
    assert sorted((e["id"], e["status"]) for e in results()) == [(n, "ok") for n in range(40)]
