import pytest

from fumehood import Sandbox, SandboxError
from fumehood.sandbox.api.sandbox import session_of
from tests.sandbox.support import running

STUBBORN = "import signal; signal.signal(2, signal.SIG_IGN); print('started')\nwhile True: pass"


def prepared(native, **settings):
    box = native(recover=True, **settings)
    assert box.run("import os, subprocess; kept = [1]; open('file', 'w').write('1')").ok
    return box


@pytest.mark.parametrize(
    "code",
    [
        "print('started')\nwhile True: pass",
        "subprocess.run(['sh', '-c', 'echo started; sleep 999'])",
        "import asyncio; print('started'); asyncio.run(asyncio.sleep(999))",
    ],
)
def test_the_interpreter_is_interrupted_and_keeps_its_variables(native, code):
    box = prepared(native)
    future = running(box, f"kept.append(2)\n{code}")
    box.cancel()
    result = future.result()
    assert (result.stopped_by, result.recovered, result.session_alive) == ("cancel", True, True)
    assert box.run("kept").value == [1, 2]


def test_so_it_is_at_a_limit(native):
    box = prepared(native, output="8K")
    for code, timeout in (("while True: pass", 0.2), ("while True: print('x' * 99)", None)):
        assert box.run(code, timeout=timeout).recovered
    assert box.exec(["sleep", "999"], timeout=0.1).recovered
    assert box.run("kept").value == [1]


def assert_restarted(box, result):
    assert (result.recovered, result.session_alive) == (False, True)
    assert "variables are lost; the files are kept" in result.reason
    after = box.run("['kept' in globals(), open('file').read()]")
    assert (after.value, after.reason) == ([False, "1"], None)


def test_files_are_not_said_to_be_kept_if_the_restart_came_too_late(native, monkeypatch):
    box = prepared(native)
    tier = session_of(box).tier

    def take_report(*_):
        tier.grace = -1e9  # As on a busy machine, the time for the run to end is past.
        return False

    monkeypatch.setattr(tier, "take_report", take_report)
    result = box.run("os._exit(1)")
    assert not result.session_alive
    assert "files are kept" not in (result.reason or "")


def test_one_that_will_not_yield_is_restarted_with_its_files(native):
    box = prepared(native)
    future = running(box, STUBBORN)
    box.cancel()
    assert_restarted(box, future.result())


@pytest.mark.parametrize(
    "code", ["os.abort()", "os._exit(3)", "big = b'x' * 100_000_000\nwhile True: pass"]
)
def test_so_is_one_that_dies(native, code):
    box = prepared(native, memory="64M")
    assert_restarted(box, box.run(code))


def test_or_that_a_command_kills(native):
    box = prepared(native)
    assert_restarted(box, box.exec(["kill", "-9", str(box.run("os.getpid()").value)]))


def test_a_snapshot_is_refused(native):
    box = native()
    with Sandbox() as other:
        point = other.snapshot()
    for attempt in (
        box.snapshot,
        box.fork,
        lambda: box.restore(point),
        lambda: Sandbox(tier="native", start=point),
    ):
        with pytest.raises(SandboxError, match="the native tier has no snapshots"):
            attempt()
    assert box.run("1").ok
