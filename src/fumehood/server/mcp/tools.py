"""The tools that run code, and keep sessions and files."""

import asyncio
import base64
import posixpath

from mcp import types

from fumehood._base.units import format_size
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.result import Result
from fumehood.sandbox.work import as_shell_command
from fumehood.server import ceiling, users
from fumehood.server.encoding import ClientProgram
from fumehood.server.mcp import arguments, content
from fumehood.server.mcp.briefing import describe_run
from fumehood.server.mcp.content import say, structured
from fumehood.server.mcp.notes import Notes, find_session
from fumehood.server.mcp.tool import Tool
from fumehood.server.pacing import ThreadMeter
from fumehood.server.queue import Job
from fumehood.server.refusal import Refusal
from fumehood.server.service import SandboxRequest, Service

_SESSION_SCHEMA = {
    "type": "object",
    "properties": {"session_id": {"type": "string"}},
    "required": ["session_id"],
}


class SandboxTools:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._policy = ceiling.narrow(service.ceiling, {})

    def by_name(self) -> dict[str, Tool]:
        native = ' With tier="native", it runs both python and shell, on the same files.'
        return {
            "run_code": Tool(
                arguments.RunCode, self._run, "runs", lambda: describe_run(self._policy)
            ),
            "open_session": Tool(
                arguments.OpenSession,
                self._open,
                "adds",
                "Start a sandbox whose variables and files last between calls, and return its "
                f"session_id. It is closed after {self._service.capacity.idle_timeout:g} s "
                "without use. It outlasts a run that times out or crashes."
                + native
                * self._policy.allow_native,
                _SESSION_SCHEMA,
            ),
            "close_session": Tool(
                arguments.CloseSession,
                self._close,
                "changes",
                "End a session and discard its files.",
            ),
            "put_file": Tool(
                arguments.PutFile,
                self._put,
                "changes",
                "Write a file in a session, making its folders.",
            ),
            "get_file": Tool(
                arguments.GetFile,
                self._get,
                "reads",
                "Read a session's file: text as text, an image as an image, and other data as a "
                f"resource of up to {format_size(content.LARGEST_BINARY)}.",
            ),
            "list_files": Tool(
                arguments.ListFiles,
                self._list,
                "reads",
                "List the files below a folder of a session.",
            ),
        }

    async def _run(self, asked: arguments.RunCode) -> types.CallToolResult:
        job = Job(program := ClientProgram(asked.code))
        if asked.timeout is not None:
            job.timeout = ceiling.limit(self._policy, "timeout", asked.timeout, ARGUMENTS)
        if not asked.session_id:
            language = asked.language or "python"
            order = SandboxRequest(self._policy, language, _tier_for(language, asked.tier))
            result, images = await self._run_alone(order, job)
            shown = await _shown(result, in_session=False)
            return types.CallToolResult(content=shown + images, is_error=not result.ok)
        session, notes = find_session(self._service, asked.session_id)
        tier, language = session.order.tier, asked.language or notes.language
        languages = ("python", "shell") if tier == "native" else (notes.language,)
        if language not in languages or (asked.tier or tier) != tier:
            runs = " and ".join(languages)
            raise Refusal("request", f"this session runs {runs} on the {tier} tier")
        if language == "shell":
            job.work = as_shell_command(program)
        result = await self._service.run_in(session, job)
        images = await self._service.on_files(content.new_images, session.box, notes.images)
        shown = await _shown(result, in_session=True)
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
        tier = _tier_for(asked.language, asked.tier)
        # A native Python session takes commands too, and starts its interpreter only on demand.
        language = "python" if asked.language == "shell" else asked.language
        order = SandboxRequest(self._policy._narrowed({"recover": True}), language, tier)
        session = await self._service.open(order, Notes(asked.language))
        return structured(f"session_id: {session.id}", {"session_id": session.id})

    async def _close(self, asked: arguments.CloseSession) -> types.CallToolResult:
        await self._service.end(find_session(self._service, asked.session_id)[0])
        return say("closed")

    async def _put(self, asked: arguments.PutFile) -> types.CallToolResult:
        session, notes = find_session(self._service, asked.session_id)
        if len(asked.content) > (limit := self._service.capacity.body):
            raise Refusal("too_large", f"content is over the limit of {format_size(limit)}")
        try:
            data = asked.content.encode()
            if asked.encoding == "base64":
                data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError:
            raise Refusal("request", f"content is not valid {asked.encoding}") from None
        files = session.box.files
        await self._service.on_files(files.put, asked.path, data)
        # The model has seen an image that it put there itself.
        path = posixpath.normpath(posixpath.join(files.start, asked.path))
        notes.images[path] = content.digest(data)
        return say(f"wrote {len(data)} bytes")

    async def _get(self, asked: arguments.GetFile) -> types.CallToolResult:
        box = find_session(self._service, asked.session_id)[0].box
        shown = await self._service.on_files(content.of_file, box, asked.path, asked.offset)
        return types.CallToolResult(content=shown)

    async def _list(self, asked: arguments.ListFiles) -> types.CallToolResult:
        box = find_session(self._service, asked.session_id)[0].box
        paths = await self._service.on_files(box.files.listing, asked.path)
        return say("\n".join(paths) or "no files")


async def _shown(result: Result, *, in_session: bool) -> content.Content:
    """A short program's value can take a second to write, so it is done off the event loop."""

    def write() -> content.Content:
        meter = ThreadMeter(users.current().pace)
        shown = content.of_result(result, in_session=in_session)
        meter.rest()
        return shown

    return await asyncio.to_thread(write)


def _tier_for(language: str, tier: str | None) -> str:
    """The weaker tier is never implied."""
    if language == "shell" and tier != "native":
        raise Refusal("request", 'shell needs tier="native", which the operator must allow')
    return tier or "wasm"
