"""Parsers of the files and words that users write, and of the files that we wrote for them."""

import ast
import contextlib
import io
import json
import os
import tempfile
import zipfile
from pathlib import Path

from fumehood import FumehoodError, Policy
from fumehood._base import units
from fumehood.backends.command import Command
from fumehood.backends.from_toml import Described
from fumehood.batch import task, tasks_file
from fumehood.batch.plan import make_plan
from fumehood.batch.results_file import ResultsFile
from fumehood.cli import _policy_flags
from fumehood.cli._parser import Parser
from fumehood.cli._source import read_source
from fumehood.engines.dates import parse_as_of
from fumehood.lab.collector import parse_address
from fumehood.packages import wheel
from fumehood.report import collection, formats
from fumehood.report.gate.requirements import load_requirements
from fumehood.sandbox.broker.signatures import by_name
from fumehood.sandbox.broker.stubs import stubs
from fumehood.sandbox.events import line
from fumehood.sandbox.events.verify import verify
from fumehood.sandbox.package_store import Index
from fuzz.target import saved, text

_PLAN = make_plan(Policy(), None, "python", "wasm", None)
_FLAGS = Parser("fuzz", "", examples=[])
_policy_flags.add_policy_flags(_FLAGS)


def policy(data: bytes) -> None:
    """Loading reads no secret and imports no tool. Only starting a sandbox would."""
    for folder in ("data", "out"):
        os.makedirs(folder, exist_ok=True)
    loaded = Policy.load(saved(data))
    assert loaded.replace() == loaded
    json.dumps(loaded._summary(), allow_nan=False)


def host_rule(data: bytes) -> None:
    (rule,) = Policy(allow_hosts=[text(data)]).allow_hosts
    assert Policy(allow_hosts=[str(rule)]).allow_hosts == (rule,)


def small_values(data: bytes) -> None:
    word = data.decode(errors="surrogateescape")
    for parse in (units.parse_size, units.parse_duration, parse_as_of, parse_address):
        with contextlib.suppress(FumehoodError):
            parse(word)


def flags(data: bytes) -> None:
    """Where the quick reader answers at all, it agrees with argparse."""
    argv = text(data[:2000]).split(" ")
    quick = _policy_flags.read_plain(argv, {})
    if quick is not None and not quick.pop("json"):
        slow = vars(_FLAGS.parse_args(argv))
        assert quick == {name: each for name, each in slow.items() if each not in (None, False)}


def event_log(data: bytes) -> None:
    verify(saved(data))


def hashed_event(data: bytes) -> None:
    """Anyone can compute a line's hash, so what lies behind that check is input too."""
    sealed = data[:-1] + b',"hash":"%s"}\n' % line.digest(data).encode()
    verify(saved(sealed))


def results(data: bytes) -> None:
    loaded = collection.load([saved(data, "results.json")])
    formats.render(sorted(formats.FORMATS)[len(data) % len(formats.FORMATS)], loaded).encode()


def requirements(data: bytes) -> None:
    load_requirements(saved(data, "requirements.toml"))


def backend_file(data: bytes) -> None:
    """It is read, and never run."""
    Described(saved(data, "backend.toml"))


def command_template(data: bytes) -> None:
    Command(text(data))


def batch_tasks(data: bytes) -> None:
    for _, each in tasks_file.lines(saved(data)):
        with contextlib.suppress(FumehoodError):
            task_id, fields = tasks_file.parse(each)
            json.dumps(task_id)
            list(task.doubts(fields))
            task.read_task(fields, _PLAN)


def batch_results(data: bytes) -> None:
    """Resuming may drop a last line that was cut short, and nothing else."""
    try:
        ResultsFile(path := saved(data)).close()
    finally:
        assert Path(path).read_bytes().startswith(data[: data.rfind(b"\n") + 1])


def package_index(data: bytes) -> None:
    saved(data, "cache/packages/index.json")
    index = Index.load()
    index.with_dependencies(index.packages)


def wheel_members(data: bytes) -> None:
    """A member's name, a newline, and the wheel's METADATA."""
    name, _, metadata = data.partition(b"\n")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("six-1.0.dist-info/METADATA", metadata)
        archive.writestr(f"a{text(name[:1000])}", "")
    wheel_file(packed.getvalue())


def wheel_file(data: bytes) -> None:
    path = Path(saved(data, "six-1.0-py3-none-any.whl"))
    wheel.read(path)
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        for each in wheel.unpack(path, folder):
            assert (folder / each).resolve().is_relative_to(folder)


def source_file(data: bytes) -> None:
    """It is read, and never run. What comes out can be sent to a guest."""
    read_source(saved(data, "program.py"))[0].encode()


def tool_docstring(data: bytes) -> None:
    """Whatever it holds, it stays a docstring or a comment in the tool's stub."""

    def tool(count: int) -> None: ...

    tool.__doc__ = text(data)
    described = by_name([tool]).values()
    try:
        (stub,) = ast.parse(stubs(described, "python")).body
    except (SyntaxError, ValueError) as error:
        raise AssertionError("the stub is not one function") from error
    assert isinstance(stub, ast.FunctionDef) and len(stub.body) <= 2
    assert stubs(described, "typescript").count("*/") <= 1
