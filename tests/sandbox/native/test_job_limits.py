"""The limits, the proxy and the scrubbing, while only jobs run and nobody reads."""

import os
import signal
import subprocess
import threading

import pytest

from fumehood._base import proc
from fumehood.host import proctable
from fumehood.sandbox.api.sandbox import session_of
from fumehood.sandbox.tiers.native.processes import usable_cgroup
from tests.sandbox import users
from tests.sandbox.native.jobs import names, read_until, start
from tests.waiting import PATIENCE, wait_until

HOGS = "import os, time\nos.fork(); os.fork()\nkept = b'x' * (60 << 20)\ntime.sleep(1000)"
FETCH = """
import sys, urllib.request
for url in sys.stdin:
    try: print(urllib.request.urlopen(url.strip()).status)
    except urllib.error.HTTPError as error: print(error.code)
"""


@pytest.fixture(params=["cgroups", "polling"])
def mechanism(request, monkeypatch):
    if request.param == "polling":
        monkeypatch.setenv("FUMEHOOD_CGROUP", "")
    elif not usable_cgroup():
        pytest.skip("this user may make no cgroup")
    return request.param


def test_a_jobs_memory_is_capped(native, mechanism):
    box = native(memory="128M")
    code = HOGS if mechanism == "polling" else "b'x' * (200 << 20)"
    result = box.start(["python", "-c", code]).wait(PATIENCE)
    assert (result.status, result.stopped_by, names(box)) == ("memory", "memory", [])
    assert box.exec(["true"]).ok


@pytest.mark.parametrize(("servers", "megabytes"), [(0, 200), (3, 90)])
def test_one_greedy_process_costs_no_shell_and_no_other_job(native, mechanism, servers, megabytes):
    if mechanism == "polling" and not hasattr(signal, "pidfd_send_signal"):
        pytest.skip("optional: this Python cannot signal a process by its folder")
    box = native(memory="192M")
    holds = "import time; kept = b'x' * ({} << 20); print('up', flush=True); time.sleep(1000)"
    others = [box.start(["python", "-c", holds.format(35)]) for _ in range(servers)]
    for each in others:
        read_until(each, b"up")
    others.append(box.start(["cat"]))
    shell = start(box, f'python -c "{holds.format(megabytes)}"; echo status-$?-end; cat')
    assert b"status-137-" in read_until(shell, b"-end")
    assert shell.running and all(each.running for each in others)


