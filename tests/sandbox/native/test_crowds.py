"""A guest with many busy processes leaves time for its neighbours."""

import os

import pytest

from fumehood.sandbox.tiers.native import processes
from tests.sandbox.support import in_background
from tests.waiting import wait_until


def test_a_cgroup_weighs_all_of_a_guests_sessions_as_one(native):
    if "cpu" not in processes.usable_cgroup():
        pytest.skip("this user may make no cgroup")
    box = native()
    worker = box._session.worker
    assert os.path.isdir(worker.spec.cgroup(worker.pid)["cpu"])


@pytest.mark.parametrize("others_wait", [True, False])
def test_without_one_a_crowd_is_paused_while_others_wait(native, monkeypatch, others_wait):
    looks = []
    monkeypatch.setenv("FUMEHOOD_CGROUP", "")
    monkeypatch.setattr(processes, "_CROWD", 1.5 / len(os.sched_getaffinity(0)))
    monkeypatch.setattr(
        processes, "_others_are_ready", lambda n: looks.append(n) or others_wait or n < 2
    )
    box = native()
    # A stopped process hears SIGCONT as it goes on. The lease alone may pause it under load.
    spin = "setsid sh -c 'trap \"touch paused\" CONT; until [ -e end ]; do :; done' & "
    result = in_background(lambda: box.exec(["sh", "-c", spin * 2 + "wait"]))
    assert wait_until(lambda: looks.count(2) > 2 or (others_wait and 2 in looks))
    if others_wait:
        assert wait_until(lambda: "paused" in str(box.list_files()))
    else:
        assert not box._session.tier._processes.gives_way()
    box.put_file("end", "")
    assert result.result().ok
