"""What only a sandboxed Python does: sessions, values, scripts in mounts, limits and refusals."""

import errno
import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood import Policy, Pool, Sandbox, SandboxError, run
from fumehood.packages.install import install

MANUAL = Path(__file__).parents[3] / "docs/guests.md"


def command(*arguments, **options):
    argv = [sys.executable, "-m", "fumehood", "run", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x = 2\nx * 3", 6),
        ("x = 2", None),
        ("(x := 2) * x  # A lone expression is compiled as such.\n\n", 4),
        ("*[1], 2", [1, 2]),
        ("x: int", None),
        ("# Only a comment.", None),
        ("[await __import__('asyncio').sleep(0, 5)]", [5]),
        ("'only a string'", "only a string"),
        ("(1, {2}, b'\\xff', {3: range(2)})", [1, [2], b"\xff", {"3": "range(0, 2)"}]),
        ("class A:\n def __repr__(self): raise SystemExit\nA()", "<A>"),
        ("from unittest.mock import Mock\nMock(spec=int, __repr__=lambda _: 'mock')", "mock"),
        ("1\n[name for name in globals() if name[0] == '<']", []),
    ],
)
def test_the_last_expression_is_the_value(code, value):
    result = run(code)
    assert (result.status, result.value) == ("ok", value)


def test_a_value_that_holds_itself_is_left_out():
    result = run("x = []; x.append(x); x")
    assert (result.status, result.value) == ("ok", None)
    assert "left out" in result.reason


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("exit()", 0),
        ("raise SystemExit(259)", 3),
        ("raise SystemExit(-1)", 255),
        ("raise KeyboardInterrupt", 130),
        ("import os; os._exit(7)", 7),
        ("import sys; sys.stderr = None; 1 / 0", 1),
        ("import sys; sys.stdout.close()", 0),
        ("import sys; sys.excepthook = lambda *_: sys.exit(9); 1 / 0", 9),
        ("import sys; sys.stdout = object()", 120),
    ],
)
def test_exit_statuses(code, status):
    assert run(code).exit_code == status


def test_state_outlasts_an_error_and_tracebacks_show_earlier_runs():
    with Sandbox() as box:
        box.run("import json\ndef parse(text):\n    return json.loads(text)\nkept = 1\n1 / 0")
        errors = box.run("parse('{')").stderr
        assert box.run("kept").value == 1
    assert re.findall(r'File "(.*?)"', errors)[:3] == [
        "<string-2>",
        "<string>",
        "/python/json/__init__.py",
    ]
    assert "return json.loads(text)" in errors
    assert "_default_decoder.decode(s)" in errors
    assert "NameError" in run("kept").stderr


def test_no_frame_of_the_runtime_is_shown_even_in_a_chain():
    errors = run("try:\n  call_tool('none')\nexcept ToolError as e:\n  raise OSError from e").stderr
    assert re.findall(r'File "(.*?)"', errors) == ["<string>", "<string>"]


def test_except_exception_does_not_swallow_a_final_answer():
    with Sandbox(tools={"answer": lambda text: answers.append(text)}) as box:
        answers = []
        box.run("def final_answer(text):\n  call_tool('answer', text=text)\n  raise SystemExit")
        result = box.run("try:\n  final_answer('42')\nexcept Exception:\n  pass\nprint('went on')")
    assert (answers, result.stdout, result.ok, result.session_alive) == (["42"], "", True, True)


def test_each_run_has_its_own_input_and_none_is_the_end():
    with Sandbox() as box:
        assert box.run("input()", stdin="a\nb\n").value == "a"
        assert box.run("len(open(0).read())", stdin="c" * 200_000).value == 200_000
        assert "EOFError" in box.run("input()").stderr


def test_closing_a_standard_stream_by_number_spares_the_session():
    with Sandbox() as box:
        assert box.run("with open('/dev/stdout', 'w') as f: f.write('a')").stdout == "a"
        assert box.run("print('b')").stdout == "b\n"


def test_a_part_of_a_line_is_out_before_the_program_ends():
    with Sandbox() as box:
        code = "print('begun', end='')\nwhile True: pass"
        result = box.run(code, on_output=lambda stream, data: box.cancel())
    assert (result.stdout, result.stopped_by) == ("begun", "cancel")


