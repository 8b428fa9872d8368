"""One tool, as the server lists and calls it."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from mcp import types

from fumehood.server.mcp.arguments import Arguments


class Tool(NamedTuple):
    arguments: type[Arguments]
    call: Callable[[Any], Awaitable[types.CallToolResult]]
    effect: Literal["reads", "adds", "changes", "runs"]
    """For the hints by which a client decides whether to ask its user first."""
    description: str | Callable[[], str]
    """A function where it takes work to write, since only a listing needs it."""
    output_schema: dict[str, Any] | None = None
