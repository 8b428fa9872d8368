import os
import pickle
import weakref
from pathlib import Path

import pytest

import fumehood
from fumehood import PolicyError, Pool
from fumehood.sandbox.api.sandbox import session_of
from fumehood.sandbox.snapshots.snapshot import pack, state_of, unpack
from tests.sandbox.support import needs_namespaces, of_kind

JAVASCRIPT = {"language": "javascript"}


def value(box, code):
    result = box.run(code)
    assert result.ok, (result.reason, result.stderr)
    return result.value


def test_a_fork_has_the_variables_and_files_and_then_goes_its_own_way(sandbox):
    box = sandbox()
    value(box, "import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t(a)')")
    value(box, "counter = iter(range(9)); next(counter); big = list(range(300_000)); print('x')")
    box.put_file("deep/a.txt", "one")
    with box.fork() as twin:
        step = "print('y'); [next(counter), sum(big), db.execute('select * from t').fetchall()]"
        result = twin.run(step)
        assert (result.stdout, result.value) == ("y\n", [1, sum(range(300_000)), []])
        value(twin, "big.clear(); open('deep/a.txt', 'w').write('two')")
        assert value(box, "[next(counter), len(big), open('deep/a.txt').read()]") == [
            1,
            300_000,
            "one",
        ]
        assert result.walls == box.run("1").walls
        assert session_of(twin).worker.pid != session_of(box).worker.pid


def test_javascript_forks_with_its_open_files_clock_and_own_randomness(sandbox):
    box = sandbox(options=JAVASCRIPT)
    box.run("""
        const fs = require("fs"); let n = 1; console.log(Math.random());
        const log = fs.openSync("log", "w"); fs.writeSync(log, "a"); fs.renameSync("log", "moved");
        const gone = fs.openSync("gone", "w+"); fs.writeSync(gone, "g"); fs.unlinkSync("gone");
        await new Promise((done) => setTimeout(done, 200)); const then = performance.now();""")
    step = """console.log(++n); fs.writeSync(log, "b"); var one = Buffer.alloc(1);
        fs.readSync(gone, one, 0, 1, 0);
        [fs.readFileSync("moved", "utf8") + one, performance.now() > then, Math.random()]"""
    point = box.snapshot()
    results = [sandbox(start=point).run(step) for _ in range(2)]
    assert [(each.stdout, *each.value[:2]) for each in results] == [("2\n", "abg", True)] * 2
    assert results[0].value[2] != results[1].value[2]


def test_open_files_go_on_where_they_were(sandbox, tmp_path):
    (tmp_path / "given").write_text("0123")
    box = sandbox(mounts=[f"{tmp_path}:/data"])
    value(
        box,
        """
import os, sqlite3, tempfile
log = open("log", "w"); log.write("a"); log.flush(); log.write("b"); os.rename("log", "moved")
copy = os.dup(log.fileno()); appended = open("moved2", "a"); appended.write("1"); appended.flush()
unnamed = tempfile.TemporaryFile(buffering=0); unnamed.write(b"xyz"); unnamed.seek(1)
given = open("/data/given", "rb", buffering=0); given.read(2)
db = sqlite3.connect("db"); db.execute("create table t(a)"); db.commit()
listing = os.scandir("."); next(listing)
""",
    )
    point = box.snapshot()
    step = """
log.flush(); os.write(copy, b"c"); appended.write("2"); appended.close()
db.execute("insert into t values (7)"); db.commit()
[open("moved").read(), open("moved2").read(), unnamed.read(), given.read(), len(list(listing)),
 db.execute("select * from t").fetchall(), sorted(os.listdir())]"""
    expected = ["abc", "12", b"yz", b"23", 2, [[7]], ["db", "moved", "moved2"]]
    assert value(sandbox(start=point, mounts=[f"{tmp_path}:/data"]), step) == expected
    assert value(box, step) == expected
    without_the_mount = sandbox(start=point)
    assert "Error" in without_the_mount.run("given.read()").stderr
    assert value(without_the_mount, "[os.path.exists('/data'), unnamed.read()]") == [False, b"yz"]


