"""The quota on a mount that is too large to walk for every run."""

import os
import shutil
import time

import pytest

from fumehood import Policy, Sandbox
from fumehood._base import tree

FILES = 3000
WRITE = "for n in range({}): open(f'/out/new{{n}}', 'wb').write(bytes({}))\n"
LINGER = "import time; time.sleep(600)"


@pytest.fixture(params=["wasm", "native"])
def box(request, tmp_path):
    if request.param == "native" and not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    for number in range(FILES):
        (tmp_path / str(number)).touch()
    policy = Policy(disk="4M", files=200, timeout=300, mounts=f"{tmp_path}:/out:rw")
    with Sandbox(policy, tier=request.param) as box:
        yield box


def test_a_run_that_does_nothing_walks_next_to_nothing(box, monkeypatch):
    visited, walk, room = [], tree.walk, os.statvfs("/")
    supervisor = box._session._slot.supervisor
    monkeypatch.setattr(tree, "walk", lambda top: (visited.append(1) or e for e in walk(top)))
    # Neither the time that a busy machine takes, nor what others write to its disk, is the run's.
    monkeypatch.setattr(supervisor, "_look", supervisor.renew_lease)
    monkeypatch.setattr(os, "statvfs", lambda _: room)
    monkeypatch.setattr("fumehood.sandbox.supervisor.limits._LEASE_SECONDS", 300)
    for _ in range(2):
        assert box.run("open('/out/1').read()").session_alive
    assert 0 < len(visited) < FILES / 3


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        (WRITE.format(20, 1 << 20), "disk"),
        (WRITE.format(2000, 0) + LINGER, "files"),
        ("for n in range(20): open(f'/out/{n}', 'ab').write(bytes(1 << 20))", "disk"),
        ("for n in range(20): open(f'/out/new{n}', 'wb').truncate(1 << 20)\n" + LINGER, "disk"),
        ("import os\nfor n in range(900): os.link('/out/0', f'/out/new{n}')\n" + LINGER, "files"),
    ],
    ids=["new files", "empty files", "old files", "sparse files", "hard links"],
)
def test_it_is_still_held(box, code, limit):
    assert box.run(code).stopped_by == limit


def test_many_short_runs_add_up(box):
    code = "with open(f'/out/new{n}', 'wb') as file: file.write(bytes(1 << 20))"
    stopped = next(n for n in range(20) if box.run(code, inputs={"n": n}).stopped_by)
    assert 4 <= stopped <= 5


def test_the_hosts_files_and_writing_in_place_are_free(box, tmp_path):
    (tmp_path / "large").write_bytes(bytes(3 << 20))
    rewrite = "with open('/out/large', 'r+b') as file: file.write(bytes(3 << 20))"
    for number in range(4):
        (tmp_path / f"hosts{number}").write_bytes(bytes(8 << 20))
        time.sleep(0.02)  # Files are dated by a clock that ticks every few milliseconds.
        assert box.run(rewrite).ok


def test_what_a_guest_deletes_is_given_back(box, tmp_path):
    for number in range(4):
        (tmp_path / f"hosts{number}").write_bytes(bytes(8 << 20))
        time.sleep(0.02)
        assert box.run("with open('/out/new', 'wb') as file: file.write(bytes(1 << 20))").ok
        assert box.run("with open('/out/next', 'wb') as file: file.write(bytes(1 << 20))").ok
        assert box.run("import os; os.replace('/out/next', '/out/new')").ok


def test_moving_a_large_file_of_the_hosts_is_free(box, tmp_path, monkeypatch):
    (tmp_path / "large").write_bytes(bytes(8 << 20))
    room = os.statvfs(tmp_path)
    monkeypatch.setattr(os, "statvfs", lambda _: room)  # As if nobody else used the disk.
    code = "import os; os.rename('/out/large', '/out/moved')\n"
    code += "for _ in range(9): open('/tmp/other', 'wb').write(bytes(1 << 20))"
    for _ in range(FILES // 200):
        assert box.run(code).ok
        code = "1"


def test_sparse_files_from_short_runs_are_found(box):
    code = "with open(f'/out/new{n}', 'wb') as file: file.truncate(3 << 20)"
    assert any(box.run(code, inputs={"n": n}).stopped_by for n in range(2 * FILES // 200))


@pytest.mark.parametrize("others", [0, 400])
def test_what_the_host_deletes_does_not_enlarge_the_quota(tmp_path, others):
    for number in range(others):
        (tmp_path / str(number)).touch()
    (tmp_path / "hosts").write_bytes(bytes(30 << 20))
    with Sandbox(Policy(disk="4M", mounts=f"{tmp_path}:/out:rw")) as box:
        assert all(box.run("1").ok for _ in range(3))
        (tmp_path / "hosts").unlink()
        assert box.run(WRITE.format(20, 1 << 20)).stopped_by == "disk"
