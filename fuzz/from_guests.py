"""Parsers of what a guest, or a worker that it has taken over, can send to the supervisor."""

import contextlib
import json
import os
import re
from collections.abc import Callable
from typing import cast
from urllib.parse import urlsplit

from fumehood import Policy, Sandbox, SandboxError
from fumehood._base import proc, wasm_memory
from fumehood._base.sockets import Socket
from fumehood._base.terminal import neutralise
from fumehood.cli._screen import ScreenFilter
from fumehood.integrations import _keys
from fumehood.sandbox import protocol, values
from fumehood.sandbox.api.sandbox import session_of
from fumehood.sandbox.broker import destination
from fumehood.sandbox.broker.broker import Broker
from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.broker.task import BrokerTask, Threads
from fumehood.sandbox.broker.tools import Toolbox
from fumehood.sandbox.result import Result
from fumehood.sandbox.snapshots import memory
from fumehood.sandbox.supervisor import files, outcome
from fumehood.sandbox.supervisor.output import Output
from fumehood.sandbox.supervisor.worker import Channel
from fumehood.sandbox.tiers.native import refusals
from fumehood.sandbox.tiers.native.jobs.buffer import OutputBuffer
from fumehood.sandbox.workspace import git, git_config, store, versions
from fumehood.server import showing
from fumehood.server.mcp import content, jobs
from fuzz import seeds
from fuzz.target import in_pieces, saved, text

_REPORTS = {each.__name__: each for each in protocol.Report.__subclasses__()}
_SECRET = "not-a-real-secret"
_WITH_A_SECRET = Policy(
    allow_hosts=["a.example"], secrets={"KEY": {"value": _SECRET, "hosts": ["a.example"]}}
)


def order(name: str, count: int = 1, tags: list[str] | None = None, raw: bytes = b"") -> object:
    assert isinstance(name, str) and isinstance(count, int) and 0 <= count <= 9, (name, count)
    return [name, count, tags, raw]


# It allows no host, so no request can lead to a socket or a resolver.
_WITH_A_TOOL = Policy(
    tools={
        "order": {"arguments": {"name": {}, "count": {"min": 0, "max": 9}, "tags": {}, "raw": {}}}
    }
)
_TOOLBOX = Toolbox(_WITH_A_TOOL, [order], None)


class _InThisThread(Threads):
    def start(self, work: Callable[[], None], on_done: Callable[[], None]) -> None:
        work()


def frames(data: bytes) -> None:
    """Whole reports come out, and no order, however the bytes are cut."""
    channel, whole = Channel(cast(Socket, None)), b""
    for piece in in_pieces(data):
        channel.inbox += piece
        while report := channel.next_report(4096):
            assert isinstance(report, protocol.Report) and len(report.body) <= 4096
            whole += protocol.encode(report)
    assert whole + channel.inbox == data


def data_value(data: bytes) -> None:
    value = values.decode(data)
    try:
        again = values.encode(value)
        assert values.encode(values.decode(again)) == again
        json.dumps(values.to_json(value), allow_nan=False)
    except ValueError as error:
        raise AssertionError("what was decoded must be data") from error


def end_of_run(data: bytes) -> None:
    ended = outcome.finished(_WITH_A_TOOL, data)
    assert ended.status in ("ok", "error", "memory") and 0 <= ended.exit_code <= 255


def display(data: bytes) -> None:
    output = Output(4096, Vault(_WITH_A_TOOL), None)
    values.encode(output.add_to_display(outcome.read_table(data)))
    assert sum(len(form) for each in output.displays() for form in each.values()) <= 3 * 4096


def request(data: bytes) -> None:
    broker = Broker(_WITH_A_TOOL, _TOOLBOX, Vault(_WITH_A_TOOL), lambda *_, **__: None, print)
    work = broker.prepare(outcome.read_table(data))
    reply = values.decode(BrokerTask(work, lambda: None, _InThisThread()).result())
    assert "AssertionError" not in str(reply.get("error", ""))[:100], "the tool got a bad argument"


