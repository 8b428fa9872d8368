import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def bubblewrap():
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")


@pytest.fixture
def example(tmp_path):
    def run(name):
        quiet = {
            "HF_HUB_OFFLINE": "1",
            "LANGSMITH_TRACING": "false",
            "XDG_DATA_HOME": str(tmp_path),
        }
        done = subprocess.run(
            [sys.executable, EXAMPLES / name],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | quiet,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
