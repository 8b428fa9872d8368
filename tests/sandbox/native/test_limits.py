import glob
import os
import select
import signal
import subprocess
import sys
import time

import pytest

from fumehood import Policy, Sandbox, SandboxError
from fumehood.host import proctable
from fumehood.sandbox.supervisor.launcher import launcher
from fumehood.sandbox.supervisor.worker import Worker
from fumehood.sandbox.tiers.interface import make_tier
from fumehood.sandbox.tiers.native.processes import usable_cgroup
from tests.waiting import wait_until

STUBBORN = "trap '' TERM INT HUP; setsid sleep 600 & (sleep 600 &); echo up"


@pytest.fixture(params=["cgroups", "polling"])
def mechanism(request, monkeypatch):
    if request.param == "polling":
        monkeypatch.setenv("FUMEHOOD_CGROUP", "")
    elif not usable_cgroup():
        pytest.skip("this user may make no cgroup")
    return request.param


def hold(root):
    """A pidfd of each process below `root`."""
    held = []
    for process in proctable.with_descendants([root]):
        try:
            held.append(os.pidfd_open(process.pid))
        except ProcessLookupError:
            continue
    return held


def living(held, wait=0):
    deadline = time.monotonic() + wait
    return sum(
        not select.select([each], [], [], max(deadline - time.monotonic(), 0))[0] for each in held
    )


@pytest.mark.parametrize("ending", ["; while :; do :; done", "; until [ -e go ]; do :; done"])
def test_nothing_outlives_its_command(native, ending):
    box, held = native(), []

    def note(*_):
        held.extend(hold(box._session.worker.pid))
        box.put_file("go", "")

    result = box.exec(["sh", "-c", STUBBORN + ending], timeout=5, on_output=note)
    assert (result.stdout, result.status) == ("up\n", "timeout" if "while" in ending else "ok")
    assert len(held) >= 5
    assert living(held) == 2  # bubblewrap and the executor.
    assert box.exec(["true"]).ok
    box.close()
    assert living(held) == 0


def test_a_python_run_that_times_out_ends_the_session(native):
    box = native()
    box.run("import time")
    held = hold(box._session.worker.pid)
    result = box.run("print('up'); time.sleep(600)", timeout=2)
    assert (result.status, result.stdout, result.session_alive) == ("timeout", "up\n", False)
    assert living(held) == 0


def test_the_interpreter_does_nothing_between_runs(native):
    box = native()
    box.run(
        "import threading, time\n"
        "def beat():\n"
        "    while True:\n"
        "        with open('beats', 'a') as file: file.write('.')\n"
        "        time.sleep(0.005)\n"
        "threading.Thread(target=beat, daemon=True).start(); time.sleep(0.5)"
    )
    before = box.get_file("beats")
    time.sleep(0.3)
    assert box.get_file("beats") == before
    box.run("time.sleep(0.5)")
    assert box.get_file("beats") != before


def test_a_guest_cannot_end_or_enter_the_executor(native):
    box = native()
    result = box.exec(["sh", "-c", "kill -KILL 1; kill -STOP 1; kill -INT 1"])
    assert result.session_alive
    for attempt in (["readlink", "-v", "/proc/1/fd/3"], ["head", "-c0", "/proc/1/mem"]):
        assert "Permission denied" in box.exec(attempt).stderr
    assert box.exec(["true"]).ok


def test_memory_is_counted_for_the_whole_tree(native, mechanism):
    hog = "python -c 'import time; x = b\"x\" * (50 << 20); time.sleep(%d)' & "
    box = native(memory="128M")
    assert box.exec(["sh", "-c", hog % 0 + "wait $!"]).ok
    result = box.exec(["sh", "-c", (hog % 100) * 4 + "wait"])
    assert (result.status, result.exit_code) == ("memory", 137)
    assert ("memory" in result.approximate) == (mechanism == "polling")
    assert ("cgroups" in result.walls) == (mechanism == "cgroups")


def test_shared_memory_counts(native, mechanism):
    code = (
        "import mmap, time\nm = mmap.mmap(-1, 400 << 20)\nfor i in range(0, len(m), 4096): m[i] = 1"
    )
    assert native(memory="64M").run(code + "\ntime.sleep(100)").status == "memory"


def test_processes_are_counted(native, mechanism):
    code = """
import os, time
for started in range(%d):
    try:
        if os.fork() == 0:
            time.sleep(100)
    except BlockingIOError:
        raise SystemExit(f"refused after {started}")
time.sleep(%d)"""
    assert native(processes=8).run(code % (7, 0)).ok
    result = native(processes=8).run(code % (30, 100))
    if "processes" in result.approximate:
        assert result.stopped_by == "processes"
    else:
        assert result.stderr == "refused after 7\n"


