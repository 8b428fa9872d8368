"""The arguments of each tool. A model reads their descriptions."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

SessionId = Annotated[str, Field(description="From open_session.")]
GuestPath = Annotated[
    str, Field(description="A path in the sandbox; a relative one is in the working folder.")
]
Wait = Annotated[
    float, Field(ge=0, le=300, description="The most seconds to wait for output, or for its end.")
]
Language = Literal["python", "javascript", "typescript", "shell"]
Tier = Literal["wasm", "native"]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class RunCode(Arguments):
    code: str = Field(description="The program.")
    language: Language | None = Field(
        default=None, description="By default the session's, or python."
    )
    tier: Tier | None = Field(default=None, description="By default the session's, or wasm.")
    session_id: str | None = Field(
        default=None, description="From open_session. Without it, nothing lasts beyond this call."
    )
    timeout: float | None = Field(default=None, description="Seconds, to shorten the usual limit.")


class OpenSession(Arguments):
    language: Language = "python"
    tier: Tier = "wasm"


class CloseSession(Arguments):
    session_id: SessionId


class PutFile(Arguments):
    session_id: SessionId
    path: GuestPath
    content: str
    encoding: Literal["text", "base64"] = Field(
        default="text", description="How content is written."
    )


class GetFile(Arguments):
    session_id: SessionId
    path: GuestPath
    offset: int = Field(default=0, ge=0, description="In a long text, the character to start from.")


class ListFiles(Arguments):
    session_id: SessionId
    path: GuestPath = "."


class StartJob(Arguments):
    session_id: SessionId
    command: str = Field(description="A shell command. It needs no & or nohup.")
    tty: bool = Field(default=False, description="Give it a terminal, as a REPL or prompt wants.")
    timeout: float | None = Field(default=None, description="Seconds. By default it has no limit.")
    wait: Wait = 2


class OfJob(Arguments):
    session_id: SessionId
    job_id: int = Field(description="From start_job.")


class ReadJob(OfJob):
    wait: Wait = 10
    until_end: bool = Field(default=False, description="Wait for its end, and not for output.")


class WriteJob(OfJob):
    text: str = Field(
        default="", description="End a line with a newline. On a terminal, \\u0003 is Ctrl-C."
    )
    close: bool = Field(default=False, description="Then end its input.")
    wait: Wait = 2


class KillJob(OfJob):
    pass


class ListJobs(Arguments):
    session_id: SessionId


def schema(arguments: type[Arguments], *, native: bool) -> dict[str, Any]:
    """Plain enough for every client, and silent about a tier that is not on offer."""
    whole = arguments.model_json_schema()
    del whole["title"]
    properties = whole["properties"]
    for field in properties.values():
        del field["title"]
        if "anyOf" in field:  # Optional, which leaving it out says as well.
            field |= field.pop("anyOf")[0]
            del field["default"]
    if "tier" in properties and not native:
        del properties["tier"]
        properties["language"]["enum"] = ["python", "javascript", "typescript"]
    return whole
