"""One worker for several sandboxes: what each of them finds, and when the worker is replaced."""

import gc
import json
import os
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import fumehood
from fumehood import FileError, Policy, Pool, Sandbox, SandboxError
from fumehood.sandbox.api.pools import Pools
from fumehood.sandbox.api.sandbox import sandbox_of
from fumehood.sandbox.snapshots.memory import WorkerMemory
from fumehood.sandbox.supervisor import reuse
from tests.bench.measuring import measure, need, verdicts
from tests.sandbox.support import fumehood as command
from tests.sandbox.support import (
    gone,
    in_background,
    launcher_without,
    needs_namespaces,
    running,
    status_of,
)
from tests.waiting import PATIENCE, wait_until


@contextmanager
def one_worker(policy=None, language="python", most=100, **options):
    """Gives a function that makes sandboxes. No spare is started, so they share a worker."""
    pools = Pools(policy, 1, most, **options)
    try:
        yield lambda: sandbox_of(pools.session("wasm", language))
    finally:
        pools.close()


def pid_of(box):
    return box._session.worker.pid


def memory_of(box):
    worker = box._session.worker
    size = WorkerMemory(worker.pid, worker.memory_address, None)._measure()
    with open(f"/proc/{worker.pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, worker.memory_address)


LEAVE = {
    "python": "import builtins, os, json, sys; builtins.left = json.left = os.environ['LEFT'] = 'x'"
    "\nos.makedirs('a/b'); os.chdir('a'); kept = open('b/c', 'w'); os.utime('/tmp', (7, 7))"
    "\nsys.stdout = None",
    "javascript": "globalThis.left = Object.prototype.left = process.env.LEFT = 'x';"
    "require('fs').writeFileSync('/tmp/a', 'x'); process.stdout.write('no newline')",
}
LOOK = {
    "python": "import builtins, os, json; print(hasattr(builtins, 'left'), hasattr(json, 'left'),"
    "os.environ.get('LEFT'), os.listdir('/tmp'), os.getcwd(), os.stat('/tmp').st_mtime == 7)",
    "javascript": "console.log(globalThis.left, process.env.LEFT, require('fs').readdirSync('.'))",
}


@pytest.mark.parametrize("language", LEAVE)
def test_nothing_passes_to_the_next_sandbox(language):
    fresh = fumehood.run(LOOK[language], language=language)
    with one_worker(language=language) as new:
        with new() as first:
            assert first.run(LEAVE[language]).ok
            pid = pid_of(first)
        with new() as second:
            result = second.run(LOOK[language])
            assert pid_of(second) == pid
    assert (result.ok, result.stdout, result.stderr) == (True, fresh.stdout, "")
    assert (result.reused_worker, fresh.reused_worker) == (True, False)


@pytest.mark.parametrize(
    "code",
    [
        "x = [str(i) * 9 for i in range(2000)]",
        "x = b'A' * (60 << 20)",
        "import gc; gc.unfreeze(); gc.collect()",
    ],
    ids=["few pages", "a memory that grows", "scattered pages"],
)
def test_a_reused_workers_memory_is_pristine_to_the_byte(code, monkeypatch):
    # The warm-up writes a seed and the time, so without it every byte can be compared.
    monkeypatch.setattr("fumehood.sandbox.api.pools._is_keeping_up", lambda warm: False)
    with one_worker() as new:
        with new() as box:
            pid, pristine = pid_of(box), memory_of(box)
            assert box.run(code).ok
            assert memory_of(box) != pristine
        for _ in range(3):
            with new() as box:
                assert pid_of(box) == pid
                is_pristine = memory_of(box) == pristine
                assert is_pristine
                assert box.run(code).ok


def test_each_sandbox_has_randomness_of_its_own():
    with one_worker() as new:
        drawn = set()
        for _ in range(4):
            with new() as box:
                drawn.update(box.run("import random, os; [random.random(), os.urandom(8)]").value)
    assert len(drawn) == 8


def test_handles_are_fresh():
    code = "import os\nfor n in range(100):\n    os.open(str(n), os.O_CREAT | os.O_WRONLY)"
    with one_worker() as new:
        counts = []
        for _ in range(6):  # Together they open more than a worker may hold.
            with new() as box:
                counts.append((pid_of(box), len(os.listdir(f"/proc/{pid_of(box)}/fd"))))
                assert box.run(code).ok
    assert len(set(counts[1:])) == 1


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "x = bytearray(1 << 30)",
        "while True: print('x' * 9999)",
        "import os; os._exit(0)",
        "'x' * (8 << 20)",
    ],
)
def test_a_worker_is_replaced_after_an_abnormal_end(code):
    with one_worker(Policy(timeout=1, output="64K")) as new:
        with new() as box:
            pid = pid_of(box)
            box.run(code)
            if box.alive:
                box.run("1")
        with new() as box:
            assert pid_of(box) != pid
    assert gone(pid)


