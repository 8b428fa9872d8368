"""The wheel's build step: make the guests, so that no binary is committed."""

import os
import platform
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Nothing in the wheel links to the C library. wasmtime's library, which runs the guests, does, and
# needs this release of glibc, whatever its own wheel's tag says.
_PLATFORM = "manylinux_2_28"
# Not in pyproject.toml, where pip would try to compile them on musl before we could say why not.
_GUEST_TOOLS = ["componentize-py==0.25.1", "pyseccomp>=0.1.2", "tzdata", "wasmtime>=51,<52"]
_ON_MUSL = (
    "fumehood needs glibc 2.28 or later, and this Python was built for another C library, such as "
    "Alpine's musl. componentize-py and google-re2, which it depends on, publish no wheels for "
    "that. Use an image with glibc, such as python:3-slim."
)


class GuestsHook(BuildHookInterface[Any]):
    """Off Linux it does nothing: only the client, and the commands that read files, work there."""

    def dependencies(self) -> list[str]:
        if sys.platform != "linux":
            return []
        if not _has_glibc():
            raise SystemExit(_ON_MUSL)
        return _GUEST_TOOLS

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not self.dependencies():
            return
        sys.path.insert(0, self.root)
        from guests.builder import build_all

        build_all()
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{_PLATFORM}_{platform.machine()}"
        build_data["artifacts"].append("/src/fumehood/sandbox/_built/*")


def _has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (ValueError, OSError):
        return False
