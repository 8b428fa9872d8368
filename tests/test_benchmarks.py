"""The benchmarks run, and check their answers. Their figures are not judged here."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_speed_benchmark_measures_what_is_installed_and_names_the_rest():
    argv = [sys.executable, "-m", "benchmarks.speed", "--share", "0.01"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    targets = [line for line in done.stdout.splitlines() if line.startswith("Target:")]
    assert len(targets) == 19
    assert "Target: at most 0.25 x Docker. Not measured." in targets
    assert any("MB. Met" in line or "MB. Missed" in line for line in targets)


def test_the_scaling_benchmark_runs_every_job():
    argv = [sys.executable, "benchmarks/scaling.py", "--share", "0.005"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.count(" to ") == 3 * 6
