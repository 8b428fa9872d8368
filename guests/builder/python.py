"""Builds the Python guest with componentize-py."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import tzdata

from guests.builder import GUESTS, component, python_patches, snapshot_patches
from guests.builder.wasm_trim import trim

_SOURCE, _SHARED = GUESTS / "python", GUESTS / "shared"


def build() -> None:
    here = Path(__file__).parent
    recipe = [*here.glob("python*.py"), *here.glob("wasm_*.py"), here / "snapshot_patches.py"]
    toolchain = f"{version('componentize-py')} {version('tzdata')}"
    sources = [*_SOURCE.rglob("*.py"), *_SHARED.rglob("*.py"), *recipe]
    component.install("python", sources, toolchain, _componentize)


def _componentize(scratch: Path) -> bytes:
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_SOURCE, scratch / "guest", ignore=no_caches)
    shutil.copytree(_SHARED, scratch / "guest", ignore=no_caches, dirs_exist_ok=True)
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
    patched = python_patches.apply((scratch / "guest.wasm").read_bytes())
    return trim(snapshot_patches.for_python(patched))
