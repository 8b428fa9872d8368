"""`Sandbox` and `run`: the public face of a session."""

from __future__ import annotations

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.api.session import PYTHON, Session
from fumehood.sandbox.work import Command, Program

if TYPE_CHECKING:
    import os
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Self

    from fumehood.sandbox.api.jobs import Job
    from fumehood.sandbox.broker.tools import Approve, Tools
    from fumehood.sandbox.events.recorder import OnEvent
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.snapshots.snapshot import Snapshot
    from fumehood.sandbox.supervisor.output import OnOutput
    from fumehood.sandbox.supervisor.run import Stdin
    from fumehood.sandbox.workspace.change import Change


class Sandbox:
    """Runs untrusted programs one after another, in a state that lasts until it is closed.

    `tools` are plain or async functions for the guest to call: a list, whose annotations check
    the arguments, or a mapping by name. `approve` is asked about each call with its name and
    arguments, and must return True. `on_event` gets each event.
    With `start` it begins in that snapshot's state and language, under its own policy.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        language: str = PYTHON,
        tier: str = "wasm",
        start: Snapshot | None = None,
    ) -> None:
        self._session = Session(
            policy,
            tools=tools,
            approve=approve,
            on_event=on_event,
            language=language,
            tier=tier,
            snapshot=start,
        )
        self.policy = self._session.policy

    def run(
        self,
        code: str,
        *,
        inputs: Mapping[str, object] | None = None,
        stdin: Stdin = None,
        timeout: float | str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Run `code`, with `inputs` as its variables. What the guest does never raises here.

        `timeout` may shorten the policy's. `on_output` gets "stdout" or "stderr" and the bytes,
        as they are printed.
        """
        return self._session.execute(Program(code, inputs), stdin, timeout, on_output)

    def exec(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stdin = None,
        timeout: float | str | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """On the native tier, execute a program. Whatever it starts ends with it."""
        return self._session.execute(Command(argv, cwd, env), stdin, timeout, on_output)

    def start(
        self,
        argv: Sequence[str],
        *,
        tty: bool = False,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        size: tuple[int, int] = (24, 80),
        timeout: float | str | None = None,
    ) -> Job:
        """On the native tier, start a program that runs on beside other commands.

        With `tty` it has a terminal, whose `size` is rows and columns. It has no deadline but
        `timeout`, and ends with the sandbox at the latest.
        """
        return self._session.start(Command(argv, cwd, env), tty=tty, size=size, timeout=timeout)

    @property
    def jobs(self) -> list[Job]:
        """The jobs that are running."""
        return self._session.jobs

    def expose(self, port: int, host_port: int = 0) -> int:
        """Forward a port on the host's 127.0.0.1, which is returned, to the guest's `port`."""
        return self._session.expose(port, host_port)

    def tool_stubs(self) -> str:
        """The tools' declarations and docstrings, in the guest's language, for a prompt."""
        return self._session.tool_stubs()

    def snapshot(self) -> Snapshot:
        """Its variables and /tmp as they are now, between two runs. Not for the native tier."""
        return self._session.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot, even if the session was over. Mounts and tools are not undone."""
        self._session.restore(snapshot)

    def fork(self) -> Sandbox:
        """A new sandbox in this one's state, with its policy and tools. The caller closes it."""
        return sandbox_of(self._session.fork())

    def cancel(self) -> None:
        """Stop the current run, if there is one, from any thread."""
        self._session.cancel()

    def put_file(self, path: str | os.PathLike[str], data: bytes | str) -> None:
        """Write a file in the guest's /tmp, where relative paths start, or in a writable mount."""
        self._session.files.put(path, data)

    def get_file(self, path: str | os.PathLike[str]) -> bytes:
        """Read one of the guest's files. They outlive a run that was stopped."""
        return self._session.files.get(path)

    def list_files(self, path: str | os.PathLike[str] = "/tmp") -> list[str]:
        """The guest's paths of the regular files below a folder."""
        return self._session.files.listing(path)

    def changes(self) -> list[Change]:
        """With `review`: how the guest's copy of the workspace differs from what it was given."""
        return self._session.changes()

    def apply(self, paths: Iterable[str] | None = None) -> list[Change]:
        """With `review`: write the changes, or those at `paths`, to the host's folder.

        A protected change is left out unless `paths` names it. If the host has changed one of the
        files meanwhile, this raises and writes nothing. It returns the changes that it applied.
        """
        return self._session.apply(paths)

    @property
    def alive(self) -> bool:
        """Whether it can run more code."""
        return self._session.alive

    def close(self) -> None:
        """End the worker and discard its files."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def sandbox_of(session: Session) -> Sandbox:
    box = Sandbox.__new__(Sandbox)
    box._session, box.policy = session, session.policy
    return box


def session_of(box: Sandbox) -> Session:
    """For fumehood's own adapters, which need more than its users do."""
    return box._session


def run(
    code: str,
    policy: Policy | None = None,
    *,
    inputs: Mapping[str, object] | None = None,
    stdin: Stdin = None,
    timeout: float | str | None = None,
    on_output: OnOutput | None = None,
    tools: Tools | None = None,
    approve: Approve | None = None,
    on_event: OnEvent | None = None,
    language: str = "python",
    tier: str = "wasm",
) -> Result:
    """Run one program in a sandbox of its own. The arguments are `Sandbox`'s and its `run`'s."""
    program = Program(code, inputs)
    session = Session(
        policy, tools=tools, approve=approve, on_event=on_event, language=language, tier=tier
    )
    return session.execute_last(program, stdin, timeout, on_output)