def url(data: bytes) -> None:
    """Pure. Our spelling of it reads the same to us and to the standard library."""
    ours = destination.parse_url(text(data))
    spelt = f"{ours.scheme}://{ours.authority}{ours.target}"
    assert urlsplit(spelt).hostname == ours.host
    assert len(spelt) > 1 << 14 or destination.parse_url(spelt) == ours


def scrubbing(data: bytes) -> None:
    """Each `*` is the secret."""
    output = Output(1 << 24, Vault(_WITH_A_SECRET), None)
    for piece in in_pieces(data.replace(b"*", _SECRET.encode())):
        output.add("stdout", piece)
    output.close()
    assert _SECRET.encode() not in output.whole("stdout")


def terminal_text(data: bytes) -> None:
    shown = neutralise(data.decode(errors="surrogateescape"), one_line=True)
    shown.encode()
    assert not any((each < " " and each != "\t") or "\x7f" <= each <= "\x9f" for each in shown)


def screen(data: bytes) -> None:
    """However it is cut, no string for the terminal itself passes, and nothing unfinished."""
    first = ScreenFilter()
    shown = b"".join(map(first.feed, in_pieces(data)))
    assert not re.search(r"\x1b[\]PX^_k]|[\x80-\x9f]", shown.decode())
    assert ScreenFilter().feed(shown) == shown


def error_output(data: bytes) -> None:
    refusals.explain(_WITH_A_TOOL, 1, data, [])


def _forge(box: Sandbox, data: bytes) -> None:
    """As if its worker had sent these reports: on each line a kind, an id and a body."""
    for line in data.split(b"\n")[:8]:
        with contextlib.suppress(ValueError, KeyError, OverflowError):
            name, number, body = line.split(b" ", 2)
            report = _REPORTS[text(name)](id=int(number), body=body)
            session_of(box).worker.channel.inbox += protocol.encode(report)


def worker_reports(data: bytes) -> None:
    """In a real session. Whatever they say, the run ends with a result."""
    with Sandbox(Policy(timeout=0.5)) as box:
        _forge(box, data)
        box.run("1").to_dict()


def job_reports(data: bytes) -> None:
    """The same from a native executor, while a job runs."""
    with Sandbox(Policy(timeout=0.5), tier="native") as box:
        job = box.start(["cat"])
        _forge(box, data)
        with contextlib.suppress(SandboxError):  # The session may be over already.
            box.exec(["true"]).to_dict()
    job.wait().to_dict()


def git_files(data: bytes) -> None:
    """A guest can write these in a workspace. What we keep of them must read back the same."""
    git.pointer(saved(data), "gitdir: ")
    entries, _ = git_config.parse(text(data))
    harmless = [each for each in entries if git_config.is_harmless(each)]
    if b"\0" not in data:
        assert git_config.parse(git_config.render(harmless)) == (harmless, True)


def git_index(data: bytes) -> None:
    versions.digest_of("/project/.git/index", data)


def job_output(data: bytes) -> None:
    """It is bounded, and holds no secret however it was cut. Each `*` is the secret."""
    buffer = OutputBuffer(4096, Vault(_WITH_A_SECRET))
    for piece in in_pieces(data[:8192].replace(b"*", _SECRET.encode())):
        buffer.add("stdout", piece)
    buffer.close()
    taken = b"".join(piece for _, piece in buffer.take())
    assert len(taken) <= 4096 and _SECRET.encode() not in taken


def git_programs(data: bytes) -> None:
    """What a repository's settings have git run. Each file that they include is in this folder."""
    saved(re.sub(rb"(?<![\w.])[/~]|\.\.", b"", data), "project/.git/config")
    top = os.path.abspath("project")
    for path, _, _ in git.named_paths(f"{top}/.git", top, exists=lambda path: True):
        assert path.startswith("/") and "\0" not in path


