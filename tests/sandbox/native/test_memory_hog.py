"""Which process is killed where memory is polled. /proc is made up, and no signal is sent."""

import os
import signal

import pytest

from fumehood.sandbox.tiers.native.jobs import memory_hog

LIMIT = 100


@pytest.mark.parametrize(
    ("processes", "killed"),
    [
        pytest.param([(20, 20, "job"), (90, 90, "job")], ["1"], id="one holds most"),
        pytest.param([(30, 30, "a"), (30, 30, "b"), (45, 45, "c")], ["2"], id="among servers"),
        pytest.param([(20, 20, "job"), (0, 0, "job")], [], id="it has just ended"),
        pytest.param([(40, 40, "job")] * 3, [], id="none holds most"),
        pytest.param([(110, 110, "job"), (200, 200, "job")], [], id="the rest is too much"),
        pytest.param([(90, 5, "job"), (20, 5, "job")], [], id="its forks share it"),
        pytest.param([(90, 90, "run"), (20, 20, "job")], [], id="it is no job's"),
    ],
)
def test_only_the_process_to_blame_is_killed(tmp_path, monkeypatch, processes, killed):
    def folder(name, share, private, owner):
        (path := tmp_path / str(name)).mkdir()
        (path / "smaps_rollup").write_text(f"Pss_Anon: {share} kB\nPrivate_Dirty: {private} kB\n")
        (path / "limits").write_text(f"Max resident set {owner}\n")
        return str(path)

    def note(handle, _):
        seen.append(os.path.basename(os.readlink(f"/proc/self/fd/{handle}")))

    seen = []
    monkeypatch.setattr(signal, "pidfd_send_signal", note, raising=False)
    folders = [folder(number, *each) for number, each in enumerate(processes)]
    assert memory_hog.kill_hog(folders, folder("executor", 1, 1, "run"), LIMIT << 10) == bool(seen)
    assert seen == killed
