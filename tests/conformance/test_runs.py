import asyncio
import errno
import io
import math

import pytest

from fumehood import FileError, PolicyError, SandboxError
from tests.conformance.faces import value
from tests.sandbox.support import running
from tests.server.daemons import SPIN
from tests.waiting import PATIENCE, wait_until


def test_state_lasts_within_a_session_and_never_across(api):
    box = api.open()
    box.run("x = 1; open('file', 'w').close()")
    failed = box.run("x += 1; 1 / 0")
    assert (failed.status, failed.exit_code, failed.session_alive) == ("error", 1, True)
    assert value(box, "x") == 2
    assert value(api.open(), "import os; ['x' in globals(), os.listdir()]") == [False, []]
    box.close()
    assert not box.alive
    with pytest.raises(SandboxError, match="closed"):
        box.run("1")


def test_a_result_says_whether_its_session_survived(api):
    box = api.open()
    assert box.run("raise SystemExit(3)").session_alive
    assert box.alive
    assert not box.run(SPIN, timeout=0.05).session_alive
    assert not box.alive
    with pytest.raises(SandboxError, match=r"session is over: .*timeout"):
        box.run("1")


def test_data_goes_in_and_comes_out_exactly(api):
    data = [b"\0\xff", {"c": [1.5, None]}, 7**9000, -math.inf, "inf", "\ud800"]
    box = api.open()
    assert value(box, "data", inputs={"data": data}) == data
    assert math.isnan(box.run("float('nan')", on_output=print).value)
    assert box.run("import os; os.write(1, b'\\xff')").stdout_bytes == b"\xff"


def test_a_mistake_of_the_callers_is_named_and_costs_nothing(api):
    box = api.open({"timeout": 200})
    for inputs in ({"not a name": 1}, {"a": object()}):
        with pytest.raises(SandboxError, match=r"not a name|not JSON data"):
            box.run("1", inputs=inputs)
    with pytest.raises(SandboxError, match="code must be text"):
        box.run(b"1")
    with pytest.raises(SandboxError, match="stdin is text, bytes or a file"):
        box.run("input()", stdin=["a"])
    for timeout in (201, 0, "soon"):
        with pytest.raises(PolicyError, match="timeout"):
            box.run("1", timeout=timeout)
    with pytest.raises(SandboxError, match="native"):
        box.exec(["true"])
    assert value(box, "1") == 1


def test_standard_input_of_every_kind(api, tmp_path):
    (tmp_path / "in").write_bytes(b"\xff" * 200_000)
    box, code = api.open(), "import sys; len(sys.stdin.buffer.read())"
    with open(tmp_path / "in", "rb") as file:
        sources = [None, "é", b"\xff", io.BytesIO(b"abc"), io.StringIO("é\n"), "x" * 300_000, file]
        sizes = [value(box, code, stdin=each) for each in sources]
    assert sizes == [0, 2, 1, 3, 3, 300_000, 200_000]
    assert "EOFError" in box.run("input()").stderr


def test_files_go_both_ways(api):
    box = api.open()
    box.put_file("a b&é.bin", b"\xff")
    box.run("open('out', 'wb').write(open('a b&é.bin', 'rb').read() * 2)")
    assert box.get_file("out") == b"\xff\xff"
    assert box.list_files() == ["/tmp/a b&é.bin", "/tmp/out"]
    with pytest.raises(FileError) as missing:
        box.get_file("none")
    assert (missing.value.errno, box.alive) == (errno.ENOENT, True)


def test_a_mistaken_write_leaves_the_file_as_it_was(api):
    box = api.open()
    box.put_file("kept", "data")
    with pytest.raises(TypeError):
        box.put_file("kept", None)
    with pytest.raises(FileError, match="not a plain path"):
        box.put_file("\ud800", "other")
    assert box.get_file("kept") == b"data"


def test_names_that_are_not_utf8_stay_apart(api, native):
    box, names = api.open(tier=native), ["/tmp/caf\udce8/a", "/tmp/caf\udce9/a"]
    for number, name in enumerate(names):
        box.put_file(name, str(number))
    assert [box.get_file(name) for name in box.list_files()] == [b"0", b"1"]
    assert box.list_files("caf\udce9") == names[1:]


def test_one_run_at_a_time_and_any_thread_can_cancel_it(api):
    box = api.open()
    future = running(box, SPIN)
    for attempt in (lambda: box.run("1"), box.snapshot):
        with pytest.raises(SandboxError, match="running already"):
            attempt()
    box.cancel()
    result = future.result(PATIENCE)
    assert (result.stopped_by, result.exit_code, box.alive) == ("cancel", 130, False)


def test_cancel_from_the_output_callback(api):
    box = api.open()
    assert box.run(SPIN, on_output=lambda *_: box.cancel()).stopped_by == "cancel"


def test_an_error_in_a_callback_reaches_the_caller_and_stops_the_run(api):
    box = api.open()
    with pytest.raises(ZeroDivisionError):
        box.run(SPIN, on_output=lambda *_: 1 / 0)
    wait_until(lambda: not box.alive, PATIENCE / 2)


def test_displays_come_with_the_result(api):
    result = api.open().run("display(1)\ndisplay({'image/png': b'\\xff', 'a/b': 'é'}, raw=True)")
    assert result.displays == [{"text/plain": "1"}, {"image/png": b"\xff", "a/b": "é"}]


def test_each_run_is_metered_and_held_to_its_processor_time(api):
    box = api.open({"cpu_time": "500ms"})
    busy = box.run("big = b'x' * 50_000_000; sum(range(1_000_000))")
    assert 50_000_000 < busy.peak_memory < 150_000_000
    assert 0 < box.run("1").cpu_time < busy.cpu_time
    spun = box.run(SPIN)
    assert (spun.stopped_by, spun.cpu_time > 0.5) == ("cpu_time", True)


def test_a_native_session_executes_programs_and_outlasts_their_cancel(api, native):
    box = api.open(language="shell", tier=native)
    box.run("mkdir in; echo $((6 * 7)) > in/answer")
    result = box.exec(["sh", "-c", "cat answer -; echo $A"], cwd="in", env={"A": "!"}, stdin="more")
    assert (result.stdout, "wasm" in result.walls) == ("42\nmore!\n", False)
    result = box.exec(["sh", "-c", "echo up; sleep 600"], on_output=lambda *_: box.cancel())
    assert (result.stopped_by, result.session_alive) == ("cancel", True)
    assert box.exec(["echo", "next"]).stdout == "next\n"


def test_run_is_one_program_in_a_sandbox_of_its_own(plain):
    seen = []
    options = {"inputs": {"n": 6}, "stdin": "7", "tools": {"twice": lambda n: 2 * n}, **plain.where}
    code = "print('hi'); twice(n * int(input()))"
    result = plain.module.run(code, on_output=lambda _, data: seen.append(data), **options)
    assert (result.value, result.session_alive, b"".join(seen)) == (84, False, b"hi\n")


@pytest.mark.parametrize("recover", [False, True])
def test_cancelling_a_task_stops_its_guest(awaited, recover):
    box = awaited.open({"recover": recover})
    box.run("x = 1")

    async def cancel_a_run():
        started = asyncio.Event()
        run = box.inner.run(f"x = 2\n{SPIN}", on_output=lambda *_: started.set())
        task = asyncio.create_task(run)
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    awaited.wait_for(cancel_a_run())
    if recover:
        assert value(box, "x") == 1
    else:
        wait_until(lambda: not box.alive, PATIENCE / 2)
