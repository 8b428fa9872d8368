"""The tools for jobs: programs that go on in a native session between calls."""

import codecs
import re
import time

from mcp import types

from fumehood._base.terminal import neutralise
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.policy.limits import read_limit
from fumehood.sandbox.work import Program, as_shell_command
from fumehood.server.background import BackgroundJobs, HeldJob
from fumehood.server.mcp import arguments, content
from fumehood.server.mcp.notes import find_session
from fumehood.server.mcp.tool import Tool
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service

_TERMINAL = (24, 120)
# An answer seldom comes in one piece, so a call waits this long after the first, or for the end.
_SETTLE_SECONDS = 0.3
# A terminal's colours, cursor movements and titles, which are noise to a model.
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[()][0-~]|[78=>M])"
)


class JobTools:
    def __init__(self, service: Service, jobs: BackgroundJobs) -> None:
        self._service, self._jobs = service, jobs

    def by_name(self) -> dict[str, Tool]:
        return {
            "start_job": Tool(
                arguments.StartJob,
                self._start,
                "runs",
                "Start a shell command that goes on between calls, such as a server, a long build "
                'or an interactive program, in a session with tier="native". Returns its job_id '
                "and its first output. run_code in that session reaches its ports on 127.0.0.1. "
                "It shares the session's limits, and ends with the session.",
            ),
            "read_job": Tool(
                arguments.ReadJob,
                self._read,
                "reads",
                "Return what a job has printed since the last call, and its exit code if it ended.",
            ),
            "write_job": Tool(
                arguments.WriteJob,
                self._write,
                "runs",
                "Send input to a job, and return what it prints next.",
            ),
            "kill_job": Tool(
                arguments.KillJob,
                self._kill,
                "changes",
                "End a job and all its processes, and return its last output.",
            ),
            "list_jobs": Tool(arguments.ListJobs, self._list, "reads", "List a session's jobs."),
        }

    async def _start(self, asked: arguments.StartJob) -> types.CallToolResult:
        session, _ = find_session(self._service, asked.session_id)
        if session.order.tier != "native":
            raise Refusal("request", 'jobs need a session that was opened with tier="native"')
        timeout = None if asked.timeout is None else read_limit("timeout", asked.timeout, ARGUMENTS)
        command = as_shell_command(Program(asked.command))
        held = await self._jobs.start(session, command, _TERMINAL if asked.tty else None, timeout)
        words, failed = await self._news(held, asked.wait)
        return content.say(f"job_id: {held.job.id}\n{words}", failed=failed)

    async def _read(self, asked: arguments.ReadJob) -> types.CallToolResult:
        words, failed = await self._news(self._find(asked), asked.wait, to_end=asked.until_end)
        return content.say(words, failed=failed)

    async def _write(self, asked: arguments.WriteJob) -> types.CallToolResult:
        held = self._find(asked)
        try:
            await self._service.on_files(held.job.write, asked.text.encode(errors="replace"), 0)
        except TimeoutError:
            raise Refusal("conflict", "the job has not read its earlier input") from None
        if asked.close:
            await self._service.on_files(held.job.close_input)
        words, failed = await self._news(held, asked.wait)
        return content.say(words, failed=failed)

    async def _kill(self, asked: arguments.KillJob) -> types.CallToolResult:
        held = self._find(asked)
        await self._service.on_files(held.job.kill)
        return content.say((await self._news(held, 0))[0])

    async def _list(self, asked: arguments.ListJobs) -> types.CallToolResult:
        session, _ = find_session(self._service, asked.session_id)
        jobs = (held.job for held in self._jobs.of(session))
        lines = (
            f"{j.id}: {'running' if j.running else 'ended'}: {j.argv[-1]!r:.200}" for j in jobs
        )
        return content.say("\n".join(lines) or "no jobs")

    def _find(self, asked: arguments.OfJob) -> HeldJob:
        find_session(self._service, asked.session_id)
        return self._jobs.find(asked.session_id, asked.job_id)

    async def _news(
        self, held: HeldJob, seconds: float, *, to_end: bool = False
    ) -> tuple[str, bool]:
        """And whether the job failed. Output is taken last, so a call given up loses none."""
        deadline = time.monotonic() + seconds
        await self._jobs.wait(held, seconds, output=not to_end)
        await self._jobs.wait(held, min(_SETTLE_SECONDS, deadline - time.monotonic()), output=False)
        job = held.job
        ended = not job.running  # Before the read, so that no output comes after the last one.
        notes = find_session(self._service, held.session)[1]
        data = notes.unfinished.pop(job.id, b"") + job.read()
        printed, used = codecs.utf_8_decode(data, "replace", ended)
        if data[used:]:
            notes.unfinished[job.id] = data[used:]
        parts, failed = ["status: running"], False
        if ended:
            result = job.wait(0)
            parts, failed = [content.status_line(result)], not result.ok
            self._jobs.let_go(held)
        elif job.dropped:
            parts.append(f"{job.dropped} bytes of its output have been dropped unread.")
        # It leaves room for the lines above.
        if printed := content.shorten(printed, content.LONGEST_TEXT - 1000, _without_escapes):
            parts.append(f"output:\n{printed}")
        return "\n".join(parts), failed


def _without_escapes(printed: str) -> str:
    return neutralise(_ESCAPES.sub("", printed))