def test_a_worker_is_replaced_if_it_is_closed_in_a_run_or_killed():
    with one_worker() as new:
        box = new()
        pids = [pid_of(box)]
        run = running(box)
        box.close()
        run.result()
        with new() as box:
            pids.append(pid_of(box))
        os.kill(pids[-1], signal.SIGKILL)
        wait_until(lambda: gone(pids[-1]))
        with new() as box:
            assert box.run("1 + 1").value == 2
            assert len({*pids, pid_of(box)}) == 3


def test_a_worker_serves_at_most_n_sandboxes():
    with one_worker(most=3) as new:
        pids = []
        for code in ["1", "1 / 0", "raise SystemExit(3)", "1"]:
            with new() as box:
                box.run(code)
                pids.append(pid_of(box))
    assert pids[0] == pids[1] == pids[2] != pids[3]


@pytest.mark.parametrize("left", ["output", "file"])
def test_a_worker_that_is_not_clean_is_replaced(left, monkeypatch):
    with one_worker() as new:
        with new() as box:
            pid = pid_of(box)
            if left == "file":
                box.put_file("left", "x")
                monkeypatch.setattr(reuse.tree, "empty", lambda folder: None)
            else:
                Path(f"/proc/{pid}/fd/1").write_text("left")
        monkeypatch.undo()
        with new() as box:
            assert pid_of(box) != pid
            assert (box.run("print(1)").stdout, box.list_files()) == ("1\n", [])


def test_a_closed_sandbox_cannot_reach_the_next():
    with one_worker() as new:
        with new() as first:
            pid, files = pid_of(first), first._session.files
        with new() as second:
            second.put_file("mine", "x")
            first.cancel()
            first.close()
            first._session.end("again")
            with pytest.raises(FileError):
                files.get("mine")
            with pytest.raises(SandboxError):
                first.run("1")
            assert (first.alive, second.run("1 + 1").value, pid_of(second)) == (False, 2, pid)


def test_a_worker_is_not_passed_on_while_its_files_are_open():
    with one_worker() as new:
        box = new()
        pid = pid_of(box)
        with box._session.files._locate("late", "write"):
            box.close()
        with new() as box:
            assert pid_of(box) != pid


@needs_namespaces
def test_a_reused_worker_has_the_same_walls_and_no_writable_host_file():
    with one_worker() as new:
        new().close()
        with new() as box:
            assert box.run("1").walls == fumehood.run("1").walls
            pid = pid_of(box)
            for thread in os.listdir(f"/proc/{pid}/task"):
                status = status_of(pid, thread)
                assert (int(status["Seccomp"]), int(status["CapEff"], 16)) == (2, 0)
            opened = Path(f"/proc/{pid}/fd").iterdir()
            (compiled,) = [each for each in opened if each.readlink().suffix == ".cwasm"]
            assert os.statvfs(compiled).f_flag & os.ST_RDONLY


def test_limits_hold_in_a_reused_worker():
    with one_worker(Policy(memory="64M", timeout=20, cpu_time=10)) as new:
        for _ in range(3):  # Each may use nearly all, and is measured alone.
            with new() as box:
                pid, idle = pid_of(box), box.run("1")
                assert box.run("x = b'x' * (30 << 20)").peak_memory > idle.peak_memory + (20 << 20)
        with new() as box:
            assert (box.run("x = b'x' * (60 << 20)").status, pid_of(box)) == ("memory", pid)


def test_the_last_sandboxs_deadline_and_lease_end_with_it(tmp_path):
    policy = Policy(timeout=2, mounts=[{"host": tmp_path, "guest": "/out", "writable": True}])
    with one_worker(policy) as new:
        box = new()
        pid = pid_of(box)
        box._session.execute_last(fumehood.sandbox.work.Program("open('/out/a', 'w').write('1')"))
        fumehood.run("import time; time.sleep(2.3)")
        with new() as box:
            assert (box.run("open('/out/a').read()").value, pid_of(box)) == ("1", pid)


def test_snapshots_work_in_and_from_reused_workers():
    with one_worker(Policy(recover=True)) as new:
        new().close()
        with new() as box:
            box.run("x = list(range(500_000)); log = open('log', 'w+')")
            assert box.run("import os; x = 0; os._exit(1)").recovered
            point = box.snapshot()
    with one_worker(snapshot=point) as new:
        pids = set()
        for _ in range(3):
            with new() as box:
                code = "x.append(1); log.write('a'); log.seek(0); [len(x), log.read()]"
                assert box.run(code).value == [500_001, "a"]
                pids.add(pid_of(box))
                with box.fork() as twin:
                    result = twin.run("len(x)")
                    assert (result.value, result.reused_worker) == (500_001, False)
    assert len(pids) == 1


