"""The daemon under a fuzzer, a load and the probes."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bench.measuring import UNDER_ANY_LOAD, measure, need, verdicts
from tests.server.daemons import Served

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)
# A made-up id would stop most requests at the door, so those go to a real session.
CONFIGURATION = """\
[parameters]
"path.id" = "{session}"
"""
# Each session leaves a copy of its worker's pidfd: the kind that the benchmark has to tell apart.
LEAK = """\
import os
from fumehood.server.service import Service

def leaking(self, order, start=Service.start):
    box = start(self, order)
    os.dup(box.worker.handles[0])
    return box

Service.start = leaking
"""


def test_schemathesis_finds_no_server_error(tmp_path):
    pytest.importorskip("schemathesis")
    with Served("--timeout", 10) as daemon:
        session = daemon.open()
        configuration = CONFIGURATION.format(session=session.rpartition("/")[2])
        (tmp_path / "schemathesis.toml").write_text(configuration)
        done = subprocess.run(
            [
                *(sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()"),
                *("run", f"{daemon.url}/openapi.json", "--checks", CHECKS),
                *("--header", f"Authorization: Bearer {daemon.token}"),
                *("--exclude-method", "DELETE", "--phases", "examples,coverage,fuzzing"),
                *("--exclude-operation-id", "listen"),  # Its answer lasts as long as the session.
                *("--exclude-path-regex", "[{](job|connection)[}]"),  # The session can have none.
                *("--max-examples", "25", "--generation-deterministic"),
                *("--suppress-health-check", "all", "--request-timeout", "120"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert daemon.metric("fumehood_runs_total") > 20
        assert daemon.errors() == ""


@pytest.mark.parametrize(
    "command",
    [
        "daemon_leaks.py --clients 8 --seconds 2 --sessions 20",
        "daemon_load.py --spell all --seconds 3 --untimed",
    ],
)
def test_a_small_load_with_hostile_clients(command):
    for module in ("psutil", "fastapi"):
        pytest.importorskip(module)
    script, *flags = command.split()
    done = subprocess.run(
        [sys.executable, BENCHMARKS / script, *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_count_of_descriptors_shows_a_leak_of_one_a_session_exactly(tmp_path):
    pytest.importorskip("psutil")
    leaks = runpy.run_path(str(BENCHMARKS / "daemon_leaks.py"))
    (tmp_path / "sitecustomize.py").write_text(LEAK)
    with Served("--timeout", 120, env={"PYTHONPATH": str(tmp_path)}) as daemon:
        before = leaks["at_rest"](daemon)
        leaks["idle_sessions"](daemon, 3)
        after = leaks["at_rest"](daemon)
    assert (after.descriptors - before.descriptors, after.processes) == (3, before.processes)


def test_the_backend_passes_every_probe():
    found = verdicts(measure([need("fumehood-daemon")], UNDER_ANY_LOAD), "fumehood-daemon")
    assert found == dict.fromkeys(UNDER_ANY_LOAD, "pass")
