"""The wheel's build step: make the guests, so that no binary is committed."""

import platform
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GuestsHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            return  # Only the commands that read results and repositories work there.
        sys.path.insert(0, self.root)
        from guests.builder import build_all

        build_all()
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
        build_data["artifacts"].append("/src/fumehood/sandbox/_built/*")