def test_a_job_is_stopped_sooner_than_a_sessions_variables_are_lost(native, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_CGROUP", "")
    box = native(memory="128M")
    assert box.run("kept = b'x' * (95 << 20)").ok
    job = box.start(["python", "-c", "import time; kept = b'x' * (50 << 20); time.sleep(1000)"])
    assert job.wait(PATIENCE).stopped_by == "memory"
    assert box.run("len(kept) >> 20").value == 95


def test_a_command_that_takes_too_much_memory_is_stopped_first(native, mechanism):
    box = native(memory="128M")
    job = box.start(["cat"])
    code = HOGS if mechanism == "polling" else "b'x' * (200 << 20)"
    assert box.exec(["python", "-c", code]).status == "memory"
    if mechanism == "cgroups":  # Where it is polled, a slow machine may stop the job as well.
        assert job.running


def test_a_jobs_processes_are_capped(native, mechanism):
    events = []
    box = native(processes=8, options={"on_event": events.append})
    fill = """
import os, time
try:
    for _ in range(50): os.fork() or time.sleep(1000)
except OSError: print("full")
time.sleep(1000)
"""
    job = box.start(["python", "-c", fill])
    if "processes" in session_of(box).approximate:
        assert job.wait(PATIENCE).stopped_by == "processes"
    else:
        read_until(job, b"full")
        for refused in (box.exec(["true"]), box.run("1"), box.start(["true"]).wait(PATIENCE)):
            assert (refused.exit_code, "limit on processes" in refused.stderr) == (126, True)
        job.kill()
    assert box.run("1").value == 1
    if mechanism == "cgroups":
        assert "processes" in [each.get("limit") for each in events]


@pytest.mark.parametrize("ending", ["sleep 1000", "true"])
def test_a_jobs_disk_is_capped_in_a_mount(native, tmp_path, ending):
    box = native(disk="1M", mounts=[f"{tmp_path}:/out:rw"])
    script = f"read; for n in 1 2 3; do head -c 900K /dev/zero > /out/$n; done; {ending}"
    job = start(box, script)
    assert box.exec(["true"]).ok
    job.write("\n")
    assert job.wait(PATIENCE).stopped_by == "disk"
    assert box.exec(["sh", "-c", "rm /out/*"]).session_alive


def test_a_short_command_beside_a_job_is_held_to_the_disk_limit(native, tmp_path, monkeypatch):
    monkeypatch.setattr("fumehood.sandbox.supervisor.supervisor._LOOK_EVERY", 3600)
    monkeypatch.setattr("fumehood.sandbox.supervisor.limits._LEASE_SECONDS", 3600)
    box = native(disk="1M", mounts=[f"{tmp_path}:/out:rw"])
    start(box, "read")
    with monkeypatch.context() as unwatched:  # As if the command ended between two looks.
        unwatched.setattr(
            "fumehood.sandbox.tiers.native.jobs.limits.JobLimits.look", lambda _: None
        )
        script = "for n in 1 2; do head -c 900K /dev/zero > /out/$n; done"
        assert box.exec(["sh", "-c", script]).stopped_by == "disk"


def test_processor_time(native, mechanism):
    box = native(cpu_time=0.3)
    assert start(box, "while :; do :; done").wait(PATIENCE).stopped_by == "cpu_time"


def test_the_share_of_processors(native, mechanism):
    job = start(native(cpus=0.2), "while :; do :; done", timeout=1.5)
    result = job.wait(PATIENCE)
    assert result.stopped_by == "timeout"
    assert result.cpu_time < 0.2 * result.duration + 0.2


def test_the_policys_timeout_is_not_a_jobs(native):
    assert native(timeout=0.05).start(["sleep", "0.3"]).wait(PATIENCE).ok


def test_unread_output_is_bounded_and_does_not_hold_up_the_job(native):
    job = start(native(output="4K"), "head -c 500000 /dev/zero; echo last")
    result = job.wait(PATIENCE)
    assert (result.ok, len(result.stdout), result.stdout[-5:]) == (True, 4096, "last\n")
    assert job.dropped == 500005 - 4096
    assert f"{job.dropped} bytes of unread output were dropped" in result.reason


def test_the_proxy_serves_between_runs_within_a_budget(native, site):
    allowed, other, events = site(), site(), []
    box = native(allow_hosts=[allowed.address], requests=3, options={"on_event": events.append})
    job = box.start(["python", "-c", FETCH])
    statuses = []
    for server in (allowed, other, allowed, allowed):
        job.write(f"http://{server.address}/\n")
        statuses.append(int(read_until(job, b"\n")))
        assert box.exec(["true"]).ok
    assert (statuses, len(allowed.seen), other.seen) == ([200, 403, 200, 403], 2, [])
    assert [each["between_runs"] for each in events if each["event"] == "http"] == [True] * 4
    job.write(f"http://{allowed.address}/\n" * 200)
    assert job.wait(PATIENCE).stopped_by == "requests"


def test_a_jobs_tool_call_outlasts_the_run_in_which_it_began(native):
    called, go = threading.Event(), threading.Event()

    def slow():
        called.set()
        return go.wait(PATIENCE)

    box = native(options={"tools": {"slow": slow}})
    job = box.start(["python", "-c", "input(); print(call_tool('slow'))"])

    def while_it_runs(*_):
        job.write("\n")
        called.wait(PATIENCE)
        box.put_file("go", "")

    script = "echo up; until [ -e go ]; do sleep 0.01; done"
    assert box.exec(["sh", "-c", script], on_output=while_it_runs).ok
    go.set()
    assert job.wait(PATIENCE).stdout == "True\n"


@pytest.mark.parametrize("tty", [False, True])
def test_a_secret_is_scrubbed_even_if_it_comes_in_pieces(native, site, tty):
    address = site().address
    box = native(allow_hosts=[address], secrets={"KEY": {"hosts": [address], "value": "a-canary"}})
    script = 'printf "a-can"; touch half; until [ -e go ]; do sleep 0.01; done; echo "ary $KEY"'
    job = start(box, script, tty=tty)
    wait_until(box.list_files)
    seen = job.read(0.1)
    box.put_file("go", "")
    scrubbed, placeholder = (seen + read_until(job, b"\n")).split()
    assert scrubbed == placeholder


def test_as_an_ordinary_user(ordinary_user):
    code = f"""
    with Sandbox(Policy(memory="128M", timeout=300), tier="native") as box:
        shell = box.start(["sh", "-c", "read x; tty"], tty=True)
        box.exec(["sh", "-c", "sleep 1000 &"])
        shell.write("\\n")
        report([shell.wait().stdout.strip(), box.start(["python", "-c", {HOGS!r}]).wait().status])
    """
    assert ordinary_user.python(code) == ["/dev/pts/0", "memory"]


def test_a_polled_job_is_paused_with_its_caller_and_dies_with_it():
    code = """
    import sys
    from fumehood.sandbox.api.sandbox import session_of
    box = Sandbox(tier="native")
    box.start(["sh", "-c", "echo up; read line"]).read(None)
    print(session_of(box).worker.pid, flush=True)
    sys.stdin.read()
    """
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    env = os.environ | {"FUMEHOOD_CGROUP": ""}
    with subprocess.Popen(users.script(code), env=env, **pipes) as caller:
        try:
            tree = proctable.with_descendants([int(caller.stdout.readline())])
            shell = min(p.pid for p in tree if proc.read(f"/proc/{p.pid}/comm") == "sh\n")
            caller.send_signal(signal.SIGSTOP)
            wait_until(lambda: proc.state(shell) == "T")
        finally:
            caller.kill()
    wait_until(lambda: proc.state(shell) in "ZX")


def test_a_run_that_is_interrupted_ends_the_jobs_too(native):
    box = native()
    job = box.start(["cat"])
    with pytest.raises(ZeroDivisionError):
        box.exec(["sh", "-c", "echo up; sleep 1000"], on_output=lambda *_: 1 / 0)
    assert job.wait(PATIENCE).reason == "the session ended"
