import asyncio
import gc
import os
import signal
import socket
import threading
import urllib.request
from pathlib import Path

import pytest

from fumehood import AsyncSandbox, Policy, Sandbox, SandboxError
from fumehood.sandbox.api.sandbox import session_of
from tests.sandbox.native.jobs import names, read_until, start
from tests.waiting import PATIENCE, wait_until

SERVER = ["python", "-m", "http.server", "8000"]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def test_a_job_takes_input_and_gives_output_and_a_result(native):
    job = start(native(), 'while read line; do echo "got $line"; done; echo bye >&2; exit 3')
    assert (job.running, job.read()) == (True, b"")
    job.write("é\n")
    assert read_until(job, b"\n") == "got é\n".encode()
    with pytest.raises(TimeoutError, match="still running"):
        job.wait(0)
    job.write(b"2\n")
    job.close_input()
    result = job.wait(PATIENCE)
    assert (result.exit_code, result.stdout, result.stderr) == (3, "got 2\n", "bye\n")
    assert sorted(job.read_chunks()) == [("stderr", b"bye\n"), ("stdout", b"got 2\n")]
    assert (job.running, job.read(None), result.session_alive) == (False, b"", True)
    with pytest.raises(SandboxError, match="has ended"):
        job.write("more")


def test_large_input_passes_whole(native):
    job = native().start(["wc", "-c"])
    for _ in range(3):
        job.write(bytes(1 << 20), timeout=PATIENCE)
    job.close_input()
    assert job.wait(PATIENCE).stdout == f"{3 << 20}\n"


def test_a_job_outlives_commands_and_their_leftovers_do_not(native):
    box = native()
    job = start(box, "(setsid tail -f /dev/null &); echo up; exec cat")
    read_until(job, b"up")
    wait_until(lambda: names(box) == ["cat", "tail"])
    result = box.exec(["sh", "-c", "setsid sleep 1000 & echo own"])
    assert (result.stdout, result.reason) == ("own\n", "1 process that it left running was killed")
    assert box.exec(["sleep", "1000"], timeout=0.05).status == "timeout"
    assert box.run("import subprocess; x = subprocess.Popen(['sleep', '1000']).pid").ok
    assert box.run("x > 0").value is True
    assert [each for each in names(box) if not each.startswith("python")] == ["cat", "tail"]
    assert box.jobs == [job]


def test_without_a_job_leftovers_die_and_the_result_says_so(native):
    box = native(options={"language": "shell"})
    result = box.run("nohup sleep 1000 >/dev/null 2>&1 & sleep 1000 &")
    assert (result.ok, result.reason) == (True, "2 processes that it left running were killed")
    assert (names(box), box.run("true").reason) == ([], None)


def test_kill_ends_all_of_one_job_and_nothing_else(native):
    box = native()
    other = box.start(["cat"])
    job = start(box, "(setsid sleep 1000 &); (ulimit -m 9999; sleep 1000) & echo up; wait")
    read_until(job, b"up")
    job.kill()
    assert (job.running, job.wait().exit_code, job.wait().stopped_by) == (False, 137, "cancel")
    assert (other.running, names(box)) == (True, ["cat"])
    job.kill()


def test_a_busy_forker_left_by_a_command_dies_while_a_job_goes_on(native):
    box = native()
    job = box.start(["cat"])
    box.exec(["python", "-c", "import os\nwhile not os.fork(): pass"])
    assert names(box) == ["cat"]
    job.write("still here\n")
    assert read_until(job, b"\n") == b"still here\n"


def test_a_job_can_be_asked_to_end(native):
    job = start(native(), "trap 'echo tidy; exit 0' TERM; echo up; while :; do sleep 1; done")
    read_until(job, b"up\n")
    job.kill(signal.SIGTERM)
    assert job.wait(PATIENCE).stdout == "tidy\n"


def test_jobs_that_come_and_go_leave_the_interpreter_alone(native):
    box = native(recover=True)
    box.run("x = 1")
    for _ in range(12):
        assert box.start(["true"]).wait(PATIENCE).ok
    job = box.start(["cat"])
    assert box.run("while True: pass", timeout=0.1).status == "timeout"
    assert box.run("import os; os._exit(1)").session_alive
    assert job.running


def test_a_job_can_start_during_a_run(native):
    box, seen = native(), []
    waiting = ["sh", "-c", "touch began; until [ -e go ]; do sleep 0.01; done; echo done"]
    thread = threading.Thread(target=lambda: seen.append(box.exec(waiting).stdout))
    thread.start()
    wait_until(lambda: box.list_files() == ["/tmp/began"])
    assert box.start(["true"]).wait(PATIENCE).ok
    job = start(box, "touch go; exec cat")
    thread.join()
    assert (seen, job.running) == (["done\n"], True)


