import os
import subprocess

import pytest

from tests.sandbox.support import COMMAND


@pytest.fixture(params=["", "1"], ids=["buffered", "unbuffered"])
def with_full(request, tmp_path):
    def run(stream, *argv):
        env = os.environ | {"PYTHONUNBUFFERED": request.param}
        with open("/dev/full", "w") as full:
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: full}
            return subprocess.run([*COMMAND, *argv], cwd=tmp_path, env=env, text=True, **streams)

    return run


@pytest.mark.parametrize("argv", [["--version"], ["engine", "firecracker", "1.15.0"]])
def test_output_that_cannot_be_written_is_an_error_and_no_verdict(with_full, argv):
    done = with_full("stdout", *argv)
    assert done.returncode == 2
    assert done.stderr == "fumehood: cannot write its output: No space left on device\n"


@pytest.mark.parametrize(("command", "status"), [("check", 2), ("run", 125)])
def test_an_error_keeps_its_status_when_it_cannot_be_shown(with_full, command, status):
    assert with_full("stderr", command, "--no-such-flag").returncode == status


def test_a_batch_outlives_its_log(with_full, tmp_path):
    (tmp_path / "tasks").write_text('{"id": 1, "code": "1", "lang": "x"}\n{"id": 2, "code": "2"}\n')
    assert with_full("stderr", "batch", "tasks", "--output", "results").returncode == 0
    assert len((tmp_path / "results").read_text().splitlines()) == 2
