"""Each page's commands and snippets, run in order from an empty folder, as an ordinary user.

They run where there is no uplink, but for those that need the package index.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

import fumehood
from tests.backends.engines import require_isolation
from tests.backends.hosted.stand_ins import require_no_uplink
from tests.manual.needs import NEEDS
from tests.manual.pages import EVERY_PAGE, MANUAL, RUNNABLE, blocks, name_of
from tests.sandbox.users import user_named
from tests.waiting import PATIENCE

INDEX = "the package index"
OWN_COMMANDS = re.compile(r"make |(sudo )?\.ci/|\. \.venv/|python (-m )?(benchmarks|fuzz)")
EXTRAS = {
    "daemon.md": "fastapi",
    "users.md": "fastapi",
    "frameworks.md": "smolagents",
    "mcp.md": "mcp",
}


def to_run(page, *, from_index=False):
    return [
        block
        for block in blocks(page)
        if block.file
        or (
            block.language in RUNNABLE
            and not block.not_run
            and (INDEX in block.needs) == from_index
        )
    ]


def pages_to_run(*, from_index):
    return [
        page
        for page in MANUAL
        if any(not each.file for each in to_run(page, from_index=from_index))
    ]


@contextlib.contextmanager
def reader(name):
    """A user who has activated the environment in which fumehood is installed."""
    with user_named(name) as user:
        user.env["PATH"] = f"{Path(sys.executable).parent}:{user.env['PATH']}"
        yield user


def run(user, block, env):
    """The block's exit status and all that it printed. Whatever it left running is ended."""
    shell = ["sh", "-e"] if block.language == "sh" else [sys.executable]
    # A file, since a pipe would stay open for as long as a job in the background.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        options = {"stdout": output, "stderr": subprocess.STDOUT, "start_new_session": True}
        with user.start([*shell, "-c", block.text], env=env, **options) as process:
            try:
                process.wait(PATIENCE)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return process.returncode, output.read()


def not_printed(sample, output):
    """The sample's lines that the output lacks. An ellipsis stands for the rest of a line."""
    lines = [re.split(r"…|\.\.\.$", line)[0] for line in sample.splitlines()]
    return [line for line in lines if " ".join(line.split()) not in " ".join(output.split())]


def follow(page, *, from_index=False):
    with reader("ordinary") as ordinary:
        for block in to_run(page, from_index=from_index):
            if block.file:
                ordinary.write(block.file, block.text)
                continue
            with contextlib.ExitStack() as stack:
                needs_root = "a Docker image" in block.needs
                user = stack.enter_context(reader("root")) if needs_root else ordinary
                env = {}
                for need in block.needs:
                    env |= stack.enter_context(NEEDS[need](user))
                status, output = run(user, block, env)
                where = f"{page.name}, line {block.line}:\n{output}"
                assert status == 0, where
            assert "Traceback" not in output, where
            # A sample shows what the real service answers, and a stand-in's answer differs.
            if from_index or not block.needs:
                assert not_printed(block.sample, output) == [], where


@pytest.mark.parametrize("page", pages_to_run(from_index=False), ids=name_of)
def test_a_page_works_as_written(page):
    require_isolation()
    require_no_uplink()
    pytest.importorskip(EXTRAS.get(page.name, "fumehood"))
    follow(page)


@pytest.mark.registry
@pytest.mark.parametrize("page", pages_to_run(from_index=True), ids=name_of)
def test_what_a_page_installs_from_the_index(page):
    if page.name == "native.md" and not (
        shutil.which("bwrap") and "user-namespace" in fumehood.run("pass").walls
    ):
        pytest.skip("the native tier needs bubblewrap and user namespaces")
    follow(page, from_index=True)


@pytest.mark.parametrize("page", EVERY_PAGE, ids=name_of)
def test_no_block_escapes_its_run(page):
    """By another name for its language, a misspelt mark, or a mark that it does not deserve."""
    found = list(blocks(page))
    assert {block.language for block in found} <= {*RUNNABLE, "json", "text", "toml"}
    marks = re.findall(r"^<!-- (?:file|needs|not run)", page.read_text(), re.MULTILINE | re.I)
    assert len(marks) == sum(bool(each.file or each.needs or each.not_run) for each in found)
    for block in found:
        assert set(block.needs) <= NEEDS.keys()
        if block.not_run:
            for command in block.text.replace("\\\n", "").splitlines():
                assert OWN_COMMANDS.match(command), (
                    "only what builds, tests or times the project itself may be left out"
                )


@pytest.mark.parametrize("page", EVERY_PAGE, ids=name_of)
def test_each_sample_of_a_file_parses(page):
    for block in blocks(page):
        if parse := {"json": json.loads, "toml": tomllib.loads}.get(block.language):
            assert parse(block.text)


@pytest.mark.parametrize(
    ("body", "fails"),
    [
        ("```sh\necho one two\n```\n\n```text\none …\n```", False),
        ("```sh\necho one two\n```\n\n```text\none three\n```", True),
        ("```sh\nfalse\ntrue\n```", True),
        ("```python\nassert 1 == 2\n```", True),
        ("<!-- file: a.toml -->\n```toml\nb = 1\n```\n\n```sh\ngrep b a.toml\n```", False),
    ],
)
def test_a_page_that_is_wrong_fails(tmp_path, body, fails):
    (tmp_path / "page.md").write_text(body)
    with pytest.raises(AssertionError) if fails else contextlib.nullcontext():
        follow(tmp_path / "page.md")