def test_large_source_and_output_are_whole():
    line = f"x += len({'a' * 60!r})\n"
    result = run("x = 0\n" + line * 15_000 + "print('é' * 5_000_000, x)")
    assert result.stdout.replace("é" * 5_000_000, "all") == "all 900000\n"


def test_files_left_open_are_flushed_at_the_end(tmp_path):
    code = "def keep(): pass\nfile = open('/out/a', 'w')\nfile.write('text')"
    assert run(code, Policy(mounts=[f"{tmp_path}:/out:rw"])).ok
    assert (tmp_path / "a").read_text() == "text"


@pytest.mark.parametrize(
    "code",
    [
        "class A:\n __slots__ = ()\n def __del__(self): print('end')\na = A()",
        "def g():\n try: yield\n finally: print('end')\na = g(); next(a)",
        "import weakref\na = set(); b = weakref.finalize(a, print, 'end')",
        "import gc\na = open(1, 'w'); print('end', file=a); gc.freeze()",
    ],
)
def test_whatever_has_a_finalizer_is_finalized_at_the_end(code):
    assert run(code).stdout == "end\n"


@pytest.mark.parametrize(
    "harm", ["close()", "detach()", "reconfigure(encoding='ascii')", "buffer.peek()", "read(1)"]
)
def test_a_run_gets_a_whole_input_whatever_the_last_did_to_its_own(harm):
    with Sandbox() as box:
        assert box.run(f"import sys; _ = sys.stdin.{harm}", stdin="old text").ok
        assert box.run("sys.stdin.read()", stdin="é").value == "é"


@pytest.mark.parametrize(
    "change",
    [
        "sys.stdin = io.TextIOWrapper(sys.stdin.buffer)",
        "sys.stdin.reconfigure(newline=None)",
        "sys.stdin.read = str",
    ],
)
def test_a_run_gets_a_new_input_even_if_the_last_read_none(change):
    with Sandbox() as box:
        assert box.run(f"import io, sys; {change}").ok
        assert box.run("sys.stdin.read()", stdin="a\r\n").value == "a\r\n"


def test_a_module_put_between_runs_can_be_imported():
    with Sandbox() as box:
        assert "No module named 'helper'" in box.run("import helper").stderr
        box.put_file("helper.py", "X = 5")
        assert box.run("import helper; helper.X").value == 5


def test_a_script_in_a_mount_finds_its_neighbours(tmp_path):
    (tmp_path / "helper.py").write_text("X = 5")
    (tmp_path / "main.py").write_text("import sys, helper; print(__file__, sys.argv, helper.X)")
    done = command("main.py", "--mount", ".:/app", "--", "a", cwd=tmp_path)
    assert done.stdout == "/app/main.py ['/app/main.py', 'a'] 5\n"


def test_a_script_elsewhere_learns_nothing_of_its_folder(tmp_path):
    source = "# coding: latin-1\r\nimport sys\r\nprint(__file__, sys.argv, ord('é'))\r\n"
    (tmp_path / "main.py").write_bytes(source.encode("latin-1"))
    assert command(tmp_path / "main.py").stdout == "/tmp/main.py ['main.py'] 233\n"


def test_warm_sandboxes_share_no_randomness():
    with Pool(size=2) as pool:
        assert len({pool.run("import random; random.random()").value for _ in range(4)}) == 4


def test_sqlite_draws_other_random_numbers_in_each_sandbox():
    code = "import sqlite3; sqlite3.connect(':memory:').execute('select randomblob(16)').fetchone()"
    assert len({run(code).value[0] for _ in range(3)}) == 3


def test_the_least_memory_leaves_room_to_work():
    assert run("import asyncio; len(bytearray(4 << 20))", Policy(memory="32M")).value == 4 << 20


def test_inputs_that_cannot_fit_never_crash_the_guest():
    policy = Policy(memory="32M")
    assert run("len(x)", policy, inputs={"x": "a" * 4_100_000}).status in ("ok", "memory")
    with pytest.raises(SandboxError, match="does not fit in memory"):
        run("len(x)", policy, inputs={"x": "a" * 5_000_000})


