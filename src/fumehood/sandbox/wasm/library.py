"""Finds the installed wasmtime's C library, without importing its Python package."""

import os
import sys

from fumehood.sandbox.errors import SandboxError

# wasmtime keeps its C layouts within a major release. Add one only once the tests of the thin
# binding pass against it, and widen the range in pyproject.toml to match.
TESTED_MAJORS = ("51",)

_found: list[tuple[str, str]] = []


def installed() -> tuple[str, str]:
    """The library's path and version."""
    if not _found:
        _found.append(_find())
    return _found[0]


def _find() -> tuple[str, str]:
    wanted = f"pip install 'wasmtime=={TESTED_MAJORS[-1]}.*'"
    # An empty entry is the working folder, which is no place to load native code from.
    for folder in filter(None, sys.path):
        path = os.path.join(folder, "wasmtime", f"linux-{os.uname().machine}", "_libwasmtime.so")
        if not os.path.isfile(path):
            continue
        versions = [
            name.removeprefix("wasmtime-").removesuffix(".dist-info")
            for name in os.listdir(folder)
            if name.startswith("wasmtime-") and name.endswith(".dist-info")
        ]
        if len(versions) != 1 or versions[0].split(".")[0] not in TESTED_MAJORS:
            raise SandboxError(
                f"this fumehood was not tested with the wasmtime in {folder} "
                f"({', '.join(versions) or 'version unknown'}). Upgrade fumehood, or run: {wanted}"
            )
        return os.path.abspath(path), versions[0]
    raise SandboxError(f"wasmtime is not installed for this machine. Run: {wanted}")
