"""Builds the Python guest with componentize-py."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from guests.builder import GUESTS, component

_SOURCE = GUESTS / "python"


def build() -> None:
    component.install("python", _SOURCE.rglob("*.py"), version("componentize-py"), _componentize)


def _componentize(scratch: Path) -> bytes:
    shutil.copytree(_SOURCE, scratch / "guest", ignore=shutil.ignore_patterns("__pycache__"))
    # componentize-py mounts the site-packages of this environment, or else the builder's own.
    (scratch / "empty/lib/site-packages").mkdir(parents=True)
    subprocess.run(
        [
            *(sys.executable, "-c", "import componentize_py; componentize_py.script()"),
            *("--quiet", "--wit-path", str(GUESTS / "world.wit"), "--world", "guest"),
            *("componentize", "app", "--python-path", "guest", "--output", "guest.wasm"),
        ],
        cwd=scratch,
        env=os.environ | {"VIRTUAL_ENV": str(scratch / "empty")},
        check=True,
    )
    return (scratch / "guest.wasm").read_bytes()
