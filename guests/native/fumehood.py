"""What a native guest gets from `import fumehood`. It runs on the guest's Python, 3.9 or later."""

__all__ = ["ToolDenied", "ToolError", "call_tool"]

_BROKER = ("127.0.0.1", 3128)


class ToolError(Exception):
    """A tool failed."""


class ToolDenied(ToolError, PermissionError):
    """The policy refused a call. The message names the rule."""


def call_tool(name: str, /, **arguments: object) -> object:
    """Call one of the host's tools."""
    import socket

    from _fumehood_data import decode, encode

    body = encode({"name": str(name)[:200], "arguments": arguments}).encode()
    head = f"POST /fumehood/tool HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    with socket.create_connection(_BROKER, timeout=None) as broker:
        broker.sendall(head + body)
        with broker.makefile("rb") as stream:
            status, _, text = stream.read().decode().partition("\r\n\r\n")
    if not status.startswith("HTTP/1.1 200"):
        raise ToolError(text.strip() or "the broker did not answer")
    answer = decode(text)
    if "error" in answer:
        raise (ToolDenied if answer["denied"] else ToolError)(answer["error"])
    return answer["value"]
