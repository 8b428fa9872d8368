"""A session's worker, and all that differs between the tiers once it has started."""

from __future__ import annotations

import os

from fumehood._base.errors import suggestion
from fumehood.sandbox import startup
from fumehood.sandbox.errors import SandboxError, require_linux
from fumehood.sandbox.request import Program
from fumehood.sandbox.supervisor import Supervision
from fumehood.sandbox.wasm import tier as wasm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fumehood.sandbox.command import Command
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.process.worker import Worker
    from fumehood.sandbox.quota import Quota

_TIERS = ("wasm", "native")


class Driver:
    """Drives the WebAssembly tier. The native tier's driver extends it."""

    tier: startup.Tier = wasm

    def __init__(
        self, policy: Policy, language: str, start: Callable[[dict[str, Any]], Worker]
    ) -> None:
        self._policy, self.language = policy, language
        self.worker = startup.ready(self.tier, start(self.tier.spec(policy, language)))
        # The limits that the supervisor polls, because the kernel does not hold them.
        self.approximate: list[str] = []
        self._attach()
        self._quota: Quota | None = None
        if folders := self.tier.host_folders(self.worker.spec):
            from fumehood.sandbox import quota

            self._quota = quota.Quota(
                folders, self._process_folders, disk=policy.disk, files=policy.files
            )
            self.approximate += ["disk", "files"]

    def _attach(self) -> None:
        """Take hold of whatever else the worker handed over."""

    def _process_folders(self) -> list[str]:
        return [f"/proc/{self.worker.pid}"]

    def encode(self, work: Program | Command, placeholders: dict[str, str], number: int) -> bytes:
        if not isinstance(work, Program):
            raise SandboxError(
                'only the native tier executes programs. Ask for it with tier="native"; '
                "it shares the host's kernel."
            )
        return work.encode(self._policy, placeholders, number)

    def supervision(self, *parts: Any) -> Supervision:
        """`parts` are the run's output, its input and the way to its door."""
        return Supervision(self.worker, self._policy, self._quota, *parts)

    def limits_met(self) -> list[str]:
        """The limits at which the kernel has refused the guest, without a word to us."""
        if self.worker.spec["scratch"]:
            return []
        room = os.fstatvfs(self.worker.folder)
        return [
            name for name, left in (("disk", room.f_bavail), ("files", room.f_favail)) if not left
        ]

    def close(self, *, wait: bool) -> None:
        if wait:
            self.worker.kill()
        self.worker.close()


def driver_of(tier: str) -> type[Driver]:
    require_linux()
    if tier not in _TIERS:
        raise SandboxError(f"{tier!r} is not a tier. {suggestion(tier, _TIERS)}")
    if tier == "wasm":
        return Driver
    from fumehood.sandbox.native.driver import NativeDriver

    return NativeDriver