def test_tmp_keeps_its_links_holes_times_and_empty_folders(sandbox):
    box = sandbox(disk="8M")
    look = "[(n, (s := os.stat(n)).st_size, s.st_nlink, s.st_mtime) for n in ('a', 'b', 'hole')]"
    before = value(
        box,
        f"""
import os
open("a", "w").write("x"); os.link("a", "b"); os.utime("a", (1, 2)); os.mkdir("empty")
with open("hole", "wb") as f: f.seek(7_000_000); f.write(b"end")
{look}""",
    )
    assert sum(each.size for each in state_of(box.snapshot()).files.contents) < 200_000
    with box.fork() as twin:
        assert value(twin, look) == before
        assert value(twin, "[os.listdir('empty'), open('hole', 'rb').read()[-4:]]") == [
            [],
            b"\0end",
        ]


def test_forks_differ_in_randomness_unless_the_program_chose_a_seed(sandbox):
    box = sandbox()
    for set_up, kinds in (("import random; random.random()", 3), ("random.seed(1)", 1)):
        value(box, set_up)
        point = box.snapshot()
        boxes = box, sandbox(start=point), sandbox(start=point)
        assert len({value(each, "random.random()") for each in boxes}) == kinds


def test_the_clock_does_not_go_back(sandbox):
    box = sandbox()
    value(box, "import time; time.sleep(0.3); then = time.monotonic()")
    with box.fork() as twin:
        step = "t = time.monotonic(); time.sleep(0.01); [t > then, time.monotonic() - t >= 0.01]"
        assert value(twin, step) == [True, True]


def test_later_snapshots_share_a_large_state_with_the_first(sandbox):
    box = sandbox()
    value(box, "import random; big = b'x' * 20_000_000; n = 0; state = random.getstate()")
    first = state_of(box.snapshot())
    assert value(box, "n += 1; random.getstate() == state")
    second = box.snapshot()
    assert sum(part.size for part in state_of(second).parts - first.parts) < 4 << 20
    assert value(sandbox(start=second), "[n, big.count(b'x')]") == [1, 20_000_000]


def test_a_long_line_of_snapshots_stays_small(sandbox):
    box = sandbox()
    value(box, "parts = []")
    for count in range(1, 10):
        assert value(box, f"parts.append(bytes([{count}]) * 3_000_000); len(parts)") == count
        box.restore(point := box.snapshot())
    assert value(box, "[part.count(n + 1) for n, part in enumerate(parts)]") == [3_000_000] * 9
    assert len(state_of(point).memory.layers) <= 6
    assert point.size < 60 << 20


def test_each_start_has_its_own_policy_and_events(sandbox):
    box = sandbox(env={"OLD": "1", "BOTH": "1"}, options={"tools": {"f": lambda: 1}})
    value(box, "import os; os.environ['OWN'] = '1'")
    events = []
    twin = sandbox(
        start=box.snapshot(), memory="32M", env={"BOTH": "2"}, options={"on_event": events.append}
    )
    assert value(twin, "dict(os.environ)") == {"BOTH": "2", "OWN": "1"}
    assert "ToolDenied" in twin.run("call_tool('f')").stderr
    assert twin.run("bytearray(40_000_000)").status == "memory"
    assert [events[0]["event"], of_kind(events, "start")[0]["run"]] == ["restore", 1]
    with box.fork() as fork:
        assert value(fork, "call_tool('f')") == 1


@pytest.mark.parametrize(("key", "limit"), [("memory", "32M"), ("disk", "4K"), ("files", 1)])
def test_a_policy_that_it_does_not_fit_is_refused(sandbox, key, limit):
    box = sandbox()
    value(
        box, "big = bytearray(20_000_000); open('a', 'w').write('x' * 9000); open('b', 'w').close()"
    )
    other = sandbox(**{key: limit})
    value(other, "mine = 1")
    with pytest.raises(PolicyError, match=f"does not fit this policy: it needs {key} = "):
        other.restore(box.snapshot())
    assert value(other, "mine") == 1


