"""The native tier over MCP: Python and shell in one session, and jobs."""

import shutil
import sys

import pytest

from tests.server.daemons import Served
from tests.server.team import serving
from tests.server.test_mcp import caller, over_http

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


@pytest.fixture(scope="module")
def served():
    venv = ("--venv", sys.prefix) if sys.prefix != sys.base_prefix else ()
    flags = ("--allow-native", "--timeout", 120, "--memory", "1G", *venv)
    with Served(*flags, command=("mcp", "--http", "--port", "0")) as daemon:
        yield daemon
        assert daemon.errors() == ""


def in_session(talk, served, **opening):
    """`talk` gets a function that calls a tool in one native session, and returns its text."""

    async def session(client):
        opened = await client.call_tool("open_session", {"tier": "native", **opening})

        async def call(tool, **arguments):
            shown = await caller(client)(tool, **opened.structured_content, **arguments)
            return "\n".join(getattr(each, "text", f"<{each.type}>") for each in shown)

        await talk(call)
        await call("close_session")

    over_http(session, served)


def test_the_native_tier_is_offered_when_allowed(served):
    async def talk(client):
        run_code = (await client.list_tools()).tools[0]
        assert run_code.input_schema["properties"]["tier"]["enum"] == ["wasm", "native"]
        assert 'tier="wasm", the default, Python is 32-bit' in run_code.description
        asked = {"code": "seq 3 | wc -l", "language": "shell", "tier": "native"}
        assert (await caller(client)("run_code", **asked))[0].text.endswith("stdout:\n3\n")

    over_http(talk, served)


@pytest.mark.parametrize(("default", "greeting"), [("python", "print(1)"), ("shell", "echo 1")])
def test_one_session_runs_python_and_shell(served, default, greeting):
    async def talk(call):
        await call("run_code", language="python", code="n = 6; open('a', 'w').write('7')")
        await call("run_code", language="shell", code="cp a b")
        said = await call("run_code", language="python", code="n * int(open('b').read())")
        assert said.endswith("value:\n42")
        assert (await call("run_code", code=greeting)).endswith("stdout:\n1\n")
        said = await call("run_code", failed=True, language="javascript", code="1")
        assert "runs python and shell" in said

    in_session(talk, served, language=default)


def test_a_table_keeps_its_lines_and_a_plot_is_an_image(served):
    for module in ("pandas", "matplotlib"):
        pytest.importorskip(module)

    async def talk(call):
        said = await call("run_code", code="import pandas\npandas.DataFrame({'a': [1, 2]})")
        assert said == "status: ok, exit code 0\nvalue, as text:\n   a\n0  1\n1  2"
        code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
        assert (await call("run_code", code=code)).endswith("<image>")

    in_session(talk, served)


async def read_until(call, job, said, words):
    """`said` is what earlier calls gave."""
    while words not in said:
        said += (more := await call("read_job", job_id=job, wait=60))
        assert "output" in more or words in more, said
    return said


def test_a_job_serves_the_sessions_runs_until_it_is_killed(served):
    async def talk(call):
        command = "echo hi > a; python -u -m http.server -b 127.0.0.1 8000"
        said = await call("start_job", command=command)
        assert said.startswith("job_id: 1\nstatus: running")
        await read_until(call, 1, said, "Serving HTTP")
        code = "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/a').read()"
        assert (await call("run_code", code=code)).endswith("b'hi\\n'")
        assert (await call("list_jobs")).startswith("1: running: 'echo hi")
        assert "GET /a" in await call("kill_job", job_id=1)
        assert "refused" in await call("run_code", failed=True, code=code)
        assert "no such job" in await call("read_job", failed=True, job_id=1)

    in_session(talk, served)


def test_a_job_takes_input_on_a_terminal_and_reports_its_end(served):
    async def talk(call):
        command = r"test -t 0 && read n && printf '\e[1m%s\e[0m\n' $((n * 7)) && read n; exit 3"
        await call("start_job", command=command, tty=True, wait=0)
        said = await read_until(call, 1, await call("write_job", job_id=1, text="6\n"), "42\n")
        assert "\\x" not in said
        said = await call("write_job", failed=True, job_id=1, close=True, wait=60)
        assert said.startswith("status: error, exit code 3")

        await call("start_job", command=r"printf 'a\xc3'; read n; printf '\xa9'; read n", wait=60)
        assert (await call("write_job", job_id=2, text="\n", wait=60)).endswith("output:\né")

    in_session(talk, served)


def test_binary_output_keeps_to_the_limit_and_a_terminals_resets_are_dropped(served):
    async def talk(call):
        command = r"head -c 15000 /dev/zero; printf 'e\e(B\e[mn\e7d'"
        said = await call("run_code", language="shell", code=command)
        assert len(said) < 21_000 and said.count("left out") == 1
        gated = f"until test -e go; do sleep 0.1; done; {command}"
        await call("start_job", command=gated, wait=0)
        await call("put_file", path="go", content="")
        said = await call("read_job", job_id=1, until_end=True, wait=100)
        assert len(said) < 21_000 and said.count("left out") == 1
        assert said.endswith("end") and "x1b" not in said

    in_session(talk, served)


def test_with_a_workspace_the_working_folder_is_listed(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "policy.toml").write_text('workspace = "project"\nallow_native = true')

    async def talk(call):
        await call("put_file", path="note", content="hi")
        assert await call("list_files") == str(tmp_path / "project/note")

    command = ("mcp", "--http", "--port", "0")
    with Served("--policy", tmp_path / "policy.toml", command=command) as daemon:
        in_session(talk, daemon)


def test_a_user_has_a_ceiling_sessions_and_a_share_of_jobs_of_their_own(tmp_path):
    settings = {"alice": "", "bob": "policy = { timeout = 77, allow_native = false }"}
    command = ("mcp", "--http", "--port", "0")
    with serving(tmp_path, settings, "--allow-native", "--max-jobs", 2, command=command) as users:
        alice, bob = users

        async def as_alice(client):
            call = caller(client)
            session = (
                await client.call_tool("open_session", {"tier": "native"})
            ).structured_content
            await call("start_job", **session, command="sleep 999", wait=0)
            [said] = await call("start_job", failed=True, **session, command="true")
            assert "limit of 1 jobs" in said.text
            return session

        async def as_bob(client):
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert "start_job" not in tools and "77 s" in tools["run_code"].description
            [said] = await caller(client)("run_code", failed=True, **session, code="1")
            assert "no such session" in said.text

        session = over_http(as_alice, alice)
        for options in ({}, {"mode": "legacy"}):
            over_http(as_bob, bob, **options)