def review_plan(data: bytes) -> None:
    """It holds names that a guest chose. It is only read: no step is ever taken."""
    for step in set(store.read_plan(saved(data), "/project") or ()):
        assert step.path.startswith("/") and b"\0" not in os.fsencode(step.path)
        assert not {"", ".", ".."} & set(step.path.split("/")[1:])
        assert all(0 <= each.mode < 1 << 16 for each in (step.old, step.new) if each)


def file_path(data: bytes) -> None:
    """Its parts lead where the path does, and only downwards."""
    path = os.fsdecode(data)
    parts = files._parts(path, "/tmp")
    assert ".." not in parts
    assert "/".join(parts) == os.path.normpath(os.path.join("/tmp", path)).lstrip("/")


def memory_map(data: bytes) -> None:
    """The guest's memory is found, and nothing else, whatever the cache's folder is called."""
    folder = os.fsdecode(data[:4000]).replace("\n", "\\012")  # As the kernel writes it.
    maps = seeds.MAPS.replace("FOLDER", folder)
    assert wasm_memory.find_all(maps, f"/{folder}/python.cwasm") == {seeds.MEMORY_AT}


def process_name(data: bytes) -> None:
    """No name that a guest gives its process changes what `stat` or `status` says of it."""
    name = data.decode(errors="surrogateescape")
    assert proc.parse_stat(f"7 ({name}) R 1 7\n") == ["R", "1", "7"]
    escaped = name.replace("\\", "\\\\").replace("\n", "\\n")  # As the kernel writes it.
    status = proc.parse_numbers(f"Name:\t{escaped[:64]}\nThreads:\t2\n")
    assert {key: value for key, value in status.items() if key != "Name"} == {"Threads": 2}


def changed_pages(data: bytes) -> None:
    """Each bit is a page that a guest has written to. A snapshot must take every one."""
    pages = int.from_bytes(data[:8192])
    for few in (False, True):
        runs = [(at // memory.PAGE, size // memory.PAGE) for at, size in memory._runs(pages, few)]
        taken = sum(((1 << size) - 1) << at for at, size in runs)
        assert taken & pages == pages and (len(runs) <= 256 if few else taken == pages)


def packed_keys(data: bytes) -> None:
    """A value from smolagents' guest. What was unpacked packs and unpacks to the same."""
    value = _keys.unpack(values.decode(data))
    assert repr(_keys.unpack(_keys.pack(value))) == repr(value)


def _assert_inert(words: str) -> None:
    assert not re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]", words)


def mcp_job_output(data: bytes) -> None:
    """Only escapes are stripped, and what is left of them cannot steer a client's terminal."""
    printed = text(data)
    stripped = jobs._ESCAPES.sub("", printed)
    assert stripped.startswith(printed.partition("\x1b")[0])
    assert jobs._ESCAPES.sub("", f"\x1b[1m{printed}\x07\0end").endswith("\0end")
    _assert_inert(content.shorten(stripped))


def mcp_result(data: bytes) -> None:
    """A run's value and output. All its text is inert and short, and only an image is one."""
    value = values.decode(data)
    fields = {"stdout_bytes": data, "value": value, "displays": [{"image/png": data}]}
    result = Result._from_dict(json.loads(seeds.RESULT))._with(**fields)
    for block in content.of_result(result, in_session=True):
        if block.type == "text":
            _assert_inert(block.text)
            assert len(block.text) < 20 * content.LONGEST_TEXT
        else:
            assert isinstance(value, bytes) and showing.image_type(value)


def mcp_file(data: bytes) -> None:
    """However it is cut, a page is that part of the text."""
    offset = data[0] if data else 0
    page = content._page_of_text(iter(in_pieces(data)), offset)
    if text(data).encode() != data or b"\0" in data:
        assert page is None
    else:
        assert page and page[0] == content.text(text(data)[offset:][: content.LONGEST_TEXT])
