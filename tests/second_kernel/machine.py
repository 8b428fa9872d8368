"""What only the machine of .ci/second-kernel can show. Its name keeps it out of every other run."""

import os

from fumehood import Policy, Sandbox, run
from fumehood.sandbox.tiers.native.processes import usable_cgroup
from tests.sandbox.test_usage import CROWD

DELEGATED = os.environ["FUMEHOOD_CGROUP"]


def test_the_machine_is_what_the_manual_says():
    """Otherwise the tests of cgroups would only skip."""
    assert os.uname().release.startswith("6.1.")
    assert os.geteuid() != 0
    assert os.listdir("/sys/class/net") == ["lo"]
    assert os.path.exists(f"{DELEGATED}/cgroup.controllers")
    assert usable_cgroup()["memory"] == DELEGATED


def test_no_wall_is_missing_and_no_limit_is_polled():
    wasm, native = (run("1", Policy(timeout=300), tier=tier) for tier in ("wasm", "native"))
    assert {"landlock", "seccomp", "user-namespace"} <= set(wasm.walls)
    assert {"landlock", "seccomp", "user-namespace", "cgroups"} <= set(native.walls)
    assert wasm.approximate == native.approximate == []


def test_the_kernel_holds_a_share_of_the_processors():
    result = run(CROWD, Policy(timeout=300, cpus=0.25, cpu_time=3), tier="native")
    assert result.stopped_by == "cpu_time"
    assert result.cpu_time < 0.25 * result.duration + 0.25
    assert "cpus" not in result.approximate


def test_a_peak_below_an_earlier_one_is_still_the_runs_own():
    """This kernel cannot reset `memory.peak`. The second is sampled, so it has to last."""
    hold = "import time; held = b'x' * {}; time.sleep(1); del held"
    with Sandbox(Policy(timeout=300), tier="native") as box:
        peaks = [box.run(hold.format(size)).peak_memory for size in (120_000_000, 60_000_000)]
    assert 120_000_000 < peaks[0] < 160_000_000
    assert 60_000_000 < peaks[1] < 100_000_000
