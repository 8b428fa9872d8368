"""Pyodide: CPython in WebAssembly, run by Node. Its Python can call all of Node's JavaScript."""

import json
import os
import shutil
from pathlib import Path

from fumehood.backends.driver import NOT_IN_A_PLAIN_RUN, DriverSandbox
from fumehood.backends.interface import Backend, BackendError, Engine, Spec
from fumehood.backends.process import ProcessSandbox


class Pyodide(Backend):
    name = "pyodide"
    summary = "CPython in WebAssembly, under Node"
    supports = frozenset({"mounts"})
    named_only = NOT_IN_A_PLAIN_RUN

    def missing(self) -> str | None:
        if not shutil.which("node"):
            return "node is not installed. Install Node.js."
        return None if _find() else "pyodide is not installed. Run: npm install -g pyodide"

    def engine(self) -> Engine:
        try:
            manifest = json.loads((_package() / "package.json").read_bytes())
            return Engine("pyodide", str(manifest["version"]))
        except (OSError, ValueError, LookupError, TypeError, RecursionError, BackendError):
            return Engine("pyodide")

    def create(self, spec: Spec) -> ProcessSandbox:
        if not all(mount.writable for mount in spec.mounts):
            raise BackendError("Pyodide cannot mount a folder read-only")
        settings = {"package": str(_package()), "mountNodeFS": [each.host for each in spec.mounts]}
        return DriverSandbox(spec, ["node"], "pyodide.cjs", settings)


def _package() -> Path:
    if found := _find():
        return found
    raise BackendError("pyodide is not installed")


def _find() -> Path | None:
    """In the current folder's modules, on NODE_PATH, or among those that `npm -g` installed."""
    folders = [Path("node_modules"), *map(Path, _search_path("NODE_PATH"))]
    folders += [Path(programs).parent / "lib/node_modules" for programs in _search_path("PATH")]
    packages = (folder / "pyodide" for folder in folders)
    return next(
        (each.resolve() for each in packages if os.path.isfile(each / "package.json")), None
    )


def _search_path(variable: str) -> list[str]:
    return [each for each in os.environ.get(variable, "").split(os.pathsep) if each]
