"""The JSON of requests and answers. Its descriptions are the OpenAPI page."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from fumehood.server.refusal import STATUSES

Names = Annotated[list[str], Field(max_length=1000)]
Seconds = Annotated[
    float | str | None, Field(description='Seconds, or text such as "500ms".', examples=[5])
]
Size = Annotated[int | str | None, Field(description='Bytes, or text such as "64M".')]
MOST_LABELS = 32
Labels = Annotated[
    dict[
        Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_./-]+$", max_length=64)],
        Annotated[str, StringConstraints(max_length=256)],
    ],
    Field(max_length=MOST_LABELS),
]


class Strict(BaseModel):
    # A mistyped limit must not be ignored.
    model_config = ConfigDict(extra="forbid", strict=True)


class Narrowing(Strict):
    """Tightens the operator's policy. A key that is left out stays as the operator set it."""

    timeout: Seconds = None
    memory: Size = None
    output: Size = None
    value_size: Size = None
    disk: Size = None
    files: int | None = None
    processes: int | None = None
    tool_calls: int | None = None
    concurrent_calls: int | None = None
    approval_timeout: Seconds = None
    tool_size: Size = None
    requests: int | None = None
    request_size: Size = None
    response_size: Size = None
    cpu_time: Seconds = None
    cpus: float | str | None = None
    recover: bool | None = Field(
        default=None, description="Whether a session goes on after a run that was stopped."
    )
    mounts: Names | None = Field(
        default=None, description="To keep: the guest's path, or `PATH:ro`."
    )
    allow_hosts: Names | None = Field(default=None, description="To keep: `HOST` or `HOST:PORT`.")
    tools: Names | None = Field(default=None, description="To keep.")
    packages: Names | None = Field(default=None, description="To keep.")
    env: dict[str, str] | None = Field(default=None, description="Variables to add.")
    workspace: str | bool | None = Field(
        default=None, description="`false` gives it up. A path must be the operator's own."
    )
    review: bool | None = Field(default=None, description="Hold changes back until `apply`.")
    hide: Names | None = Field(default=None, description="What the operator must be hiding.")
    unprotect: Names | None = Field(default=None, description="To keep.")


class Bytes(Strict):
    base64: str = Field(alias="$bytes")


class Signature(Strict):
    """How a guest may call one of the client's tools by its name."""

    awaitable: bool = Field(default=False, description="Whether Python code awaits it.")
    doc: str = ""
    positional: Names = Field(default=[], description="Parameters given by position or by name.")
    named: Names = Field(default=[], description="Parameters given only by name.")
    optional: Names = Field(default=[], description="Those of both kinds that may be left out.")
    open_ended: bool = Field(default=True, description="Whether it takes other names too.")
    fixed: Names = Field(default=[], description="Names that a guest may never pass.")


class Opening(Strict):
    """Which sandbox to start."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"language": "python"}]})

    language: Literal["python", "javascript", "typescript", "shell"] = "python"
    tier: Literal["wasm", "native"] = Field(
        default="wasm", description="`native` shares the host's kernel, and needs `allow_native`."
    )
    policy: Narrowing | None = None
    tools: Names = Field(
        default=[], description="Tools that the client runs itself. Needs `stream`."
    )
    signatures: dict[str, Signature] = Field(default={}, description="For any of `tools`.")
    approve: bool = Field(
        default=False, description="The client approves tool calls. Needs `stream`."
    )
    events: bool = Field(default=False, description="Put the sandbox's events into streams.")
    start: str | None = Field(
        default=None, description="A snapshot's id. The sandbox begins in its state and language."
    )


class SessionOpening(Opening):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"policy": {"recover": True}, "labels": {"chat": "42"}}]}
    )

    labels: Labels = Field(default={}, description="To find the session by.")


class Work(Strict):
    stdin: str | Bytes | None = None
    ask_for_stdin: bool = Field(
        default=False, description="Ask for it piece by piece. Needs `stream`."
    )
    timeout: Seconds = None
    stream: bool = Field(default=False, description="Answer with lines of JSON as the run goes on.")


class Code(Work):
    model_config = ConfigDict(json_schema_extra={"examples": [{"code": "print(6 * 7)"}]})

    code: str
    inputs: dict[str, Any] | None = Field(
        default=None, description='Variables to define. Bytes are written `{"$bytes": BASE64}`.'
    )
    # With a slash it would be looked up on the host.
    filename: str | None = Field(
        default=None,
        pattern=r"^[^/\x00]*$",
        max_length=255,
        description="For tracebacks. No folder.",
    )
    argv: Names | None = Field(
        default=None, description="The program's arguments, its own name first."
    )
    value: bool = Field(default=True, description="Return the value of the last expression.")


class Run(Opening, Code):
    """A program, and the sandbox to run it in."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"code": "print(6 * 7)", "policy": {"timeout": 5}}]}
    )


