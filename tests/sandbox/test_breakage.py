"""Each mishap ends in a clear error or a recovery, and leaves no process and no file."""

import os
import random
import signal
import time

import pytest

from fumehood.sandbox.events.verify import verify
from tests.sandbox.support import COMMAND, SPIN, descendants, gone, needs_namespaces
from tests.sandbox.users import script
from tests.waiting import PATIENCE, wait_until

KERNELS = pytest.mark.parametrize("without", [(), ("namespaces",)], ids=["full", "docker"])
# It never stops starting, running and closing sandboxes, until its standard input ends.
BUSY = """
import select
from fumehood.sandbox.supervisor.launcher import launcher
policy = Policy(event_log="events.jsonl")
code = "x = open('f', 'w').write('x' * 99999); print(call_tool('t')); 7"
def attempt(start):
    try:
        with start() as box:
            result = box.run(code)
    except SandboxError:
        return "refused"
    assert result.status == "crashed" or (result.stdout, result.value) == ("1\\n", 7), result
    return result.status
with Pool(policy, size=2, tools={"t": lambda: 1}) as pool:
    starts = [pool.sandbox, lambda: Sandbox(policy, tools={"t": lambda: 1})]
    while not select.select([0], [], [], 0)[0]:
        outcomes = [attempt(start) for start in starts]
        os.write(1, b".")
    assert [attempt(start) for start in starts] == ["ok", "ok"]
"""


def start_busy(user, without):
    process = user.start(script(BUSY), without=without, stdin=-1, text=False, bufsize=0)
    assert process.stdout.read(1) == b".", process.stderr.read()
    return process


def kill_below(process, pick):
    """Kill one of our process's descendants. The descriptor keeps its number from being reused."""
    try:
        handle = os.pidfd_open(pid := pick(descendants(process.pid)))
    except (IndexError, ProcessLookupError):
        return
    try:
        if pid in descendants(process.pid):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
    except ProcessLookupError:
        pass
    finally:
        os.close(handle)


@KERNELS
@pytest.mark.parametrize("victim", ["worker", "fork parent"])
def test_the_caller_outlives_kills_at_random_moments(ordinary_user, victim, without):
    chance, seen = random.Random(1), set()
    pick = (lambda pids: chance.choice(pids[1:])) if victim == "worker" else (lambda pids: pids[0])
    with start_busy(ordinary_user, without) as process:
        for _ in range(40 if victim == "worker" else 15):
            time.sleep(chance.uniform(0, 0.03 if victim == "worker" else 0.15))
            seen.update(descendants(process.pid))
            kill_below(process, pick)
        errors = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, errors) == (0, b"")
    wait_until(lambda: all(map(gone, seen)))
    assert list(ordinary_user.temporary.iterdir()) == []
    assert verify(str(ordinary_user.folder / "events.jsonl")).problem is None


@KERNELS
def test_nothing_is_left_after_the_supervisor_is_killed(ordinary_user, without):
    chance = random.Random(2)
    for _ in range(4):
        with start_busy(ordinary_user, without) as process:
            time.sleep(chance.uniform(0, 0.05))
            offspring = descendants(process.pid)
            process.kill()
        assert offspring
        wait_until(lambda offspring=offspring: all(map(gone, offspring)))
        assert list(ordinary_user.temporary.iterdir()) == []
    assert verify(str(ordinary_user.folder / "events.jsonl")).problem is None


@KERNELS
@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [
        ("supervisor", signal.SIGINT, 130),
        ("supervisor", signal.SIGKILL, -9),
        ("fork parent", signal.SIGKILL, 134),
        ("worker", signal.SIGKILL, 134),
    ],
)
def test_a_signal_ends_a_spinning_command(user, victim, number, status, without):
    argv = ["env", "--default-signal=INT", *COMMAND, "run", "--timeout=600", "-c", SPIN]
    with user.start(argv, without=without) as process:
        assert process.stdout.readline() == "started\n"
        parent, *_, worker = descendants(process.pid)
        os.kill(
            {"supervisor": process.pid, "fork parent": parent, "worker": worker}[victim], number
        )
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == status
    assert errors == ("fumehood: the worker was killed by signal 9\n" if status == 134 else "")
    wait_until(lambda: gone(parent) and gone(worker))
    assert list(user.temporary.iterdir()) == []


def test_an_output_pipe_that_closes_early_ends_the_guest_quietly(ordinary_user):
    with ordinary_user.start([*COMMAND, "run", "-c", "while True: print('y')"]) as process:
        assert process.stdout.readline() == "y\n"
        offspring = descendants(process.pid)
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (141, "")
    wait_until(lambda: all(map(gone, offspring)))


@needs_namespaces
def test_a_read_only_home_is_no_obstacle(ordinary_user):
    for folder in (ordinary_user.folder, ordinary_user.temporary):
        folder.chmod(0o555)
    assert ordinary_user.fumehood("run", "-c", "print(1)").stdout == "1\n"
    done = ordinary_user.fumehood("run", "-c", "print(1)", without=["namespaces"])
    assert done.returncode == 125
    assert "Set TMPDIR" in done.stderr


def on_small_disk(user, commands):
    """Run shell commands, where `small` is a file system of 64 KiB and "$@" is fumehood."""
    user.mkdir("small")
    shell = f"mount -t tmpfs -o size=64k tmpfs small && {commands}"
    return user.run(["unshare", "-Urm", "sh", "-c", shell, "sh", *COMMAND])


@needs_namespaces
def test_a_full_disk_under_the_event_log_stops_the_run_and_keeps_the_log_whole(ordinary_user):
    code = "for _ in range(99):\n try: call_tool(80 * 'x')\n except OSError: pass\nprint('done')"
    ordinary_user.write("guest.py", code)
    done = on_small_disk(
        ordinary_user,
        'head -c 50000 /dev/zero >small/filler; "$@" run guest.py --event-log small/log; '
        'echo "status $?"; "$@" log verify small/log',
    )
    assert done.stderr.startswith("fumehood: cannot write the event log")
    assert done.stdout.startswith("status 125\nsmall/log: intact")


@needs_namespaces
def test_a_full_disk_under_a_mount_is_the_guests_error(ordinary_user):
    ordinary_user.write("guest.py", "open('/out/a', 'wb').write(bytes(1 << 20))")
    done = on_small_disk(ordinary_user, '"$@" run guest.py --mount small:/out:rw')
    assert done.returncode == 1
    assert "OSError" in done.stderr


@needs_namespaces
@pytest.mark.parametrize("flags", ["", "--json"])
def test_a_full_disk_under_the_output_is_a_clear_error(ordinary_user, flags):
    done = on_small_disk(ordinary_user, f'"$@" run -c "print(99999 * str(1))" {flags} >small/out')
    assert done.returncode == 125
    assert done.stderr == "fumehood: cannot write to stdout: No space left on device\n"


def test_a_caller_that_is_out_of_descriptors_gets_an_error_and_recovers(ordinary_user):
    code = """
        import resource
        def attempt():
            try: return run("call_tool('t')", tools={"t": lambda: 1}).value
            except SandboxError: return "refused"
        attempt()
        before, most = os.listdir("/proc/self/fd"), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        outcomes = []
        for limit in range(len(before) - 1, len(before) + 12):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
            outcomes.append(attempt())
        report([outcomes[0], outcomes[-1], os.listdir("/proc/self/fd") == before])
    """
    assert ordinary_user.python(code) == ["refused", 1, True]
