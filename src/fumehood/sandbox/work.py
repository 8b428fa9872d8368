"""What a session can be asked to run: source code, or on the native tier a command."""

from __future__ import annotations

import os

from fumehood._base.startup import TYPE_CHECKING
from fumehood._base.units import format_size
from fumehood.sandbox import values
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.mounts import within

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from fumehood.sandbox.policy.model import Policy

LARGEST = 16 << 20
# Beside this, a guest holds two copies of a request before it can report a lack of memory.
_INTERPRETER = 24 << 20
_GUESTS_LIMITS = ("value_size", "tool_size", "request_size", "concurrent_calls")
_LONGEST_WORD = 128 << 10
_FOR_EVER = 1e9


class Work:
    code: str  # What the event log hashes.
    last = False  # Whether the sandbox ends with it, as an interpreter would.
    # What the session adds to a program's request: its tools, and whether it is TypeScript.
    context: Mapping[str, object] = {}
    keeps_leftovers = False  # Whether what a command leaves running goes on, as a job.
    cancelled = False  # Another thread may set it, even before the run has begun.

    def encode(self, policy: Policy, placeholders: dict[str, str], number: int) -> bytes:
        """JSON for a guest. `number` counts the session's runs, so tracebacks tell them apart."""
        raise SandboxError(
            'only the native tier executes programs. Ask for it with tier="native"; '
            "it shares the host's kernel."
        )


class Program(Work):
    def __init__(
        self,
        code: str,
        inputs: Mapping[str, object] | None = None,
        *,
        filename: str | None = None,
        argv: list[str] | None = None,
        want_value: bool = True,
        last: bool = False,
    ) -> None:
        """`filename`, and the same in `argv[0]`, may be a host path. The guest never sees it."""
        if not isinstance(code, str):
            raise SandboxError(f"code must be text, not {type(code).__name__}")
        if len(code) > LARGEST:
            raise _too_large()
        for name in inputs or ():
            if not isinstance(name, str) or not name.isidentifier():
                raise SandboxError(f"the input {name!r} needs a name that a variable can have")
        self.code, self.inputs, self.filename = code, dict(inputs or {}), filename
        self.argv, self.want_value, self.last = argv or ["-c"], want_value, last

    def encode(self, policy: Policy, placeholders: dict[str, str], number: int) -> bytes:
        request = {
            "code": self.code,
            "argv": self.argv,
            "want_value": self.want_value,
            "last": self.last,
            **self.context,
            # Where the value is not wanted nobody looks at the result, so displays are printed.
            "displays": self.want_value,
            "filename": self.filename or ("<string>" if number == 1 else f"<string-{number}>"),
            "env": policy.env | placeholders,
            "limits": {n: getattr(policy, n) for n in _GUESTS_LIMITS},
        }
        if self.filename and os.path.isabs(self.filename):
            request |= self._as_the_guest_knows_it(self.filename, policy)
        if policy.packages and number == 1:
            from fumehood.sandbox import package_store as store

            request["packages"] = list(store.visible(policy.packages))
        try:
            message = self._write(request)
        except (TypeError, ValueError) as error:
            raise SandboxError(f"an input cannot be sent: {error}") from None
        if len(message) > LARGEST:
            raise _too_large()
        if 2 * len(message) > policy.memory - _INTERPRETER:
            raise SandboxError(
                f"the code and inputs take {format_size(len(message))} as JSON, which does not fit "
                f"in memory = {format_size(policy.memory)}. Raise it, or pass large data as a file."
            )
        return message

    def _write(self, request: dict[str, object]) -> bytes:
        return values.encode(request | {"inputs": values.plain(self.inputs)})

    def _as_the_guest_knows_it(self, path: str, policy: Policy) -> dict[str, object]:
        """`script` is the file's path in a mount, where the program can find its neighbours."""
        name, real = os.path.basename(path), os.path.realpath(path)
        scripts = (
            os.path.join(mount.guest, os.path.relpath(real, mount.host))
            for mount in policy.mounts
            if within(real, mount.host)
        )
        script = next(scripts, None)
        first = (script or name) if self.argv[0] == path else self.argv[0]
        return {"filename": name, "script": script, "argv": [first, *self.argv[1:]]}


class Command(Work):
    def __init__(
        self, argv: Sequence[str], cwd: str | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(argv, str | bytes) or not argv:
            raise SandboxError('exec takes a list of words, such as ["sh", "-c", "ls | wc -l"]')
        self.argv, self.cwd, self.env = list(argv), cwd or "", dict(env or {})
        check_words(*self.argv, self.cwd, *self.env, *self.env.values())
        if any(not name or "=" in name for name in self.env):
            raise SandboxError("the name of an environment variable may not be empty or hold =")
        self.code = "\0".join(self.argv)


def as_shell_command(program: Program) -> Command:
    for name, value in program.inputs.items():
        if not isinstance(value, str | int | float):
            raise SandboxError(
                f"the input {name} becomes a shell variable, so it must be text, "
                f"of under {format_size(_LONGEST_WORD)}"
            )
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    variables = {name: str(value) for name, value in program.inputs.items()}
    return Command([shell, "-c", "--", program.code], env=variables)


def check_words(*words: object) -> None:
    """Refuse what Linux cannot pass to a program as an argument or a variable."""
    for word in words:
        try:
            data = os.fsencode(word) if isinstance(word, str) else b"\0"
        except UnicodeError:
            data = b"\0"
        if b"\0" in data:
            raise SandboxError(f"{word!r:.80} is not text that a program can be given")
        if len(data) >= _LONGEST_WORD:
            raise SandboxError(
                f"a script, argument or variable is over {format_size(_LONGEST_WORD)}. "
                "Pass it as a file or on standard input."
            )


def checked_size(size: object) -> tuple[int, int]:
    numbers = size if isinstance(size, tuple | list) else ()
    if len(numbers) != 2 or not all(type(each) is int and 0 < each < 1 << 16 for each in numbers):
        raise SandboxError(f"a terminal's size is its rows and its columns, not {size!r:.40}")
    return numbers[0], numbers[1]


def checked_seconds(timeout: float | None) -> float:
    """How long to wait for a job."""
    if not (timeout is None or (isinstance(timeout, int | float) and timeout >= 0)):
        raise SandboxError(f"timeout is None or a number of seconds, not {timeout!r:.40}")
    return _FOR_EVER if timeout is None else min(timeout, _FOR_EVER)


def _too_large() -> SandboxError:
    return SandboxError(
        f"the code and inputs are over the limit of {format_size(LARGEST)}, as JSON. "
        "Pass large data as a file."
    )