def test_everything_ends_with_the_session(native):
    native().start(["true"]).wait(PATIENCE)  # So that the fork parent's socket is counted.
    gc.collect()
    before, box = set(os.listdir("/proc/self/fd")), native()
    jobs = [box.start(SERVER), box.start(["sh"], tty=True)]
    port, pid = box.expose(8000), session_of(box).worker.pid
    box.close()
    assert [job.wait(0).reason for job in jobs] == ["the session ended"] * 2
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    wait_until(lambda: set(os.listdir("/proc/self/fd")) <= before)
    socket.create_server(("127.0.0.1", port)).close()
    for again in (lambda: box.start(["true"]), lambda: box.expose(80)):
        with pytest.raises(SandboxError, match="session is over"):
            again()


def test_a_job_ends_if_its_worker_dies_and_keeps_a_dropped_sandbox_alive():
    job = Sandbox(tier="native").start(["cat"])
    gc.collect()
    job.write("x\n")
    assert read_until(job, b"\n") == b"x\n"
    os.kill(job._session.worker.pid, signal.SIGKILL)
    assert not job.wait(PATIENCE).session_alive


@pytest.mark.parametrize("bind", ["127.0.0.1", "::1"])
def test_an_exposed_port_leads_to_the_guests_server(native, bind):
    box = native()
    box.put_file("page", big := os.urandom(1 << 20))
    port = box.expose(8000)
    with socket.create_connection(("127.0.0.1", port)) as early:
        assert early.recv(1) == b""
    read_until(box.start([*SERVER, "--bind", bind]), b"Serving")
    assert direct.open(f"http://127.0.0.1:{port}/page").read() == big
    with pytest.raises(SandboxError, match="already in use"):
        box.expose(8001, host_port=port)


def test_a_job_that_fails_names_the_rule(native):
    job = native().start(["touch", "/usr/new"])
    read_until(job, b"Read-only")
    assert "--mount" in job.wait(PATIENCE).reason


def test_a_sandbox_that_is_dropped_takes_its_jobs_along():
    box = Sandbox(tier="native")
    box.start(["sleep", "1000"])
    pid = session_of(box).worker.pid
    del box
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))


def test_bad_use_is_named(native):
    box = native()
    job = box.start(["cat"])
    for use, words in [
        (lambda: box.start("ls -l"), "list of words"),
        (lambda: box.start(["sh"], tty=True, size=(0, 1)), "rows and its columns"),
        (lambda: box.expose(3128), "proxy"),
        (lambda: box.expose("80"), "a number from 1"),
        (lambda: job.resize(1, 1), "no terminal"),
        (lambda: job.write(5), "text or bytes"),
        (lambda: job.read("soon"), "number of seconds"),
        (lambda: job.kill("TERM"), "not a signal"),
    ]:
        with pytest.raises(SandboxError, match=words):
            use()
    missing = box.start(["no-such-program"]).wait(PATIENCE)
    assert (missing.exit_code, "command not found" in missing.stderr) == (127, True)
    with Sandbox() as wasm, pytest.raises(SandboxError, match="only the native tier"):
        wasm.start(["true"])


def test_jobs_are_in_the_event_log(native):
    events = []
    box = native(options={"on_event": events.append})
    start(box, "exit 4").wait(PATIENCE)
    box.start(["cat"], tty=True)
    port = box.expose(80)
    box.close()
    assert [(each["event"], each.get("job"), each.get("exit_code")) for each in events] == [
        ("job_start", 1, None),
        ("job_end", 1, 4),
        ("job_start", 2, None),
        ("expose", None, None),
        ("job_end", 2, 130),
    ]
    assert (events[2]["tty"], events[3]["host_port"]) == (True, port)


def test_asyncio():
    async def main():
        async with AsyncSandbox(Policy(timeout=PATIENCE), tier="native") as box:
            job = await box.start(["cat"])
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(job.read(None), 0.01)
            await job.write("kept\n")
            assert await job.read(None) == b"kept\n"
            assert (await box.exec(["true"])).ok
            assert await box.expose(80) > 0
            assert [each.id for each in box.jobs] == [job.id]
            await job.kill()
            assert (await job.wait()).exit_code == 137

    asyncio.run(main())


@pytest.mark.parametrize("victim", ["bubblewrap", "executor"])
def test_a_job_whose_sandbox_is_killed_has_crashed_and_was_not_cancelled(native, victim):
    box = native()
    job, pid = box.start(["sleep", "1000"]), box._session.worker.pid
    if victim == "executor":
        pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    os.kill(pid, signal.SIGKILL)
    result = job.wait(PATIENCE)
    assert (result.status, result.stopped_by, result.session_alive) == ("crashed", None, False)
