"""Typed tools, displays and TypeScript, through the daemon and its MCP server."""

import base64
import time
from datetime import date

import pytest

from fumehood import client
from tests.sandbox.broker.typed import FOUND, find, last_line
from tests.server.daemons import Served
from tests.server.test_mcp import PNG, caller, over_http

TOOLS = '''
from datetime import date

def weekday(day: date) -> int:
    """Monday is 0."""
    return day.weekday()
'''
POLICY = """
timeout = 120
approval_timeout = "1h"
[tools]
weekday = "tools.py:weekday"
find = {}
year = { approve = true, arguments.day.max_length = 10 }
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator")
    (folder / "tools.py").write_text(TOOLS)
    (folder / "policy.toml").write_text(POLICY)
    command = ("mcp", "--http", "--port", "0")
    with Served("--policy", folder / "policy.toml", command=command) as daemon:
        yield daemon
        assert daemon.errors() == ""


def year(day: date) -> int:
    return day.year


def test_a_clients_typed_tools_beside_the_operators(served):
    asked = []
    approve = lambda *call: not asked.append(call)  # noqa: E731
    with client.Sandbox(tools=[find, year], approve=approve, **served.where) as box:
        result = box.run("await find('c1'), year('2026-01-02'), weekday('2026-01-02')")
        assert result.value == [FOUND, 2026, 4], result.stderr
        assert "max_length" in last_line(box.run("year('2026-01-02T00:00')"))
        assert "async def find(customer: str)" in (stubs := box.tool_stubs())
        assert stubs.count("def find") == 1 and "Monday is 0." in stubs
    assert asked == [("year", {"day": date(2026, 1, 2)})]


def test_the_clock_stops_while_the_client_decides(served):
    approve = lambda *_: not time.sleep(3.2)  # noqa: E731
    with client.Sandbox(tools=[year], approve=approve, **served.where) as box:
        assert box.run("year('2026-01-02')", timeout=3).value == 2026


def test_mcp_shows_stubs_and_passes_displays_on(served):
    code = f"""
display({{"image/png": {PNG!r}}}, {{"image/png": b"<script>", "text/html": "<b>"}}, raw=True)
10 ** (5000 + weekday("2026-01-02"))
"""

    async def talk(connection):
        (tool, *_) = (await connection.list_tools()).tools
        call = caller(connection)
        typed = await call("run_code", code="1 as number", language="typescript")
        return tool.description, await call("run_code", code=code), typed

    description, (words, shown, picture), (typed,) = over_http(talk, served)
    assert "def weekday(day: Annotated[str, 'date']) -> int:" in description
    assert "declare function weekday(" in description and "sys.maxsize" in description
    assert words.text.endswith("value:\n1" + "0" * 5004)
    assert shown.text == "displays:\n<b> [image/png not shown]"
    assert base64.b64decode(picture.data) == PNG
    assert typed.text.endswith("value:\n1")