class Exec(Work):
    model_config = ConfigDict(json_schema_extra={"examples": [{"argv": ["ls", "-l"]}]})

    argv: list[str] = Field(min_length=1)
    cwd: str | None = None
    env: dict[str, str] | None = None


class Answer(Strict):
    """A tool's value, `true` to approve, or more input (none at its end). Or else an error."""

    value: Any = None
    error: str | None = None
    bad_arguments: bool = Field(
        default=False, description="The error is a mistake in the call: a `TypeError` in the guest."
    )


class Document(BaseModel):
    schema_: Literal[1] = Field(alias="schema")


class RunResult(Document):
    """The document that `fumehood run --json` prints."""

    status: Literal["ok", "error", "timeout", "memory", "output", "crashed"]
    exit_code: int
    stdout: str
    stderr: str
    stdout_base64: str | None = Field(
        default=None, description="The exact bytes, if they are not UTF-8."
    )
    stderr_base64: str | None = None
    value: Any
    walls: list[str] = Field(description="Those that were really applied.")
    approximate: list[str] = Field(description="Limits that were polled, so could be overshot.")
    stopped_by: str | None
    reason: str | None
    session_alive: bool
    duration: float
    displays: list[dict[str, str | Bytes]] = Field(
        description="What the guest displayed, each by media type. It is untrusted."
    )
    recovered: bool = Field(description="Whether the session's state outlived a stopped run.")
    cpu_time: float = Field(description="Seconds of processor time.")
    peak_memory: int = Field(description="Bytes.")
    reused_worker: bool = Field(description="Always false: the daemon reuses no worker.")


class WithEvents(Document):
    events: list[dict[str, Any]] = Field(
        default=[], description="Those from between runs, if the session has `events`."
    )


class SessionSummary(BaseModel):
    id: str
    labels: dict[str, str]
    language: str
    tier: str
    alive: bool = Field(description="Whether it can run more code. Its files stay either way.")
    running: bool
    age: float = Field(description="Seconds.")
    idle: float = Field(description="Seconds since its last use.")
    runs: int
    cpu_time: float = Field(description="Seconds of processor time, of all its runs.")


class ClientsPart(BaseModel):
    """What a session was opened with. Whoever runs code in it is asked about these."""

    tools: list[str]
    approve: bool
    events: bool


class SessionState(SessionSummary, Document):
    policy: dict[str, Any]
    pid: int = Field(description="Its worker's process id, for `fumehood audit --pid`.")
    client: ClientsPart


class ChangedSession(SessionState, WithEvents):
    pass


class SessionList(Document):
    sessions: list[SessionSummary]


class Stubs(Document):
    stubs: str


class Listing(Document):
    files: list[str]


class Offer(Document):
    policy: dict[str, Any] = Field(description="The ceiling.")
    tiers: dict[str, list[str]] = Field(description="The languages of each tier on offer.")
    capacity: dict[str, float]


class Health(Document):
    status: Literal["ok"]


class Problem(BaseModel):
    type: str = Field(json_schema_extra={"enum": [*STATUSES]})
    message: str
    errno: int | None = None


class Error(Document):
    error: Problem
