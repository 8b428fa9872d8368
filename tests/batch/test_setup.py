"""A batch's set-up, its tier, and each task's files and limits."""

import json
import shutil

import pytest

import fumehood
from fumehood import Policy, SandboxError
from tests.sandbox.support import fumehood as command

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="no bubblewrap")


def batch(tmp_path, tasks, *flags, setup=None):
    lines = [json.dumps({"id": number} | task) for number, task in enumerate(tasks)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(lines))
    if setup:
        (tmp_path / "setup.py").write_text(setup)
        flags += ("--setup", "setup.py")
    done = command("batch", "tasks.jsonl", "--output", "out.jsonl", *flags, cwd=tmp_path)
    written = tmp_path / "out.jsonl"
    results = map(json.loads, written.read_text().splitlines()) if written.exists() else ()
    return done, {each["id"]: each for each in results}


def test_the_set_up_runs_once_and_no_task_sees_another():
    calls = []
    setup = "call_tool('note'); seen = []; open('shared', 'w').write('s')"
    code = "seen.append(1); open('shared', 'a').write('t'); [seen, open('shared').read()]"
    results = fumehood.map([code] * 5, setup=setup, tools={"note": lambda: calls.append(1)})
    assert [each.value for each in results] == [[[1], "st"]] * 5
    assert calls == [1]


@pytest.mark.parametrize("tier", ["wasm", pytest.param("native", marks=needs_bubblewrap)])
def test_a_task_has_its_own_files_and_narrower_limits(tmp_path, tier):
    tasks = [
        {"code": "import lib.m; lib.m.x + base", "files": {"lib/m.py": "x = 1"}},
        {"code": "import os; os.path.exists('lib')", "output": "the caller's own key"},
        {"code": "print('x' * 99)", "limits": {"output": 10}},
        {"code": "1", "files": {"big": "x" * 9000}, "limits": {"disk": "4K"}},
        {"code": "1", "limits": {"memory": "1G"}},
        {"code": "1", "files": {"../etc/x": ""}},
        {"code": "1", "limits": {"memroy": 1}, "cpu_time": 1},
    ]
    done, results = batch(tmp_path, tasks, "--tier", tier, setup="base = 41")
    assert [results[0]["value"], results[1]["value"], results[2]["status"]] == [42, False, "output"]
    assert "the task's files could not be written" in results[3]["reason"]
    assert (done.returncode, len(results), "wasm" in results[0]["walls"]) == (2, 4, tier == "wasm")
    for complaint in (b"over the policy's 256 MiB", b"a file in /tmp", b"Did you mean 'memory'"):
        assert complaint in done.stderr


@needs_bubblewrap
def test_the_native_tier_runs_shell(tmp_path):
    tasks = [{"code": "cat a | wc -c", "files": {"a": "123"}}, {"code": "1", "inputs": {"x": []}}]
    done, results = batch(tmp_path, tasks, "--tier", "native", "--lang", "shell")
    assert results[0]["stdout"] == "3\n"
    assert b"line 2: skipped" in done.stderr


def test_a_set_up_that_fails_stops_the_batch_before_it_begins(tmp_path):
    done, results = batch(tmp_path, [{"code": "1"}], setup="1 / 0")
    assert (bool(done.returncode), results) == (True, {})
    assert b"the set-up program failed" in done.stderr
    assert b"ZeroDivisionError" in done.stderr


def test_a_task_must_fit_the_state_that_it_starts_in():
    for task, words in (
        ({"code": "1", "language": "javascript"}, "must be python"),
        ({"code": "1", "limits": {"memory": "32M"}}, "does not fit"),
    ):
        with pytest.raises((SandboxError, fumehood.PolicyError), match=words):
            list(fumehood.map([task], Policy(), setup="big = bytearray(20_000_000)"))


@pytest.mark.parametrize("tier", ["wasm", pytest.param("native", marks=needs_bubblewrap)])
def test_a_set_up_that_recovery_has_undone_has_failed(tier):
    setup = "import os; n = 1; os._exit(0)"
    with pytest.raises(SandboxError, match="it ended its interpreter"):
        list(fumehood.map(["n"], Policy(recover=True), setup=setup, tier=tier))


@needs_bubblewrap
def test_a_shell_set_up_runs_once_and_each_task_gets_its_files(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (inner := tmp_path / "mounted in tmp").mkdir()
    (outside := tmp_path / "outside").write_text("the host's")
    before = outside.stat()
    setup = f"""
        echo once >> /shared/log; mkdir -p lib/fixed; echo 'echo ran' > lib/fixed/tool
        chmod 555 lib/fixed/tool lib/fixed; ln -s lib/fixed/tool short; ln -s {outside} out
        mkfifo pipe; printf s > data; ln data same
    """
    shell = "printf t >> data; ./short; cat same; test -p pipe && touch lib/new; stat -c %a lib/*/"
    tasks = [
        shell,
        shell,
        {
            "code": "import os; print(os.readlink('out'), os.path.exists('out'))",
            "language": "python",
        },
        {"code": "true", "limits": {"files": 2}},
    ]
    policy = Policy(mounts=[f"{shared}:/shared:rw", f"{inner}:/tmp/in/data"])
    *ran, cramped = fumehood.map(tasks, policy, tier="native", language="shell", setup=setup)
    assert [each.stdout + each.stderr for each in ran] == [
        *["ran\nst555\n"] * 2,
        f"{outside} False\n",
    ]
    assert "the set-up's files could not be written" in cramped.reason
    assert (shared / "log").read_text() == "once\n"
    assert outside.stat().st_ctime_ns == before.st_ctime_ns


@needs_bubblewrap
def test_a_native_set_up_is_not_on_the_tasks_clock():
    task = {"code": "time.sleep(99)", "limits": {"timeout": 0.05}}
    (result,) = fumehood.map([task], tier="native", setup="import time; time.sleep(0.1)")
    assert (result.status, result.reason) == ("timeout", "stopped at the limit timeout = 0.05 s")


@needs_bubblewrap
def test_a_set_up_that_leaves_a_process_behind_has_not_failed():
    setup = "echo made > file; sleep 1000 &"
    (result,) = fumehood.map(["cat file"], tier="native", language="shell", setup=setup)
    assert result.stdout == "made\n"
