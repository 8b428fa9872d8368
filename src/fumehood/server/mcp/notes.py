"""What the MCP server keeps with each session that it has opened."""

from dataclasses import dataclass, field

from fumehood.server.mcp.arguments import Language
from fumehood.server.refusal import Refusal
from fumehood.server.service import ClientSession, Service


@dataclass
class Notes:
    language: Language
    """Of a call that names none."""
    images: dict[str, bytes] = field(default_factory=dict)
    """By path: the digest of each image that the model has been shown."""
    unfinished: dict[int, bytes] = field(default_factory=dict)
    """By job: the start of a character whose other bytes it has yet to print."""


def find_session(service: Service, name: str) -> tuple[ClientSession, Notes]:
    session = service.session(name)
    if not isinstance(session.notes, Notes):
        raise Refusal("conflict", "this session belongs to an HTTP client")
    return session, session.notes
