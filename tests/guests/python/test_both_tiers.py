"""What a session's Python does alike in WebAssembly and on the native tier."""

import math
import re
import shutil
import sys

import pytest

from fumehood import Policy, Sandbox
from tests.waiting import PATIENCE


@pytest.fixture(params=["wasm", "native"])
def box(request):
    if request.param == "native" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    tools = {"negate": lambda number: -number}
    with Sandbox(Policy(timeout=PATIENCE), tier=request.param, tools=tools) as each:
        yield each


def test_the_next_run_prints_whatever_one_did_to_its_outputs(box):
    box.run("import io, os, sys")
    for damage in (
        "sys.stdout.close(); sys.stderr.close()",
        "sys.stdout.detach()",
        "os.close(1); os.close(2)",
        "with open('log', 'w') as sys.stdout: pass",
        "os.dup2(os.open('log', os.O_WRONLY), 1)",
        "io.TextIOWrapper(sys.stdout.buffer).close()",
        "sys.stdout = None",
    ):
        assert box.run(damage).ok, damage
        result = box.run("print('out'); print('err', file=sys.stderr)")
        assert (result.stdout, result.stderr) == ("out\n", "err\n"), damage


def test_top_level_await_has_one_loop_for_the_session(box):
    box.run(
        "import asyncio\nqueue = asyncio.Queue()\n"
        "task = asyncio.create_task(queue.get())\nawait queue.put(5)"
    )
    assert box.run("await task").value == 5
    assert box.run("asyncio.run(asyncio.sleep(0, 6))").value == 6
    assert box.run("async with asyncio.timeout(60):\n  x = await asyncio.sleep(0, 7)\nx").value == 7
    assert box.run("await asyncio.sleep(0)\nraise SystemExit(3)").exit_code == 3
    errors = box.run("await asyncio.sleep(0)\n1 / 0").stderr
    assert re.findall(r'File "(.*?)", line (\d+)', errors) == [("<string-6>", "2")]


def test_a_very_long_integer_crosses_in_both_directions(box):
    big = math.factorial(2000)
    result = box.run("import math; [math.factorial(2000), -n]", inputs={"n": big})
    assert bool(result.value == [big, -big])  # Without `bool`, a failure could not be printed.


@pytest.mark.parametrize(("ours", "theirs"), [(0, 4300), (4300, 0), (9000, 4300), (4300, 9000)])
def test_a_very_long_integer_crosses_when_one_side_has_lifted_pythons_limit(box, ours, theirs):
    big, usual = math.factorial(2000), sys.get_int_max_str_digits()
    box.run(f"import sys; sys.set_int_max_str_digits({theirs})")
    sys.set_int_max_str_digits(ours)
    try:
        result = box.run("[n, negate(n), negate(number=-n)]", inputs={"n": big})
    finally:
        sys.set_int_max_str_digits(usual)
    assert bool(result.value == [big, -big, big])


def test_imports_follow_the_working_folder(box):
    box.put_file("folder/near.py", "X = 5")
    assert box.run("import os; os.chdir('folder'); import near; near.X").value == 5
