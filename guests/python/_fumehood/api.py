"""What a guest gets from `import fumehood`, and as built-in names."""

from typing import Any, NoReturn

from _fumehood import wire

__all__ = ["ToolDenied", "ToolError", "call_tool"]


class ToolError(Exception):
    """A tool failed."""

    __module__ = "fumehood"


class ToolDenied(ToolError, PermissionError):
    """The policy refused a call. The message names the rule."""

    __module__ = "fumehood"


def call_tool(name: str, /, **arguments: object) -> Any:
    """Call one of the host's tools."""
    name = str(name)[:200]
    try:
        oversized = len(wire.encode(arguments)) > wire.limits["tool_size"]
    except MemoryError:
        oversized = True
    if oversized:
        answer = wire.ask(op="tool", name=name, oversized=True)
    else:
        answer = wire.ask(op="tool", name=name, arguments=arguments)
    if "error" in answer:
        raise (ToolDenied if answer["denied"] else ToolError)(answer["error"])
    return answer["value"]


def exit_now(status: int) -> NoReturn:
    """`os._exit`. WASI's own carries only success or failure."""
    while True:
        wire.ask(op="exit", status=status & 0xFF)
