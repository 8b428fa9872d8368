"""Builds the Python guest with componentize-py."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import tzdata

from guests.builder import GUESTS, component, python_patches, wasm_binary, wasm_edit

_SOURCE = GUESTS / "python"


def build() -> None:
    recipe = map(
        Path, (__file__, python_patches.__file__, wasm_binary.__file__, wasm_edit.__file__)
    )
    toolchain = f"{version('componentize-py')} {version('tzdata')}"
    component.install("python", [*_SOURCE.rglob("*.py"), *recipe], toolchain, _componentize)


def _componentize(scratch: Path) -> bytes:
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_SOURCE, scratch / "guest", ignore=no_caches)
    shutil.copytree(Path(tzdata.__file__).parent, scratch / "guest/tzdata", ignore=no_caches)
    # componentize-py mounts the site-packages of this environment, or else the builder's own.
    (scratch / "empty/lib/site-packages").mkdir(parents=True)
    subprocess.run(
        [
            *(sys.executable, "-c", "import componentize_py; componentize_py.script()"),
            *("--quiet", "--wit-path", str(GUESTS / "world.wit"), "--world", "guest"),
            *("componentize", "_fumehood_app", "--python-path", "guest", "--output", "guest.wasm"),
        ],
        cwd=scratch,
        env=os.environ | {"VIRTUAL_ENV": str(scratch / "empty")},
        check=True,
    )
    return python_patches.apply((scratch / "guest.wasm").read_bytes())
