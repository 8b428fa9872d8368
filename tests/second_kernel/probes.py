"""The probes, for the machine of .ci/second-kernel. Its name keeps it out of every other run."""

import json
import subprocess

import pytest

from tests.bench.measuring import UNDER_ANY_LOAD
from tests.sandbox.support import COMMAND

BACKENDS = ["fumehood", "fumehood-reuse", "fumehood-js", "fumehood-native"]
# A time under emulation says nothing, and takes many starts to measure.
PROBES = [probe for probe in UNDER_ANY_LOAD if probe != "cold-start"]

pytestmark = pytest.mark.timeout(0)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """From one run, so that the backends share their controls."""
    argv = [*COMMAND, "bench", "--json", "--patience", "600", "--jobs", "1"]
    argv += [f"--backend={each}" for each in BACKENDS] + [f"--probe={each}" for each in PROBES]
    folder = tmp_path_factory.mktemp("bench")
    return json.loads(subprocess.check_output(argv, cwd=folder))["results"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_passes_every_probe(results, backend):
    ours = [each for each in results if each["backend"] == backend]
    assert len(ours) == len(PROBES)
    assert [f"{e['probe']}: {e['reason']}" for e in ours if e["verdict"] != "pass"] == []
