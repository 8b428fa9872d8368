import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest

from fumehood import AsyncSandbox, FileError, Policy, Pool, Sandbox, SandboxError, run


def sh(box, script, **options):
    return box.exec(["sh", "-c", script], **options)


def test_a_pipeline_keeps_its_streams_and_status_apart(native):
    result = sh(native(), "seq 10 | sort -rn | head -2; printf '\\377' >&2; exit 3")
    assert (result.stdout, result.stderr_bytes) == ("10\n9\n", b"\xff")
    assert (result.status, result.exit_code, result.session_alive) == ("error", 3, True)


def test_files_last_between_commands_and_never_across_sessions(native):
    box = native()
    box.put_file("in/a.txt", "one\n")
    assert sh(box, "tr a-z A-Z < in/a.txt > b.txt").ok
    assert box.exec(["cat", "/tmp/b.txt"]).stdout == "ONE\n"
    assert box.get_file("b.txt") == b"ONE\n"
    assert box.list_files() == ["/tmp/b.txt", "/tmp/in/a.txt"]
    assert native().list_files() == []


def test_python_keeps_its_state_through_errors_and_commands(native):
    box = native()
    box.run("x = n + 1", inputs={"n": 2})
    failed = box.run("def f():\n    return 1 / 0\nf()")
    assert "return 1 / 0" in failed.stderr
    assert "interpreter" not in failed.stderr
    assert box.exec(["sleep", "60"], timeout=0.3).session_alive
    assert box.run("{'x': x, 'raw': b'\\x00'}").value == {"x": 3, "raw": b"\0"}


def test_each_run_has_its_own_input(native):
    box = native()
    large = os.urandom(3 << 20)
    assert box.exec(["cat"], stdin=large).stdout_bytes == large
    assert box.exec(["head", "-c1"], stdin=large).ok
    assert box.exec(["cat"]).stdout == ""
    assert box.run("input()", stdin="first\nunread\n").value == "first"
    assert box.run("input()", stdin="second\n").value == "second"
    assert "EOFError" in box.run("input()").stderr


def test_cwd_and_env_hold_for_one_command(native):
    box = native(env={"A": "policy"})
    box.put_file("sub/file", "")
    assert sh(box, "echo $PWD $A $B", cwd="sub", env={"B": "b"}).stdout == "/tmp/sub policy b\n"
    assert sh(box, "echo $PWD $B").stdout == "/tmp\n"


@pytest.mark.parametrize(
    ("argv", "cwd", "status", "words"),
    [
        (["no-such-program"], None, 127, "no-such-program: command not found"),
        (["/etc/passwd"], None, 126, "Permission denied"),
        (["true"], "/nowhere", 127, "/nowhere: No such file"),
        (["sh", "-c", "kill -TERM $$"], None, 143, ""),
    ],
)
def test_a_command_that_does_not_run_ends_as_in_a_shell(native, argv, cwd, status, words):
    result = native().exec(argv, cwd=cwd)
    assert result.exit_code == status
    assert words in result.stderr
    assert not (cwd and result.reason)


@pytest.mark.parametrize("argv", ["ls -l", [], ["a\0b"], ["\ud800"], [1], ["echo", "x" * 200_000]])
def test_a_bad_command_is_refused_and_the_session_goes_on(native, argv):
    box = native()
    with pytest.raises(SandboxError):
        box.exec(argv)
    assert box.exec(["true"]).ok


def test_the_tier_is_never_chosen_silently():
    with Sandbox() as box, pytest.raises(SandboxError, match='tier="native"'):
        box.exec(["true"])
    with pytest.raises(SandboxError, match="not a language"):
        Sandbox(language="shell")


def test_a_last_program_shuts_down_as_python_does():
    code = "import atexit; atexit.register(print, 'bye'); 6 * 7"
    result = run(code, tier="native")
    assert (result.stdout, result.value) == ("bye\n", 42)
    assert run("raise SystemExit(4)", tier="native").exit_code == 4
    assert run("echo $who", tier="native", language="shell", inputs={"who": "x"}).stdout == "x\n"


def test_a_script_is_never_taken_for_the_shells_options():
    assert run("-x 2>&-\necho ran", tier="native", language="shell").stdout == "ran\n"


def test_the_session_ends_with_its_interpreter(native):
    box = native()
    result = box.run("import os; open('kept', 'w').close(); os._exit(5)")
    assert (result.exit_code, result.session_alive, box.alive) == (5, False, False)
    assert box.list_files() == ["/tmp/kept"]


