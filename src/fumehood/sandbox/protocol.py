"""All that passes between the supervisor and the far side: specs, and messages.

A message is one byte for its kind, four for a request id, four for a length, and a body. The id
ties a reply to its request, and a run's end to the order that began it.

What the supervisor sends is trusted, so its body is the record's fields, marshalled. What a worker
sends is not: its body is plain bytes, which the supervisor bounds and checks before any use.
"""

from __future__ import annotations

import marshal

from fumehood._base.startup import TYPE_CHECKING, Record

if TYPE_CHECKING:
    from typing import Any

HEADER_SIZE = 9
# The descriptor of a worker's channel, and of the fork parent's socket for specs.
CHANNEL = 3
NEVER = float("inf")

# Inside a native sandbox: our own folder, the guest's library, our package, and the proxy's port.
OWN_FOLDER = "/run/fumehood"
GUEST_LIBRARY = f"{OWN_FOLDER}/python"
PACKAGE_ROOT = f"{OWN_FOLDER}/executor"
PROXY_PORT = 3128
OWN_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "sandbox")  # What it calls itself.
OPEN_FILES = 1024  # The most that one of its processes may have.
GUEST_ID = 1000  # Its user and group.
MADE_UP_PROC = f"{OWN_FOLDER}/proc"  # The files that are put over those of /proc.
# The way from the /tmp that a native worker hands over to the root of its made-up files.
MADE_UP_FROM_TMP = "../../made-up"
# What a cover does to a path in a workspace. A pinned one cannot be renamed or removed.
READ_ONLY, HIDDEN, PINNED = "read-only", "hidden", "pinned"


class ProtocolError(Exception):
    """The worker sent something that no sound worker would."""


class StartFailure(Exception):
    """A worker could not get ready. The supervisor may know a way round the step that failed."""

    def __init__(self, step: str, cause: str) -> None:
        self.step, self.cause = step, cause


class Message(Record):
    id: int = 0


# To the fork parent.


class Spec(Message):
    """Asks for a worker. It has all that is fixed when the walls go up, and nothing secret."""

    entry: str  # The module whose `prepare(spec)` returns what the worker runs.
    memory: int
    disk: int
    files: int
    mounts: list[tuple[str, str, bool]]  # The host's path, the guest's, and whether it is writable.
    unsafe: bool  # Whether it may go without seccomp or Landlock, where the kernel lacks them.
    scratch: str | None = None  # A host folder to serve as /tmp, where namespaces are forbidden.
    warm_up: bool = False  # Whether it has time to touch the pages that every run needs.
    # Further descriptors of the supervisor's to send along. The worker has them after its channel.
    descriptors: tuple[int, ...] = ()
    reused: bool = False  # Whether it may serve one sandbox after another.
    # The guest's paths of the mounts that make up a workspace: the project's, and perhaps git's.
    workspace: tuple[str, ...] = ()
    covers: dict[str, str] | None = None  # By path in them: what to do with it.


class WasmSpec(Spec):
    language: str
    library: str  # wasmtime's C library.
    compiled: str  # The guest's native code.
    seccomp_filter: str
    allowance: int  # Memory for the worker's own use, beside the guest's.
    threads: int  # The most that the worker may have.
    modules: tuple[str, ...] = ()  # What the escape simulator imports before the walls go up.
    # A snapshot to begin with: its memory's size and, for each of `descriptors`, whether to map
    # that file or read it, and the offset in the memory and the length of each run of its pages.
    memory_size: int = 0
    layers: tuple[tuple[bool, list[tuple[int, int]]], ...] = ()


class NativeSpec(Spec):
    processes: int
    cpus: float | None = None
    recover: bool = False  # Whether the sandbox outlives its interpreter.
    bubblewrap: str
    shown: dict[str, str]  # By path in the sandbox: the host's path to show there, read-only.
    links: dict[str, str]  # By path in the sandbox: the target of a link to make there.
    made_up: dict[str, str]  # By path below /etc or our own folder: the text of a file to make.
    copied: list[str]  # Files of the host's /etc, of which the guest gets copies.
    executor: str  # The Python that runs process 1.
    python: str  # The Python that runs the guest's programs.
    loader: dict[str, str]  # The variables without which `executor` would not start.
    # By controller: the path of the worker's cgroup, less the process id that ends it.
    cgroup_prefixes: dict[str, str]

    @property
    def is_pinned(self) -> bool:
        """Whether it must stay on some processors, because no cgroup bounds its share of all."""
        return bool(self.cpus) and "cpu" not in self.cgroup_prefixes

    def cgroup(self, pid: int) -> dict[str, str]:
        """By controller: the folder of that worker's cgroup. It is empty if there is none."""
        return {name: f"{prefix}{pid}" for name, prefix in self.cgroup_prefixes.items()}


