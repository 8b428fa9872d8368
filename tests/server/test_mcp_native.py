"""The native tier over MCP: Python and shell in one session, and jobs."""

import shutil
import sys

import pytest

from tests.server.daemons import Served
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