def test_a_full_disk_says_so_and_writing_can_go_on():
    code = """
import os
open("ballast", "wb").write(bytes(500_000))
file = open("more", "wb", buffering=0)
try:
    while True:
        file.write(bytes(5000))
except OSError as error:
    print(error)
os.remove("ballast")
file.write(b"abc")
"""
    result = run(code, Policy(disk="1M"))
    assert (result.stdout, result.value) == ("[Errno 28] No space left on device\n", 3)


def test_one_file_over_the_disk_limit_is_an_error():
    code = "with open('f', 'wb') as file:\n  while True: file.write(bytes(5000))"
    assert re.search(r"\[Errno 2[78]\]", run(code, Policy(disk="1M")).stderr.splitlines()[-1])


def test_error_numbers_are_those_of_linux():
    numbers = run("import errno; {n: v for n, v in vars(errno).items() if n[0] == 'E'}").value
    del numbers["ENOTCAPABLE"]
    assert numbers == {name: getattr(errno, name) for name in numbers}
    common = list(range(1, 10))
    words = run("import os; list(map(os.strerror, common))", inputs={"common": common}).value
    assert words == list(map(os.strerror, common))


@pytest.mark.parametrize(
    ("module", "way_out"),
    [("numpy.linalg", "fumehood install"), ("ctypes", "fumehood exec"), ("ssl", "urllib.request")],
)
def test_a_missing_module_names_the_way_out(module, way_out):
    last = run(f"import {module}").stderr.splitlines()[-1]
    assert last.startswith("ModuleNotFoundError: No module named")
    assert way_out in last


def test_every_standard_module_imports_except_those_in_the_manual():
    code = """
import sys
public = [name for name in sys.stdlib_module_names - {"antigravity", "this"} if name[0] != "_"]
missing = []
for name in public:
    try:
        __import__(name)
    except ImportError:
        missing.append(name)
len(public), missing
"""
    total, missing = run(code, Policy(timeout=300)).value
    listed = MANUAL.read_text().partition("These do not import:")[2].partition("\n\n")[0]
    assert sorted(missing) == sorted(re.findall(r"`(\w+)`", listed))
    assert (total, total - len(missing)) == (192, 168)


def test_humaneval(outside_data):
    with gzip.open(outside_data / "corpora/HumanEval.jsonl.gz", "rt") as file:
        tasks = [json.loads(line) for line in file]

    def attempt(task, solution):
        return pool.run(f"{task['prompt']}{solution}\n{task['test']}\ncheck({task['entry_point']})")

    with Pool(Policy(timeout=300), size=2) as pool:
        failed = [t["task_id"] for t in tasks if not attempt(t, t["canonical_solution"]).ok]
        wrong = attempt(tasks[0], "    return False")
    assert (len(tasks), failed) == (164, [])
    assert (wrong.status, wrong.stderr.splitlines()[-1]) == ("error", "AssertionError")


def test_local_time_follows_the_policys_tz():
    code = "import time; time.ctime(0)"
    assert run(code, Policy(env={"TZ": "Asia/Tokyo"})).value == "Thu Jan  1 09:00:00 1970"
    assert "TZ=+01:00 is neither" in run(code, Policy(env={"TZ": "+01:00"})).stderr


def test_a_rename_between_mounts_says_why_it_fails(tmp_path):
    policy = Policy(mounts=[f"{tmp_path}:/out:rw"])
    python = run("import os; open('a', 'w'); os.replace('a', '/out/a')", policy)
    assert "[Errno 18] Invalid cross-device link" in python.stderr
    code = "const fs = require('fs'); fs.writeFileSync('a', ''); fs.renameSync('a', '/out/a')"
    assert "EXDEV" in run(code, policy, language="javascript").stderr


@pytest.mark.registry
def test_pytest_runs_tests(tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path / "cache"))
    install(["pytest"], None, print)
    with Sandbox(Policy(packages=["pytest"], timeout=300)) as box:
        tests = "import os\ndef test_a(tmp_path, capfd):\n os.write(1, b'x')\n"
        tests += (
            " assert capfd.readouterr().out == 'x'\ndef test_b():\n print('said')\n assert 1 == 2"
        )
        box.put_file("test_it.py", tests)
        result = box.run("import pytest; int(pytest.main(['-q']))")
    assert result.value == 1, result.stdout + result.stderr
    assert "1 failed, 1 passed" in result.stdout and "said" in result.stdout
