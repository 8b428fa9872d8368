import os
import signal

import pytest

from fumehood import Policy, run
from fumehood.sandbox.api.sandbox import session_of
from tests.sandbox.support import gone, of_kind, running
from tests.waiting import wait_until

DAMAGE = "kept.append(2); open('kept', 'w').write('2'); open('new', 'w').close()\n"


def prepared(sandbox, **settings):
    box = sandbox(recover=True, **settings)
    assert not box.run("import os; kept = [1]; open('kept', 'w').write('1')").recovered
    box.put_file("put", "by the host")
    return box


def assert_as_before(box):
    assert box.alive
    result = box.run("[kept, open('kept').read(), sorted(os.listdir())]")
    assert (result.value, result.recovered) == ([[1], "1", ["kept", "put"]], False)


@pytest.mark.parametrize(
    ("code", "timeout", "status"),
    [
        ("while True: pass", 0.3, "timeout"),
        ("while True: print('x' * 999)", None, "output"),
        ("bytearray(10**9)", None, "memory"),
        ("os.abort()", None, "crashed"),
        ("os._exit(3)", None, "error"),
    ],
)
def test_a_stopped_run_is_undone(sandbox, code, timeout, status):
    events = []
    box = prepared(sandbox, output="8K", options={"on_event": events.append})
    result = box.run(DAMAGE + code, timeout=timeout)
    assert (result.status, result.recovered, result.session_alive) == (status, True, True)
    assert of_kind(events, "end")[-1]["recovered"]
    assert_as_before(box)


def test_a_cancel_a_kill_and_an_error_of_the_callers_are_undone(sandbox):
    box = prepared(sandbox)
    for stop in (box.cancel, lambda: os.kill(session_of(box).worker.pid, signal.SIGKILL)):
        future = running(box, DAMAGE + "print('started')\nwhile True: pass")
        stop()
        assert future.result().recovered
    with pytest.raises(ZeroDivisionError):
        box.run(DAMAGE + "print(1)\nwhile True: pass", on_output=lambda *_: 1 / 0)
    os.kill(pid := session_of(box).worker.pid, signal.SIGKILL)  # Between two runs.
    wait_until(lambda: gone(pid))
    assert_as_before(box)


def test_javascript_recovers_even_from_its_first_run(sandbox):
    box = sandbox(recover=True, options={"language": "javascript"})
    assert box.run("var early = 1; process.exit(1)").recovered
    box.run("let n = 1; console.log(n)")
    assert box.run("n = 2; for (;;);", timeout=0.3).recovered
    assert box.run("console.log(n, typeof early)").stdout == "1 undefined\n"


def test_a_large_state_is_copied_once_and_nothing_shows_it(sandbox):
    box = sandbox(recover=True)
    first = session_of(box).worker.pid
    box.run("import random; big = b'x' * 30_000_000; f = open('f', 'w'); state = random.getstate()")
    assert (second := session_of(box).worker.pid) != first
    assert box.run("[len(big), f.write('ab'), random.getstate() == state]").value == [
        30_000_000,
        2,
        True,
    ]
    assert session_of(box).worker.pid == second
    assert session_of(box)._slot._keeper._image.layers[-1].size < 4 << 20


def test_a_crash_does_not_renew_a_mounts_quota(sandbox, tmp_path):
    box = sandbox(recover=True, disk="1M", mounts=[f"{tmp_path}:/out:rw"])
    write = "open('/out/{}', 'wb').write(bytes(700_000))"
    assert box.run(write.format("a")).ok
    assert box.run("import os; os.abort()").recovered
    assert box.run(write.format("b")).stopped_by == "disk"
    assert (tmp_path / "a").exists()


def test_a_guest_that_misuses_the_look_at_its_open_files_loses_only_that_run(sandbox):
    calls = []
    box = prepared(sandbox, options={"tools": {"f": lambda: calls.append(1)}})
    result = box.run(DAMAGE + "held = open('kept'); os.stat = lambda path: call_tool('f')")
    assert (result.status, result.recovered, calls) == ("crashed", True, [])
    assert_as_before(box)


def test_a_state_that_cannot_be_copied_is_not_passed_off_as_recovered(sandbox):
    box = sandbox(recover=True)
    assert box.run("import os; os.makedirs('/'.join('d' * 70))").ok
    result = box.run("os.abort()")
    assert (result.recovered, result.session_alive) == (False, False)
    assert "could not be recovered" in result.reason


def test_a_single_run_has_nothing_to_recover():
    result = run("import os; os.abort()", Policy(recover=True))
    assert (result.recovered, result.session_alive) == (False, False)


def test_a_recovery_that_loses_an_open_file_says_so(sandbox):
    box = sandbox(recover=True, memory="32M")
    # A deleted file is kept in the guest's memory, which has no room for this one.
    assert box.run("import os; f = open('f', 'w+b'); f.truncate(40 << 20); os.remove('f')").ok
    result = box.run("os.abort()")
    assert result.recovered
    assert "a file that was open could not be opened again" in result.reason


def test_work_that_a_guest_puts_off_until_its_state_is_copied_counts_as_its_runs(sandbox):
    box = sandbox(recover=True)
    work = "sum(range(3_000_000))"
    plain = box.run(work).cpu_time
    # The guest calls `os.stat` to note its open files.
    put_off = f"""
import os; f = open('f', 'w'); stat = os.stat
def once(path):
    os.stat = stat; {work}; {work}
    return stat(path)
os.stat = once"""
    assert box.run(put_off).cpu_time > plain / 2