def test_a_tool_cannot_take_a_snapshot_of_its_own_run(sandbox):
    box = sandbox(options={"tools": {"inside": lambda: box.snapshot()}})
    assert not box.run("call_tool('inside')").ok


def test_snapshots_count_against_a_limit_until_they_are_dropped(user):
    script = """
        box = Sandbox()
        box.run("big = b'x' * 20_000_000")
        kept = [box.snapshot(), box.snapshot()]  # The second shares all with the first.
        box.run("big += b'y'")
        try:
            box.snapshot()
        except SandboxError as error:
            refusal = str(error)
        kept.clear()
        box.restore(Sandbox().snapshot())
        box.run("big = b'x' * 20_000_000")
        report([refusal, box.fork().run("len(big)").value])
    """
    refusal, length = user.python(script, env={"FUMEHOOD_SNAPSHOT_MEMORY": "40M"})
    assert "over their limit of 40 MiB" in refusal
    assert length == 20_000_000


def test_it_works_where_namespaces_are_forbidden(ordinary_user):
    script = """
        with Sandbox(Policy(recover=True, timeout=120)) as box:
            box.run("f = open('a', 'w'); f.write('1'); f.flush()")
            box.run("f.write('2'); f.flush(); import os; os._exit(1)")
            with box.fork() as twin:
                result = twin.run("f.write('3'); f.close(); open('a').read()")
        report([result.value, "user-namespace" in result.walls])
    """
    assert ordinary_user.python(script, without=["namespaces"]) == ["13", False]


@needs_namespaces
def test_a_fork_holds_no_descriptor_of_its_snapshot_and_none_could_change_it(sandbox):
    box = sandbox()
    value(box, "big = b'x' * 5_000_000")
    point = box.snapshot()
    process = Path(f"/proc/{session_of(sandbox(start=point)).worker.pid}")
    assert not [fd for fd in (process / "fd").iterdir() if "memfd" in os.readlink(fd)]
    maps = (process / "maps").read_text().splitlines()
    assert {line.split()[1] for line in maps if "fumehood-snapshot" in line} == {"rw-p"}
    for layer in state_of(point).memory.layers:
        with pytest.raises(PermissionError):
            os.pwrite(layer.descriptor, b"y", 0)


def test_pools_and_batches_start_from_one(sandbox):
    box = sandbox()
    value(box, "seen = [0]")
    point, step = box.snapshot(), "seen.append(1); seen"
    with Pool(start=point, size=1) as pool:
        assert [pool.run(step).value for _ in range(3)] == [[0, 1]] * 3
    assert [each.value for each in fumehood.map([step] * 3, start=point)] == [[0, 1]] * 3
    assert value(sandbox(start=unpack(pickle.loads(pickle.dumps(pack(point))))), step) == [0, 1]


def test_a_deleted_file_that_is_open_must_fit_too(sandbox):
    box = sandbox()
    value(box, "import os; f = open('f', 'w+b', 0); f.write(b'x' * 99_999); os.remove('f')")
    with box.fork() as twin:
        point = twin.snapshot()
    with pytest.raises(PolicyError, match="it needs disk = "):
        sandbox(start=point, disk="64K")
    assert value(sandbox(start=point, disk="128K"), "f.seek(0); len(f.read())") == 99_999


def test_what_is_closed_no_longer_holds_its_snapshot(sandbox):
    box = sandbox()
    value(box, "n = 1")
    point = box.snapshot()
    layer = weakref.ref(state_of(point).memory.layers[-1])
    users = [box, box.fork(), Pool(start=point, size=1)]
    for each in users:
        each.close()
    del point
    assert layer() is None
