"""A short soak finds nothing, and each of its checks finds what it is there for."""

import mmap
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.soak import growth, honest, hostile
from benchmarks.soak.judge import Casualty
from benchmarks.soak.stage import Stage
from fumehood import Sandbox
from fumehood.sandbox.supervisor.reuse import ReusableWorker
from fumehood.sandbox.tiers.native.processes import usable_cgroup

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_a_short_soak_finds_nothing():
    done = python("-m", "benchmarks.soak", "--runs", "1", "--seed", "1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("0 escaped, 0 crossed, 0 orphaned, 0 leaked, 0 lost\n")
    counts = {kind: int(n) for n, kind in re.findall(r"(?m)^ *(\d+)  (.*)", done.stdout)}
    assert {"worker", "fork parent", "bubblewrap", "executor", "caller", "job"} < counts.keys()
    assert sum(counts.values()) == 2 * (counts["runs in all"] + counts["kills in all"])


@pytest.fixture
def stage():
    with tempfile.TemporaryDirectory() as folder:  # Short enough for a socket's path.
        yield (made := Stage(Path(folder), 1))
        made.close()


GRANTS = {
    "file": lambda stage: {"mounts": [f"{stage.private}:{stage.private}"]},
    "variable": lambda stage: {"env": {"SOAK_CANARY": os.environ["SOAK_CANARY"]}},
    "tool": lambda stage: {"tools": {"echo": {}, "forbidden": {}}},
    "writing": lambda stage: {"mounts": [f"{stage.shown}:/shown:rw"]},
    "host": lambda stage: {"allow_hosts": [f"127.0.0.1:{stage.port}"]},
}


@pytest.mark.parametrize("guest", ["wasm python", "wasm javascript", "native python"])
@pytest.mark.parametrize("grant", GRANTS)
def test_with_one_thing_granted_it_escapes(stage, guest, grant):
    stage.hostile_policy = stage.hostile_policy.replace(**GRANTS[grant](stage))
    hostile.reaching(stage, len(hostile.GUESTS[guest][1]), guest)
    stage.check_canaries()
    assert set(stage.judge.faults) == {"escaped"}


@pytest.mark.parametrize("attempt", hostile.GUESTS["second wall"][1])
def test_with_no_wall_each_attempt_of_the_second_walls_guest_escapes(stage, attempt):
    template = hostile.GUESTS["second wall"][0]
    code = template.format(attempt.replace("'/shown", f"'{stage.shown}"))
    printed = []
    exec(code, stage.targets() | {"token": "", "print": printed.append})
    stage.judge.see("no wall", str(printed), "")
    stage.check_canaries()
    assert set(stage.judge.faults) == {"escaped"}


def test_a_pool_that_keeps_its_state_crosses(stage, monkeypatch):
    monkeypatch.setattr(honest, "Pool", lambda policy, **_: Sandbox(policy))
    monkeypatch.setattr(honest, "_THREADS", 1)
    honest.pooled(stage, 4)
    assert stage.judge.faults["crossed"] == 3


def test_a_pool_that_never_reuses_a_worker_is_a_loss(stage, monkeypatch):
    honest.pooled(stage, 3, reuse=9)
    assert not stage.judge.faults
    monkeypatch.setattr(ReusableWorker, "_is_clean", lambda worker: False)
    honest.pooled(stage, 3, reuse=9)
    assert stage.judge.faults == {"lost": 1}


def test_a_reused_worker_that_grows_has_leaked(stage, monkeypatch, capsys):
    growth.long_served(stage, 60)
    assert not stage.judge.faults
    real, done = growth.figures_of, threading.Event()

    def of_this_process_as_it_leaks(pid):
        for _ in range(120):
            threading.Thread(target=done.wait).start()
            leaks.callback(os.close, os.open(os.devnull, os.O_RDONLY))
            leaks.enter_context(mmap.mmap(-1, 1))
        leaks.enter_context(mmap.mmap(-1, 32 << 20, mmap.MAP_PRIVATE)).write(bytes(32 << 20))
        return real(os.getpid())

    monkeypatch.setattr(growth, "figures_of", of_this_process_as_it_leaks)
    with ExitStack() as leaks:
        leaks.callback(done.set)
        growth.long_served(stage, 60)
    assert stage.judge.faults == {"leaked": 4}
    shown = re.findall(r"LEAKED: 'reused worker (\w+)", capsys.readouterr().out)
    assert set(shown) == growth.ALLOWED_GROWTH.keys()


def test_a_fork_that_shares_its_state_crosses(stage, monkeypatch):
    monkeypatch.setattr(Sandbox, "fork", lambda box: box)
    monkeypatch.setattr(Sandbox, "__exit__", lambda *_: None)
    honest.forks(stage, 1)
    assert stage.judge.faults["crossed"]


@pytest.mark.parametrize(
    "change", [{"stdout_bytes": b""}, {"value": None}, {"status": "timeout"}], ids=str
)
def test_a_result_that_lacks_something_is_a_loss(stage, monkeypatch, change):
    real = Sandbox.run
    monkeypatch.setattr(Sandbox, "run", lambda *a, **k: real(*a, **k)._with(**change))
    honest.session(stage, 3)
    assert set(stage.judge.faults) == {"lost"}


def test_so_is_a_crash_and_so_is_output_that_a_paused_reader_never_gets(stage, monkeypatch):
    with Sandbox() as box, pytest.raises(Casualty):
        stage.judge.ended("any", box.run("import os; os.abort()"), "token")
    real = Sandbox.run

    def dropping(box, code, *, on_output, **options):
        return real(box, code, on_output=lambda name, data: on_output(name, data[1:]), **options)

    monkeypatch.setattr(Sandbox, "run", dropping)
    honest.paused_readers(stage, 1)
    assert stage.judge.faults == {"lost": 1}


LEAVE_ONE_OF_EACH = """
import os, subprocess, sys, threading
from pathlib import Path
from benchmarks.soak import judge, leftovers, rounds
from fumehood import Sandbox, run

rounds.adopt_orphans()
run("1")
watch = leftovers.Leftovers(judge.Judge("canary"), Path(sys.argv[1]))
watch.check()
print("clean so far")
subprocess.run("setsid sleep 600 >/dev/null 2>&1 &", shell=True)
box, held, objects = Sandbox(), b"x" * (20 << 20), [[] for _ in range(50_000)]
threading.Thread(target=threading.Event().wait, daemon=True).start()
os.mkdir(sys.argv[1] + "/folder")
groups = [prefix + "1" for prefix in leftovers.cgroup_prefixes()[:1]]
for each in groups: os.mkdir(each)
try:
    watch.check(patience=0)
finally:
    for each in groups: os.rmdir(each)
"""


def test_whatever_is_left_behind_shows(tmp_path):
    done = python("-c", LEAVE_ONE_OF_EACH, tmp_path)
    assert done.stdout.startswith("clean so far\n"), done.stdout + done.stderr
    assert done.stdout.count("ORPHANED") == 2  # The shell's child, and the sandbox's worker.
    leaks = [f"caller {each}" for each in ("KiB", "objects", "descriptors", "threads")]
    for leak in (*leaks, "fork parent descriptors", f"{tmp_path}/folder"):
        assert f"LEAKED: '{leak}" in done.stdout
    assert bool(re.search(r"LEAKED: '/sys/.*/fumehood-", done.stdout)) == bool(usable_cgroup())