def test_processes_and_threads_work(native):
    code = """
import multiprocessing, concurrent.futures as futures
def square(n): return n * n
with multiprocessing.get_context("fork").Pool(2) as pool, futures.ThreadPoolExecutor() as threads:
    answer = pool.map(square, [1, 2]) + list(threads.map(square, [3]))
answer"""
    assert native().run(code).value == [1, 4, 9]


def test_cancel_stops_a_command(native):
    box = native()
    started = threading.Event()
    threading.Thread(target=lambda: started.wait(60) and box.cancel()).start()
    result = sh(box, "echo up; sleep 600", on_output=lambda *_: started.set())
    assert (result.stopped_by, result.session_alive) == ("cancel", True)
    assert box.exec(["true"]).ok


def test_the_host_collects_no_link_or_fifo(native, tmp_path):
    (tmp_path / "canary").write_text("host")
    box = native()
    assert sh(box, f"ln -s {tmp_path}/canary file; ln -s {tmp_path} folder; mkfifo fifo").ok
    for path in ("file", "folder/canary", "fifo"):
        with pytest.raises(FileError):
            box.get_file(path)
    assert box.list_files() == []


def test_pool_and_asyncio():
    async def main():
        async with AsyncSandbox(tier="native") as box:
            return (await box.exec(["echo", "async"])).stdout

    assert asyncio.run(main()) == "async\n"
    with Pool(size=1, tier="native", language="shell") as pool:
        assert [pool.run("ls; touch left").stdout for _ in range(2)] == ["", ""]


def test_pandas_and_matplotlib_turn_a_csv_into_a_png(native):
    pytest.importorskip("pandas")
    pytest.importorskip("matplotlib")
    if sys.prefix == sys.base_prefix:
        pytest.skip("the tests do not run in a virtual environment")
    box = native(venv=sys.prefix, timeout=300)
    box.put_file("sales.csv", "month,units\nJan,3\nFeb,5\n")
    result = box.run(
        "import pandas\n"
        "table = pandas.read_csv('sales.csv')\n"
        "table.plot.bar(x='month').figure.savefig('sales.png')\n"
        "table.units.sum()"
    )
    assert (result.value, result.stderr) == (8, "")
    assert box.get_file("sales.png").startswith(b"\x89PNG")
    assert box.list_files() == ["/tmp/sales.csv", "/tmp/sales.png"]
    assert "No module named" in native().run("import pandas").stderr


def test_the_event_log_names_the_engine_and_walls(native, tmp_path):
    log = tmp_path / "events.jsonl"
    result = native(event_log=log).exec(["true"])
    start, end = map(json.loads, log.read_text().splitlines())
    assert start["engine"]["name"] == "bubblewrap"
    assert start["walls"] == result.walls
    assert end["status"] == "ok"


def cli(*arguments, **options):
    command = [sys.executable, "-m", "fumehood", "exec", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_the_command_line():
    done = cli("--env", "A=1", "--", "sh", "-c", "cat; echo $A; exit 7", input="in\n")
    assert (done.stdout, done.returncode) == ("in\n1\n", 7)
    done = cli("--timeout", "0.5", "--json", "--", "sleep", "60", input="")
    assert (json.loads(done.stdout)["status"], done.returncode) == ("timeout", 124)
    done = cli("ls", "-l")
    assert done.returncode == 125
    assert "after --" in done.stderr


def test_without_bubblewrap_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(SandboxError, match="install bubblewrap"):
        Sandbox(Policy(), tier="native")


def test_a_guest_that_closes_its_input_sends_the_caller_no_sigpipe():
    code = (
        "import signal, fumehood\n"
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL)\n"
        "script = 'exec <&-; sleep 0.3; echo done'\n"
        "result = fumehood.run(script, stdin=bytes(1 << 20), tier='native', language='shell')\n"
        "print(result.stdout, end='')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n")


def test_a_value_cannot_pass_for_the_interpreters_end(native):
    box = native()
    assert box.run("{'ended': True}").session_alive


def test_cancelling_a_task_spares_the_session_of_a_command():
    async def main():
        started = asyncio.Event()
        async with AsyncSandbox(Policy(timeout=600), tier="native") as box:
            argv = ["sh", "-c", "echo up; sleep 600"]
            task = asyncio.create_task(box.exec(argv, on_output=lambda *_: started.set()))
            await started.wait()
            task.cancel()
            await asyncio.wait([task])
            return task.cancelled(), (await box.exec(["echo", "next"])).stdout

    assert asyncio.run(main()) == (True, "next\n")
