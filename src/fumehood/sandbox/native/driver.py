"""A session on the native tier."""

from __future__ import annotations

import marshal
import os

from fumehood.sandbox.command import check_words
from fumehood.sandbox.driver import Driver
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.native import tier
from fumehood.sandbox.native.processes import Processes
from fumehood.sandbox.native.supervision import NativeSupervision
from fumehood.sandbox.request import Program
from fumehood.sandbox.walls import cgroups

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fumehood.sandbox.command import Command


class NativeDriver(Driver):
    tier = tier

    def _attach(self) -> None:
        first, proc, self._listener = self.worker.handles
        os.set_blocking(self._listener, False)
        self._group = cgroups.of_worker(self.worker.spec, self.worker.pid)
        self._processes = Processes(self._policy, first, proc, self._group)
        self.approximate += self._processes.approximate

    def _process_folders(self) -> list[str]:
        return self._processes.folders()

    def encode(self, work: Program | Command, placeholders: dict[str, str], number: int) -> bytes:
        policy = self._policy
        env = self.worker.spec["environment"] | policy.env | placeholders
        job: dict[str, Any]
        if not isinstance(work, Program):
            job = {"argv": work.argv, "env": env | work.env, "cwd": os.path.join("/tmp", work.cwd)}
        elif self.language == "shell":
            job = {"argv": _shell(work), "env": env | _variables(work.inputs), "cwd": "/tmp"}
        else:
            job = {"request": work.encode(policy, placeholders, number), "env": env}
            job |= {"last": work.last, "largest_reply": policy._largest_question}
        check_words(*job.get("argv", ()), *job["env"].values())
        return marshal.dumps(job)

    def supervision(self, *parts: Any) -> NativeSupervision:
        supervision = NativeSupervision(self.worker, self._policy, self._quota, *parts)
        supervision.attach(self._processes, self._listener)
        return supervision

    def limits_met(self) -> list[str]:
        return super().limits_met() + (["processes"] if self._processes.refused_a_fork() else [])

    def close(self, *, wait: bool) -> None:
        if self.worker.handles and self.worker.is_ours:
            self.worker.kill()
            self._processes.await_death()
            for folder in set(self._group.values()):
                cgroups.remove(folder)  # The fork parent would, unless it has been killed.
        super().close(wait=wait)


def _shell(program: Program) -> list[str]:
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    return [shell, "-c", program.code]


def _variables(inputs: dict[str, object]) -> dict[str, str]:
    for name, value in inputs.items():
        if not isinstance(value, str | int | float):
            raise SandboxError(f"the input {name} becomes a shell variable, so it must be text")
    return {name: str(value) for name, value in inputs.items()}
