import gc
import gzip
import json
import os
import threading

import pytest

from fumehood import Policy, PolicyError, Pool, Result, Sandbox, SandboxError, run
from fumehood.sandbox.api.turnover import is_timeless
from fumehood.sandbox.supervisor.output import Output
from tests.sandbox.support import FROZEN, SPIN, gone, in_background, running
from tests.waiting import PATIENCE, wait_until


def test_the_value_is_data_and_never_an_object(tmp_path):
    code = f"""
import os
class Pickled:
    def __reduce__(self): return os.mkdir, ('{tmp_path}/unpickled',)
    def __repr__(self): return "text"
[Pickled(), (1, b"\\xff"), {{"a": None}}]
"""
    assert run(code).value == ["text", [1, b"\xff"], {"a": None}]
    assert os.listdir(tmp_path) == []


def test_the_first_line_streams_before_exit_and_cancel_stops_a_hog():
    with Sandbox() as box:
        future = running(box, f"hoard = bytearray(150 << 20)\n{SPIN}")
        assert box.alive
        with pytest.raises(SandboxError, match="running already"):
            box.run("1")
        box.cancel()
        result = future.result(PATIENCE)
        assert (result.stopped_by, result.exit_code, result.session_alive) == ("cancel", 130, False)
        assert result.stdout.startswith("started")
        assert gone(box._session.worker.pid)


def test_an_error_in_a_callback_reaches_the_caller_and_ends_the_worker():
    box = Sandbox()
    with pytest.raises(ZeroDivisionError):
        box.run(SPIN, on_output=lambda *_: 1 / 0)
    assert gone(box._session.worker.pid)


def test_a_forgotten_sandbox_ends_its_worker():
    pid = Sandbox()._session.worker.pid
    wait_until(lambda: gone(pid))


def test_the_frozen_result_reads_back_and_matches_a_new_one():
    frozen = json.loads((FROZEN / "result-1.json").read_text())
    old = Result._from_dict(frozen)
    assert (old.stdout_bytes, old.value) == (b"\xff\n", {"data": b"\0", "ratio": "inf"})
    code = r"import os; os.write(1, b'\xff\n'); {'data': b'\0', 'ratio': 1e999}"
    new = json.loads(json.dumps(run(code).to_dict(), allow_nan=False))
    for key, value in frozen.items():
        varies = key in ("duration", "walls", "approximate")
        assert type(new[key]) is type(value) if varies else new[key] == value


def test_a_pools_workers_are_warm_and_used_once():
    with Pool(size=1) as pool:
        warm = pool._turnover.pools._kinds["python"][2][0]
        with pool.sandbox() as box:
            assert box._session.worker is warm
        for _ in range(3):
            code = "import os; seen = ['x' in globals(), os.listdir()]; x = open('f', 'w'); seen"
            assert pool.run(code).value == [False, []]
        assert len({pool.run("import random; random.random()").value for _ in range(3)}) == 3
    with pytest.raises(SandboxError, match="closed"):
        pool.run("1")


def test_more_endless_loops_than_workers_do_not_wedge_a_pool():
    with Pool(size=1) as pool:
        boxes = [pool.sandbox() for _ in range(3)]
        futures = [running(box, "print(1); import time; time.sleep(600)") for box in boxes]
        assert pool.run("1 + 1").value == 2
        for box, future in zip(boxes, futures, strict=True):
            box.close()
            assert future.result(PATIENCE).stopped_by == "cancel"


def test_concurrent_runs_with_callbacks_never_cross():
    everyone = threading.Barrier(8, timeout=PATIENCE)

    def one(number):
        output = []
        result = pool.run(
            "print(n); [call_tool('echo', n=n) for _ in range(5)]",
            inputs={"n": number},
            on_output=lambda _, data: output.append(data),
        )
        return result.value, b"".join(output)

    def echo(n):
        everyone.wait()
        return n

    with Pool(size=2, tools={"echo": echo}) as pool:
        futures = [in_background(lambda number=number: one(number)) for number in range(8)]
        for number, future in enumerate(futures):
            assert future.result(PATIENCE) == ([number] * 5, b"%d\n" % number)


def test_a_forked_caller_gets_workers_of_its_own(ordinary_user):
    script = """
        box, pool = Sandbox(), Pool(size=1)
        box.run("x = 1")
        if os.fork() == 0:
            try: pool.run("1")
            except SandboxError: raise SystemExit(run("7").value)
        report([os.waitstatus_to_exitcode(os.wait()[1]), box.run("x").value, pool.run("2").value])
    """
    assert ordinary_user.python(script) == [7, 1, 2]


def test_a_fork_can_close_a_pool_that_was_being_refilled(ordinary_user):
    script = """
        import signal
        pool = Pool(size=1)
        with pool._turnover.pools._lock:
            if os.fork() == 0:
                signal.alarm(30)
                raise SystemExit(pool.close())
        report([os.wait()[1], pool.run("2").value])
    """
    assert ordinary_user.python(script) == [0, 2]


def test_a_pool_no_longer_serves_a_tool_that_was_taken_back():
    tools = {"kept": lambda: 1, "taken": lambda: 2}
    with Pool(size=1, tools=tools) as pool:
        spent = pool._turnover.take()
        pool._turnover.pools.refill()
        wait_until(pool._turnover.pools.has_one_ready)
        pool._turnover._replace(spent)  # As its thread does after a run.
        del tools["taken"]
        assert "ToolDenied" in pool.run("call_tool('taken')").stderr


def test_a_runs_output_is_freed_without_the_garbage_collector():
    gc.collect()
    gc.disable()
    try:
        with Sandbox(tools={"add": lambda a, b: a + b}) as box:
            assert box.run("print(call_tool('add', a=1, b=2))").stdout == "3\n"
        assert not [each for each in gc.get_objects() if type(each) is Output]
    finally:
        gc.enable()


def test_a_session_is_made_ahead_only_if_it_reads_nothing_as_it_starts(tmp_path):
    assert is_timeless(Policy(timeout=1, env={"A": "b"}, mounts=[f"{tmp_path}:/data"]))
    host = "example.com"
    secrets = {"KEY": {"hosts": [host], "value": "a-canary"}}
    assert not is_timeless(Policy(allow_hosts=[host], secrets=secrets))
    assert not is_timeless(Policy(workspace=tmp_path))


@pytest.mark.parametrize("opener", [open, gzip.open], ids=["plain", "gzip"])
@pytest.mark.parametrize("mode", ["rt", "rb"])
def test_a_file_as_stdin_gives_what_the_caller_would_read_next(tmp_path, opener, mode):
    with opener(path := tmp_path / "rows", "wb") as file:
        file.write(b"head\nrow\n")
    with Sandbox() as box:
        for skip, rest in ((bool, "head\nrow\n"), (next, "row\n")):
            with opener(path, mode) as file:
                skip(file)
                assert box.run("import sys; sys.stdin.read()", stdin=file).value == rest
        with pytest.raises(SandboxError, match=r"cannot read stdin.*closed"):
            box.run("1", stdin=file)


def test_a_pool_refuses_a_policys_path_in_place_of_a_policy():
    with pytest.raises(PolicyError, match=r"See Policy\.load"):
        Pool("policy.toml")