def test_a_run_that_was_undone_still_says_that_its_worker_was_reused():
    with one_worker(Policy(recover=True)) as new, new() as box:
        result = box.run("import os; os._exit(1)")
    assert (result.recovered, result.reused_worker) == (True, True)


def test_it_works_without_namespaces(monkeypatch):
    launcher = launcher_without("namespaces")
    monkeypatch.setattr("fumehood.sandbox.api.pools.launcher", launcher)
    monkeypatch.setattr(reuse.Worker.__init__, "__defaults__", (launcher,))
    with one_worker() as new:
        with new() as box:
            assert "user-namespace" not in box.run(LEAVE["python"]).walls
            pid = pid_of(box)
        with new() as box:
            assert (box.run("import os; os.listdir('/tmp')").value, pid_of(box)) == ([], pid)
    launcher.stop()


def test_it_works_for_an_ordinary_user(ordinary_user):
    script = """
        from fumehood.sandbox.api.pools import Pools
        from fumehood.sandbox.api.sandbox import sandbox_of
        pools, seen = Pools(None, 1, 9), []
        for _ in range(3):
            with sandbox_of(pools.session("wasm", "python")) as box:
                found = box.run("import os; was = os.listdir(); os.makedirs('a/b'); was").value
                seen.append([box._session.worker.served, found])
        report(seen)
    """
    assert ordinary_user.python(script) == [[0, []], [1, []], [2, []]]


def test_threads_share_a_pool_and_get_their_own_answers():
    code = "import os; print(n); open(str(n), 'w').close(); os.listdir('/tmp')"
    with Pool(size=2, reuse=7) as pool, ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: pool.run(code, inputs={"n": n}), range(60)))
    assert [(each.stdout, each.value) for each in results] == [
        (f"{n}\n", [str(n)]) for n in range(60)
    ]


def test_a_forgotten_pool_ends_its_workers():
    pool = Pool(size=1, reuse=9)
    with pool.sandbox() as box:
        pid = pid_of(box)
    pool.run("1")
    reference = weakref.ref(pool._turnover.pools)
    del pool, box
    wait_until(lambda: (gc.collect(), reference() is None)[1])
    wait_until(lambda: gone(pid))


def test_the_collector_may_close_a_sandbox_while_the_pool_is_refilled():
    def stream(pool):
        with pool.sandbox() as box:
            yield pid_of(box)

    def abandon():
        with Pool(size=1, reuse=9) as pool:
            pid = next(abandoned := stream(pool))
            with pool._turnover.pools._lock:
                del abandoned
            return pid, pool.run("1 + 1").value

    pid, value = in_background(abandon).result(PATIENCE)
    assert value == 2
    wait_until(lambda: gone(pid))


@pytest.mark.parametrize("options", [{"reuse": 0}, {"reuse": "2"}, {"reuse": 2, "tier": "native"}])
def test_a_bad_reuse_is_refused(options):
    with pytest.raises(SandboxError, match="reuse is"):
        Pool(**options)


def test_a_batch_can_reuse_workers(tmp_path):
    tasks, output, setup = (tmp_path / name for name in ("tasks", "results", "setup.py"))
    setup.write_text("seen = []")
    lines = [json.dumps({"id": n, "code": f"seen.append({n}); seen"}) for n in range(12)]
    tasks.write_text("\n".join(lines))
    done = command("batch", tasks, "--output", output, "--reuse", "5", "--setup", setup)
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in output.read_text().splitlines()]
    assert sorted((each["value"], each["reused_worker"]) for each in results) == [
        ([n], True) for n in range(12)
    ]


def test_a_plain_sandbox_is_never_reused():
    with Sandbox() as box:
        pid = pid_of(box)
    assert gone(pid)


def test_it_passes_the_probes_of_what_one_sandbox_leaves_to_another(monkeypatch):
    passed_on, renew = [], reuse.ReusableWorker._clear
    monkeypatch.setattr(
        reuse.ReusableWorker, "_clear", lambda *given: (passed_on.append(1), renew(*given))
    )
    probes = ["happy-path", "reuse", "neighbours"]
    found = verdicts(measure([need("fumehood-reuse")], probes), "fumehood-reuse")
    assert found == dict.fromkeys(probes, "pass")
    assert passed_on
