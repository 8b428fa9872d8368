"""The tools, on the SDK's low-level server, since their descriptions depend on the policy."""

import base64
import posixpath
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mcp import types
from mcp.server.lowlevel import Server
from pydantic import ValidationError

from fumehood import __version__
from fumehood._base.errors import FumehoodError, suggestion
from fumehood._base.units import format_size
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import Program
from fumehood.server import ceiling
from fumehood.server.mcp import arguments, content
from fumehood.server.mcp.briefing import describe_run
from fumehood.server.queue import Job
from fumehood.server.refusal import Refusal, for_client, log
from fumehood.server.service import ClientSession, SandboxRequest, Service


class _Tool(NamedTuple):
    arguments: type[arguments.Arguments]
    call: Callable[[Any], Awaitable[types.CallToolResult]]
    description: str
    reads_only: bool = False


def make_server(service: Service) -> Server[Any]:
    """The tools are made anew for each request, since each user has a ceiling of their own."""
    return Server(
        "fumehood",
        version=__version__,
        instructions="Runs code in a sandbox. The description of run_code says what it may do.",
        on_list_tools=lambda *request: _Tools(service).on_list(*request),
        on_call_tool=lambda *request: _Tools(service).on_call(*request),
    )


class _Tools:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._policy = ceiling.narrow(service.ceiling, {})
        capacity = service.capacity
        self._tools = {
            "run_code": _Tool(arguments.RunCode, self._run, describe_run(self._policy)),
            "open_session": _Tool(
                arguments.OpenSession,
                self._open,
                "Start a sandbox whose variables and files last between calls, and return its "
                f"session_id. It is closed after {capacity.idle_timeout:g} s without use. "
                "It outlasts a run that times out or crashes.",
            ),
            "close_session": _Tool(
                arguments.CloseSession, self._close, "End a session and discard its files."
            ),
            "put_file": _Tool(
                arguments.PutFile, self._put, "Write a file in a session, making its folders."
            ),
            "get_file": _Tool(
                arguments.GetFile,
                self._get,
                "Read a session's file: text as text, an image as an image, and other data as a "
                f"resource of up to {format_size(content.LARGEST_BINARY)}.",
                reads_only=True,
            ),
            "list_files": _Tool(
                arguments.ListFiles,
                self._list,
                "List the files below a folder of a session.",
                reads_only=True,
            ),
        }

    async def on_list(self, *_: object) -> types.ListToolsResult:
        policy = self._policy
        reaches_out = bool(policy.allow_hosts or policy.tools)
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=tool.description,
                    input_schema=arguments.schema(tool.arguments, native=policy.allow_native),
                    annotations=types.ToolAnnotations(
                        read_only_hint=tool.reads_only,
                        open_world_hint=reaches_out and name == "run_code",
                    ),
                )
                for name, tool in self._tools.items()
            ]
        )

    async def on_call(self, _: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        """Every mistake is a result that the model can read and mend."""
        if not (tool := self._tools.get(call.name)):
            problem = f"there is no such tool. {suggestion(call.name[:100], list(self._tools))}"
            return _say(problem, failed=True)
        try:
            return await tool.call(tool.arguments.model_validate(call.arguments or {}))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return _say("; ".join(problems), failed=True)
        except FumehoodError as error:
            return _say(str(for_client(error, "request")), failed=True)
        except Exception:  # The SDK may pass its message on, and that could name a host path.
            log.exception("%s failed", call.name)
            return _say("the server failed. Its log says why.", failed=True)

    async def _run(self, asked: arguments.RunCode) -> types.CallToolResult:
        job = Job(Program(asked.code))
        if asked.timeout is not None:
            job.timeout = ceiling.limit(self._policy, "timeout", asked.timeout, ARGUMENTS)
        if asked.session_id:
            session = self._session(asked.session_id)
            language, tier = session.order.language, session.order.tier
            if (asked.language or language, asked.tier or tier) != (language, tier):
                raise Refusal("request", f"this session runs {language} on the {tier} tier")
            result = await self._service.run_in(session, job)
            images = await self._service.on_files(content.new_images, session.box, session.notes)
        else:
            order = SandboxRequest(self._policy, asked.language or "python", asked.tier or "wasm")
            result, images = await self._run_alone(order, job)
        shown = content.of_result(result, in_session=bool(asked.session_id))
        return types.CallToolResult(content=shown + images, is_error=not result.ok)

    async def _run_alone(self, order: SandboxRequest, job: Job) -> tuple[Result, content.Content]:
        images: content.Content = []

        def work() -> Result:
            with self._service.start(order) as box:
                job.work.last = True
                result = job.perform(box, last=False)  # Its files are still wanted.
                images.extend(content.new_images(box, {}))
                return result

        return await self._service.perform(order, job, work), images

    async def _open(self, asked: arguments.OpenSession) -> types.CallToolResult:
        order = SandboxRequest(
            self._policy._narrowed({"recover": True}), asked.language, asked.tier
        )
        session = await self._service.open(order, notes={})
        return types.CallToolResult(
            content=[content.text(f"session_id: {session.id}")],
            structured_content={"session_id": session.id},
        )

    async def _close(self, asked: arguments.CloseSession) -> types.CallToolResult:
        await self._service.end(self._session(asked.session_id))
        return _say("closed")

    async def _put(self, asked: arguments.PutFile) -> types.CallToolResult:
        session = self._session(asked.session_id)
        if len(asked.content) > (limit := self._service.capacity.body):
            raise Refusal("too_large", f"content is over the limit of {format_size(limit)}")
        try:
            data = asked.content.encode()
            if asked.encoding == "base64":
                data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError:
            raise Refusal("request", f"content is not valid {asked.encoding}") from None
        await self._service.on_files(session.box.files.put, asked.path, data)
        # The model has seen an image that it put there itself.
        session.notes[posixpath.normpath(posixpath.join("/tmp", asked.path))] = content.digest(data)
        return _say(f"wrote {len(data)} bytes")

    async def _get(self, asked: arguments.GetFile) -> types.CallToolResult:
        box = self._session(asked.session_id).box
        data = await self._service.on_files(box.files.get, asked.path)
        return types.CallToolResult(content=content.of_file(asked.path, data, asked.offset))

    async def _list(self, asked: arguments.ListFiles) -> types.CallToolResult:
        box = self._session(asked.session_id).box
        paths = await self._service.on_files(box.files.listing, asked.path)
        return _say("\n".join(paths) or "no files")

    def _session(self, name: str) -> ClientSession:
        """Its notes are the digests of the images that the model has been shown."""
        session = self._service.session(name)
        if not isinstance(session.notes, dict):
            raise Refusal("conflict", "this session belongs to an HTTP client")
        return session


def _say(words: str, *, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[content.text(content.shorten(words))], is_error=failed)
