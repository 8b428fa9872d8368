"""How `make` divides the tests."""

import os
import subprocess
import time
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


def test_every_file_of_the_fast_lane_exists():
    names = [line for line in (TESTS / "fast.txt").read_text().splitlines() if line[0] != "#"]
    assert names and [name for name in names if not (TESTS / name).is_file()] == []


@pytest.mark.parametrize(
    ("statuses", "passes"),
    [("0 5 5", True), ("5 5 0", True), ("5 5 5", False), ("1 0 0", False), ("0 4 5", False)],
)
def test_make_test_fails_if_a_lane_fails_or_none_selects_a_test(tmp_path, statuses, passes):
    (tmp_path / "statuses").write_text(statuses.replace(" ", "\n") + "\n")
    (fake := tmp_path / ".venv/bin/pytest").parent.mkdir(parents=True)
    fake.write_text("#!/bin/sh\nread status < statuses; sed -i 1d statuses; exit $status\n")
    fake.chmod(0o755)
    make = ["make", "-f", TESTS.parent / "Makefile", "-o", ".venv/installed-test", "test"]
    done = subprocess.run(make, cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}, capture_output=True)
    assert (done.returncode == 0, (tmp_path / "statuses").read_text()) == (passes, "")


@pytest.mark.parametrize("value", [os.urandom(8), time.strftime("expires = %Y-%m-%d")])
def test_an_id_does_not_change_with_chance_or_the_date(request, value):
    assert request.node.callspec.id in ("value0", "value1")
