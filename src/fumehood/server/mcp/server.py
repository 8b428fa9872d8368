"""The protocol's side of the tools. Their list depends on the policy, so this is the SDK's
low-level server."""

import asyncio
import itertools
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from pydantic import ValidationError

from fumehood import __version__
from fumehood._base.errors import FumehoodError, suggestion
from fumehood.server import ceiling
from fumehood.server.background import BackgroundJobs
from fumehood.server.mcp import arguments
from fumehood.server.mcp.content import say
from fumehood.server.mcp.jobs import JobTools
from fumehood.server.mcp.tool import Tool
from fumehood.server.mcp.tools import SandboxTools
from fumehood.server.refusal import for_client, log
from fumehood.server.service import Service

TEXTS = "fumehood.texts"
"""In an HTTP request's scope: the long arguments, which were taken out before the SDK saw it."""
_PROGRESS_SECONDS = 5
_MOST_PROBLEMS = 5


def make_server(service: Service, jobs: BackgroundJobs) -> Server[Any]:
    def offered() -> dict[str, Tool]:
        """Made anew for each request, since each user has a ceiling of their own."""
        native = JobTools(service, jobs).by_name() if service.ceiling.allow_native else {}
        return SandboxTools(service).by_name() | native

    async def on_list(*_: object) -> types.ListToolsResult:
        policy = ceiling.narrow(service.ceiling, {})
        reaches_out = bool(policy.allow_hosts or policy.tools)
        tools = [
            _declare(name, tool, native=policy.allow_native, reaches_out=reaches_out)
            for name, tool in offered().items()
        ]
        return types.ListToolsResult(tools=tools, cache_scope="private", ttl_ms=0)

    async def on_call(
        context: ServerRequestContext[Any, Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (tool := (tools := offered()).get(call.name)):
            problem = f"there is no such tool. {suggestion(call.name[:100], list(tools))}"
            # The specification lists this as a protocol error. Clients of ours expect a result.
            return say(problem, failed=True)
        progress = asyncio.create_task(_report_progress(context))
        try:
            return await _call(tool, call, context.request.scope[TEXTS] if context.request else {})
        finally:
            progress.cancel()

    return Server(
        "fumehood",
        version=__version__,
        instructions="Runs code in a sandbox. The description of run_code says what it may do.",
        on_list_tools=on_list,
        on_call_tool=on_call,
    )


def _declare(name: str, tool: Tool, *, native: bool, reaches_out: bool) -> types.Tool:
    return types.Tool(
        name=name,
        title=name.replace("_", " ").capitalize(),
        description=tool.description if isinstance(tool.description, str) else tool.description(),
        input_schema=arguments.schema(tool.arguments, native=native),
        output_schema=tool.output_schema,
        annotations=types.ToolAnnotations(
            read_only_hint=tool.effect == "reads",
            destructive_hint=tool.effect in ("changes", "runs"),
            open_world_hint=reaches_out and tool.effect == "runs",
        ),
    )


async def _call(
    tool: Tool, call: types.CallToolRequestParams, texts: dict[str, str]
) -> types.CallToolResult:
    """A mistake that the model can mend is a result, which it gets to read."""
    try:
        return await tool.call(tool.arguments.model_validate((call.arguments or {}) | texts))
    except ValidationError as error:
        problems = error.errors()[:_MOST_PROBLEMS]
        said = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in problems)
        return say("; ".join(said), failed=True)
    except FumehoodError as error:
        return say(str(for_client(error, "request")), failed=True)
    except Exception:  # The SDK may pass its message on, and that could name a host path.
        log.exception("%s failed", call.name)
        return say("the server failed. Its log says why.", failed=True)


async def _report_progress(context: ServerRequestContext[Any, Any]) -> None:
    """To a client that asked for it, so that it does not give up on a long run."""
    for seconds in itertools.count(_PROGRESS_SECONDS, _PROGRESS_SECONDS):
        await asyncio.sleep(_PROGRESS_SECONDS)
        await context.session.report_progress(seconds, message=f"{seconds} s so far")