def test_one_quota_covers_every_writable_place(native):
    box = native(disk="4M", files=20)
    fill = "head -c 3M /dev/zero > %s/fill"
    assert box.exec(["sh", "-c", fill % "/tmp"]).ok
    for place in ("/var/tmp", "/dev/shm"):
        assert "No space left" in box.exec(["sh", "-c", fill % place]).stderr
    assert "No space left" in box.exec(["sh", "-c", "touch $(seq 30)"]).stderr
    for place in ("/", "/dev", "/usr", "/etc", "/run", "/run/fumehood/bin", "/proc/sys"):
        assert "Read-only" in box.exec(["touch", f"{place}/new"]).stderr


def test_a_writable_mount_has_an_approximate_quota(native, tmp_path):
    box = native(disk="4M", mounts=[f"{tmp_path}:/out:rw"])
    result = box.exec(["sh", "-c", "for n in $(seq 9); do head -c 1M /dev/zero > /out/$n; done"])
    assert result.stopped_by == "disk"
    assert "disk" in result.approximate


def test_a_flood_ends_the_command_but_not_the_session(native):
    box = native(output="100K")
    result = box.exec(["yes"])
    assert (result.status, len(result.stdout)) == ("output", 100 << 10)
    assert box.exec(["echo", "next"]).stdout == "next\n"


def groups_of(pid):
    parents = set(usable_cgroup().values())
    return [name for folder in parents for name in os.listdir(folder) if name.endswith(f"-{pid}")]


def test_nothing_is_left_when_the_supervisor_is_killed():
    code = (
        "from fumehood import Sandbox\n"
        "box = Sandbox(tier='native')\n"
        f"box.exec(['sh', '-c', {STUBBORN + '; wait'!r}], on_output=lambda *_: "
        "print(box._session.worker.pid, flush=True))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as supervisor:
        worker = int(supervisor.stdout.readline())
        held = hold(supervisor.pid)
        assert bool(groups_of(worker)) == bool(usable_cgroup())
        supervisor.kill()
    assert len(held) >= 6
    assert living(held, wait=60) == 0
    assert wait_until(lambda: not groups_of(worker))


def test_nothing_is_left_when_the_fork_parent_is_killed(native):
    box = native()
    held = hold(box._session.worker.pid)
    kill = lambda *_: os.kill(launcher.pid, signal.SIGKILL)  # noqa: E731
    assert box.exec(["sh", "-c", "echo up; sleep 600"], on_output=kill).status == "crashed"
    box.close()
    assert living(held, wait=60) == 0
    assert not groups_of(box._session.worker.pid)
    assert native().exec(["true"]).ok


def test_nor_when_it_is_killed_while_a_sandbox_starts():
    if not usable_cgroup():
        pytest.skip("this user may make no cgroup")
    tier = make_tier("native", Policy(), "python")
    worker = Worker(tier.spec)
    groups = wait_until(lambda: glob.glob(f"{tier.spec.cgroup_prefixes['memory']}*"))
    held = hold(launcher.pid)
    os.kill(launcher.pid, signal.SIGKILL)
    launcher.stop()
    assert living(held, wait=60) == 0
    tier.start(worker)
    tier.close(wait=True)
    assert not any(map(os.path.exists, groups))


def test_a_named_cgroup_that_cannot_serve_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("FUMEHOOD_CGROUP", str(tmp_path))
    with pytest.raises(SandboxError, match="subtree_control"):
        Sandbox(tier="native")


@pytest.fixture
def half_started(tmp_path):
    """A worker whose bubblewrap has left a child, as the real one does if it is killed early."""
    program = tmp_path / "bwrap"
    program.write_text("#!/bin/sh\n/bin/sleep 600 &\necho $!\nwait\n")
    program.chmod(0o755)
    spec = make_tier("native", Policy(), "python").spec
    worker = Worker(spec._with(bubblewrap=str(program), cgroup_prefixes={}))
    stdout = next(iter(worker.streams))
    assert select.select([stdout], [], [], 60)[0]
    yield worker, [os.pidfd_open(int(os.read(stdout, 64)))]
    worker.close()


def test_a_half_started_sandbox_ends_with_its_worker(half_started):
    worker, child = half_started
    worker.kill()
    assert living(child, wait=60) == 0


def test_a_half_started_sandbox_ends_after_its_fork_parent(half_started):
    os.kill(launcher.pid, signal.SIGKILL)
    launcher.stop()
    assert living(half_started[1], wait=60) == 0
