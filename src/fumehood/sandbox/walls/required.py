"""The walls without which a sandbox refuses to start."""

from __future__ import annotations

from fumehood.sandbox.process.frames import StartFailure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def required(wall: str, apply: Callable[[], None], spec: dict[str, Any]) -> list[str]:
    """`[wall]` if it went up, and nothing if the spec lets the sandbox go without it."""
    if wall in spec["without"]:
        return []
    try:
        apply()
    except OSError as error:
        if spec["unsafe"]:
            return []
        raise StartFailure(wall, error.strerror) from None
    return [wall]
