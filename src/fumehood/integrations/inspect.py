"""A sandbox provider for Inspect, on the native tier: `sandbox="fumehood"`."""

import errno
import posixpath
import threading
from typing import Literal, overload

import anyio
from inspect_ai.tool import ToolError
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from fumehood._base.units import format_size
from fumehood.integrations import _workspace
from fumehood.sandbox.api.sandbox import Sandbox, session_of
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Command, check_words

__all__: list[str] = []  # Inspect finds the provider by its name.

_OUR_USER = (None, "sandbox", "1000")
_NOT_EXECUTABLE = 126
# Inspect puts this program in the sandbox. It leaves a server there, for `bash_session` and others.
_INSPECTS_TOOLS = "inspect-sandbox-tools"


@sandboxenv(name="fumehood")
class _Environment(SandboxEnvironment):
    def __init__(self, box: Sandbox) -> None:
        super().__init__()
        self._box = box
        self._turn = anyio.Lock()

    @classmethod
    def config_files(cls) -> list[str]:
        return ["fumehood.toml"]

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise PolicyError("the fumehood sandbox takes the path of a policy file")
        policy = _workspace.recovering(
            Policy.load(config) if config else _workspace.default_policy()
        )
        return {
            "default": cls(await anyio.to_thread.run_sync(lambda: Sandbox(policy, tier="native")))
        }

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            environment.as_type(cls)._box.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        result = await self._run(cmd, user, input, cwd=cwd, env=env, timeout=timeout)
        if result.status == "timeout":
            raise TimeoutError(result.reason)
        most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        if max(len(result.stdout_bytes), len(result.stderr_bytes)) > most:
            raise OutputLimitExceededError(format_size(most), result.stdout[:most])
        self._check_output(result)
        if result.exit_code == _NOT_EXECUTABLE and result.stderr.startswith("fumehood: "):
            raise PermissionError(errno.EACCES, result.stderr.strip())
        is_inspects = posixpath.basename(cmd[0]) == _INSPECTS_TOOLS
        if is_inspects and result.stopped_by:
            # The model's doing, in its shell. A failed command here would fail the whole sample.
            raise ToolError(f"fumehood: {result.reason}")
        is_quiet = not result.reason or (is_inspects and result.ok)
        note = "" if is_quiet else f"fumehood: {result.reason}\n"
        return ExecResult(result.ok, result.exit_code, result.stdout, result.stderr + note)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        _workspace.check(await self._run(_workspace.write_command(file), user, contents), file)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        result = await self._run(_workspace.read_command(file, most + 1), user, None)
        self._check_output(result)
        data = _workspace.check(result, file)
        if len(data) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    def _check_output(self, result: Result) -> None:
        if result.status == "output":
            raise OutputLimitExceededError(format_size(self._box.policy.output), None)

    async def _run(
        self,
        argv: list[str],
        user: str | None,
        stdin: str | bytes | None,
        *,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout: int | None = None,
    ) -> Result:
        if user not in _OUR_USER:
            raise SandboxUserUnsupportedError(f"a fumehood sandbox has one user, and not {user!r}")
        try:
            check_words(*argv)
        except SandboxError as error:  # The model wrote them, so the sample must not fail for it.
            raise ToolError(f"fumehood: {error}") from None
        box, over = self._box, threading.Event()
        seconds = min(timeout or box.policy.timeout, box.policy.timeout)

        command = Command(argv, cwd, env)
        command.keeps_leftovers = posixpath.basename(argv[0]) == _INSPECTS_TOOLS

        def work() -> Result:
            try:
                return session_of(box).execute(command, stdin, seconds)
            finally:
                over.set()

        async def stop_if_cancelled() -> None:
            """After a sample's time limit its scorer still needs the sandbox, and its turn."""
            try:
                await anyio.sleep_forever()
            finally:
                with anyio.CancelScope(shield=True):
                    while not over.is_set():
                        box.cancel()
                        await anyio.sleep(0.01)

        async with self._turn:
            if not box.alive:
                raise SandboxUnavailableError("the fumehood sandbox has ended")
            outcome: Result | Exception
            async with anyio.create_task_group() as group:
                group.start_soon(stop_if_cancelled)
                try:
                    with anyio.CancelScope(shield=True):
                        # A limiter of its own: long commands must not use up Inspect's threads.
                        outcome = await anyio.to_thread.run_sync(
                            work, limiter=anyio.CapacityLimiter(1)
                        )
                except Exception as error:  # The group would wrap it in another kind.
                    outcome = error
                    over.set()
                group.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