class Deadline(Message):
    """Kill the worker then. This backs up the supervisor, which may be stopped or starved."""

    at: float  # By `time.monotonic()`.


class Lease(Message):
    """The guest may run until then, and is paused from then until the next lease.

    Some limits hold only while the supervisor polls them. It renews the lease as it does so, and
    so a supervisor that stalls stops the guest too. The native tier sends this to its executor.
    """

    until: float


# To a worker.


class RunProgram(Message):
    """Run source code. On the native tier, its standard input comes along as a descriptor."""

    program: bytes  # JSON for the guest: the code, its inputs and its limits.
    # For a native interpreter: its environment, whether it then exits, and its largest result.
    env: dict[str, str] | None = None
    last: bool = False
    largest_result: int = 0
    cwd: str = "/tmp"  # Where a new native interpreter starts.


class RunCommand(Message):
    """On the native tier, execute a program. Its standard input comes along as a descriptor."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    # Unless it is 0, what the program leaves running becomes this job, and its two outputs come
    # along too.
    job: int = 0


class StartJob(Message):
    """Execute a program beside the runs. Its three standard streams come along."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    tty: bool


class SignalJob(Message):
    """To every process of the job with this id."""

    signal: int


class SendSockets(Message):
    """Send new TCP sockets of the sandbox's network through the socket that comes along."""


class Stop(Message):
    """On the native tier, end the run with this id, if it is still going."""

    force: bool = False  # With `recover`: kill the interpreter, and do not ask it to yield.


class Renew(Message):
    """Replace the WebAssembly guest with a pristine one, for another sandbox. `Ready` follows."""

    warm_up: bool


class Reply(Message):
    body: bytes  # JSON for the guest.


# From a worker. It, and not the guest, chooses the kind, so a request cannot pass as a result.


class Report(Message):
    body: bytes = b""


class Started(Report):
    """The worker's process id. A pidfd of it and a descriptor of its /tmp come along."""


class Ready(Report):
    """The names of the walls that are up. A native worker sends further descriptors along."""


class MemoryAt(Report):
    """The address of the guest's memory, from a worker that makes its own guests."""


class StartFailed(Report):
    """The step that failed, a colon, and why."""


class Request(Report):
    """JSON from the guest, which asks for something and waits for the `Reply` with this id."""


class Finished(Report):
    """JSON from the guest: how its program ended. The session can go on."""


class Exited(Report):
    """The exit status of a guest that has ended its whole interpreter, and so its session."""


class Trapped(Report):
    """The engine's words for why the guest crashed."""


class OutOfMemory(Report):
    """The engine itself found no memory, and cannot go on."""


class VariablesLost(Report):
    """A native interpreter has died, and the next program gets a new one. The run's end follows."""


class LeftoversKilled(Report):
    """How many processes a native run had left running. The run's end follows."""


class LeftRunning(Report):
    """What a command has left is now the job with this id. The run's end follows."""


class JobEnded(Report):
    """Its exit status, a space, and how many of its processes had to be killed."""


# A message's kind is its place here.
_KINDS: tuple[type[Message], ...] = (
    *(Started, Ready, StartFailed, Request, Finished, Exited, Trapped, OutOfMemory, VariablesLost),
    *(MemoryAt, Renew),
    *(WasmSpec, NativeSpec, Deadline, Lease, RunProgram, RunCommand, Stop, Reply),
    *(StartJob, SignalJob, SendSockets, LeftoversKilled, LeftRunning, JobEnded),
)


def encode(message: Message) -> bytes:
    body = message.body if isinstance(message, Report) else marshal.dumps(vars(message))
    header = bytes([_KINDS.index(type(message))]) + message.id.to_bytes(4) + len(body).to_bytes(4)
    return header + body


def body_size(header: bytes | bytearray) -> int:
    return int.from_bytes(header[5:HEADER_SIZE])


def decode_order(data: bytes) -> Message:
    """A whole message from the supervisor."""
    fields: dict[str, Any] = marshal.loads(memoryview(data)[HEADER_SIZE:])
    return _KINDS[data[0]](**fields)


def decode_report(data: bytes | bytearray) -> Report:
    """A whole message from a worker. Nothing in it is unmarshalled."""
    if data[0] >= len(_KINDS) or not issubclass(kind := _KINDS[data[0]], Report):
        raise ProtocolError("an unknown kind of message")
    return kind(id=int.from_bytes(data[1:5]), body=bytes(memoryview(data)[HEADER_SIZE:]))
