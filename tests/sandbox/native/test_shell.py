"""A shell session in a workspace."""

import pytest

from tests.sandbox.native.jobs import names, read_until
from tests.waiting import PATIENCE, wait_until


@pytest.fixture
def box(native, tmp_path):
    (tmp_path / "a b").mkdir()
    return native(workspace=tmp_path, options={"language": "shell"})


def test_it_keeps_its_folder_variables_and_functions(box, tmp_path):
    first = box.run(
        "cd 'a b'; export A=$'x\\ny'; B='$(no)'; C=(1 '2 3'); unset LANG; "
        "f() { echo f$1; }; umask 77"
    )
    assert (first.ok, first.stderr, first.reason) == (True, "", None)
    box.run("true")
    then = box.run('pwd; printenv A B LANG; echo "$B" "${C[1]}" $#; f 1; umask; cd -')
    assert then.stdout == f"{tmp_path}/a b\nx\ny\n$(no) 2 3 0\nf1\n0077\n{tmp_path}\n"
    assert box.exec(["sh", "-c", "pwd; echo $A"]).stdout == f"{tmp_path}\n\n"


def test_functions_last_with_extended_patterns_and_stay_exported(box):
    box.run("shopt -s extglob\na() { case x in @(x|y)) echo a;; esac; }; b() { echo b; }")
    box.run("export -f b")
    assert box.run("a; bash -c b; shopt -u extglob").stdout == "a\nb\n"
    assert box.run("b; shopt -q extglob || echo off").stdout == "b\noff\n"


@pytest.mark.parametrize(
    ("ending", "status"),
    [("exit 3", 3), ("set -euC; false", 1), ("trap : EXIT; (exit 4)", 4), ("IFS=_ PATH=", 0)],
)
def test_however_a_script_ends(box, ending, status):
    assert box.run(f"kept=1; {ending}").exit_code == status
    assert box.run("echo $kept").stdout == "1\n"


def test_a_stopped_script_changes_nothing_and_leaves_nothing(box):
    box.run("x=1")
    assert box.run("x=2; sleep 1000 & sleep 1000", timeout=0.2).status == "timeout"
    assert (names(box), box.jobs, box.run("echo $x").stdout) == ([], [], "1\n")


def test_inputs_errors_and_a_folder_that_has_gone(box, tmp_path):
    box.run("x=old; cd 'a b'; rmdir ../a*")
    result = box.run("echo $x; pwd\nno-such", inputs={"x": "new"})
    assert result.stdout == f"new\n{tmp_path}\n"
    assert "a b: No such file" in result.stderr
    assert "line 2: no-such: command not found" in result.stderr


def test_what_a_script_leaves_running_becomes_a_job(box):
    result = box.run("mkfifo /tmp/pipe; nohup sh -c 'cat /tmp/pipe; echo later' & echo now")
    assert (result.stdout, result.reason) == ("now\n", "what it left running goes on as job 1")
    (job,) = box.jobs
    assert box.run("echo told > /tmp/pipe; echo next").stdout == "next\n"
    assert read_until(job, b"later\n") == b"told\nlater\n"
    assert job.wait(PATIENCE).ok
    assert box.run("sleep 1000 &").reason == "what it left running goes on as job 2"
    box.run("kill $(cut -d' ' -f1,2 /proc/[0-9]*/stat | awk '/sleep/ {print $1}')")
    wait_until(lambda: not box.jobs)
    assert box.exec(["sh", "-c", "sleep 1000 &"]).reason.endswith("was killed")


def test_a_secret_that_begins_in_a_script_is_scrubbed_from_its_job(native, site, tmp_path):
    address = site().address
    secrets = {"KEY": {"hosts": [address], "value": "a-canary"}}
    options = {"language": "shell"}
    box = native(workspace=tmp_path, allow_hosts=[address], secrets=secrets, options=options)
    assert box.run("mkfifo /tmp/pipe; printf a-can; cat /tmp/pipe &").stdout == "a-can"
    (job,) = box.jobs
    box.run("echo ary $KEY > /tmp/pipe")
    scrubbed, placeholder = job.wait(PATIENCE).stdout.split()
    assert scrubbed == placeholder


def test_without_a_workspace_each_script_starts_afresh(native):
    box = native(options={"language": "shell"})
    box.run("cd /usr; export A=1")
    assert box.run("pwd; echo $A").stdout == "/tmp\n\n"


def test_a_scripts_output_is_limited_as_ever(native, tmp_path):
    box = native(workspace=tmp_path, output="1K", options={"language": "shell"})
    result = box.run("yes")
    assert (result.status, len(result.stdout), box.jobs) == ("output", 1024, [])
    assert box.run("echo next").stdout == "next\n"
