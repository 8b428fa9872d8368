"""Through the SDK's own client, over both transports."""

import asyncio
import base64
import json
import os
import sys

import pytest

from tests.server.daemons import SECRET, SPIN, Served, refusal
from tests.waiting import wait_until

mcp = pytest.importorskip("mcp")
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR4nGP4z8DwHwAFAAH/iZk9HQAAAABJRU5ErkJggg=="
)


@pytest.fixture(scope="module")
def served():
    with Served("--timeout", 120, command=("mcp", "--http", "--port", "0")) as daemon:
        yield daemon
        assert daemon.errors() == ""


def over_stdio(talk, *flags):
    server = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "fumehood", "mcp", *map(str, flags)],
        env={"FUMEHOOD_CACHE": os.environ["FUMEHOOD_CACHE"], "API_KEY": SECRET},
    )

    async def session():
        async with mcp.Client(server) as client:
            return await talk(client)

    return asyncio.run(session())


def over_http(talk, daemon, **options):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    async def session():
        headers = {"Authorization": f"Bearer {daemon.token}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http:
            transport = streamable_http_client(f"{daemon.url}/mcp", http_client=http)
            async with mcp.Client(transport, **options) as client:
                return await talk(client)

    return asyncio.run(session())


def caller(client):
    async def call(tool, failed=False, **arguments):
        result = await client.call_tool(tool, arguments)
        assert bool(result.is_error) == failed, result
        return result.content

    return call


async def tour(client):
    call = caller(client)
    [said] = await call("run_code", code="print('a'); 6 * 7")
    assert said.text == "status: ok, exit code 0\nstdout:\na\n\nvalue:\n42"
    assert (await call("run_code", code="[1].map(n => n + 1)", language="javascript"))[
        0
    ].text.endswith("[2]")

    session = (await client.call_tool("open_session", {})).structured_content
    await call("put_file", **session, path="a.txt", content="é")
    await call(
        "put_file",
        **session,
        path="in.png",
        content=base64.b64encode(PNG).decode(),
        encoding="base64",
    )
    assert len(await call("run_code", **session, code="png = open('in.png', 'rb').read()")) == 1
    *_, image = await call("run_code", **session, code="open('plot.png', 'wb').write(png)")
    assert (image.type, image.mime_type, base64.b64decode(image.data)) == (
        "image",
        "image/png",
        PNG,
    )
    assert [each.type for each in await call("run_code", **session, code="png")] == [
        "text",
        "image",
    ]
    assert await call("get_file", **session, path="plot.png") == [image]
    assert (await call("get_file", **session, path="a.txt"))[0].text == "é"
    [listing] = await call("list_files", **session)
    assert listing.text.split() == ["/tmp/a.txt", "/tmp/in.png", "/tmp/plot.png"]
    assert "NameError" in (await call("run_code", failed=True, code="png"))[0].text

    [said] = await call("run_code", failed=True, **session, code=SPIN, timeout=0.5)
    assert "status: timeout" in said.text and "This run was undone" in said.text
    assert "status: ok" in (await call("run_code", **session, code="png"))[0].text
    await call("close_session", **session)
    assert "no such session" in (await call("list_files", failed=True, **session))[0].text


def test_over_stdio():
    over_stdio(tour, "--timeout", 120)


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}], ids=["current", "legacy"])
def test_over_http(served, options):
    over_http(tour, served, **options)


def test_http_is_behind_the_daemons_guard(served):
    assert served.stranger.post("/mcp", json={}).status_code == 401
    for headers in ({"Origin": "http://other.test"}, {"Host": "other.test"}):
        assert refusal(served.http.post("/mcp", json={}, headers=headers))[:2] == (403, "origin")


def test_mistakes_and_excess_come_back_readable(served):
    async def talk(client):
        call = caller(client)
        session = (await client.call_tool("open_session", {})).structured_content
        for tool, arguments, words in [
            ("run_cod", {}, "Did you mean 'run_code'"),
            ("run_code", {}, "code: Field required"),
            ("run_code", {"code": "1", "timeout": 500}, "above the ceiling"),
            ("run_code", {"code": "ls", "language": "shell", "tier": "native"}, "allow_native"),
            ("open_session", {"language": "shell"}, 'needs tier="native"'),
            ("run_code", {"code": "1", "language": "javascript", **session}, "runs python"),
            ("put_file", {"path": "a", "content": "?", "encoding": "base64", **session}, "base64"),
            ("get_file", {"path": "/var/tmp/none", **session}, "outside /tmp"),
        ]:
            assert words in (await call(tool, failed=True, **arguments))[0].text
        [said] = await call("run_code", code="print('\\x1b[2J'); [2**64, float('nan')]")
        assert said.text.endswith("\\x1b[2J\n\nvalue:\n[18446744073709551616, NaN]")
        code = "print('a' * 10**6, 'end'); open('b', 'wb').write(b'\\xff'); chr(0xD800)"
        [said] = await call("run_code", **session, code=code)
        assert len(said.text) < 21_000 and "left out" in said.text and "end" in said.text
        assert (await call("get_file", **session, path="b"))[0].resource.blob == "/w=="
        await call("put_file", **session, path="long", content="a" * 20_000 + "b")
        assert "offset=20000" in (await call("get_file", **session, path="long"))[1].text
        assert (await call("get_file", **session, path="long", offset=20_000))[0].text == "b"
        code = f"for n in range(6): open(f'{{n}}.png', 'wb').write({PNG!r})"
        shown = await call("run_code", code=code)
        assert [each.type for each in shown].count("image") == 4
        assert "/tmp/4.png, /tmp/5.png" in shown[-1].text

    over_http(talk, served)


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}], ids=["current", "legacy"])
def test_a_call_that_is_given_up_frees_its_worker(served, options):
    async def talk(client):
        call = asyncio.create_task(client.call_tool("run_code", {"code": SPIN}))
        await asyncio.to_thread(wait_until, lambda: served.metric("fumehood_running") == 1)
        call.cancel()

    over_http(talk, served, **options)
    wait_until(lambda: served.metric("fumehood_running") == 0, 40)


def test_the_descriptions_tell_the_policy_and_nothing_of_the_host(served, generous):
    async def describe(client):
        return {tool.name: tool for tool in (await client.list_tools()).tools}["run_code"]

    closed = over_http(describe, served)
    assert "Network: none." in closed.description
    assert "native" not in str(closed.input_schema) and 'tier="native"' not in closed.description
    text = over_stdio(describe, "--policy", generous.folder / "policy.toml").description
    granted = ("120 s", "200 MiB", "/data (read-only)", "/out (writable)", "double", "API_KEY")
    for words in (*granted, f"127.0.0.1:{generous.port}"):
        assert words in text
    for private in (SECRET, str(generous.folder), "wipe"):
        assert private not in text


def test_the_wire_follows_the_specification(served):
    """Of 2026-07-28, without the SDK's client, which forgives a missing field."""

    def ask(method, version="2026-07-28", header=None, **params):
        meta = {"protocolVersion": version, "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{key}": each for key, each in meta.items()}
        headers = {"MCP-Protocol-Version": version, "Mcp-Method": header or method}
        headers["Accept"] = "application/json, text/event-stream"
        headers |= {"Mcp-Name": params["name"]} if "name" in params else {}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = served.http.post("/mcp", json=body, headers=headers)
        answer = json.loads(response.text.strip().rpartition("\ndata: ")[2])
        return answer.get("result") or (response.status_code, answer["error"]["code"])

    discovered, listed = ask("server/discover"), ask("tools/list")
    assert "2026-07-28" in discovered["supportedVersions"] and "tools" in discovered["capabilities"]
    assert (listed["resultType"], listed["cacheScope"], listed["ttlMs"]) == (
        "complete",
        "private",
        0,
    )
    assert listed["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "fumehood"
    assert listed["tools"][1]["outputSchema"]["required"] == ["session_id"]
    opened = ask("tools/call", name="open_session")
    assert json.loads(opened["content"][-1]["text"]) == opened["structuredContent"]
    assert ask("tools/list", version="2099-01-01") == (400, -32022)
    assert ask("tools/list", header="tools/call") == (400, -32020)
    assert ask("no/such") == (404, -32601)


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("end", [b'"', b'\xff"}'], ids=["cut short", "not UTF-8"])
def test_a_broken_message_is_a_parse_error_whatever_its_size(served, size, end):
    accept = {"Accept": "application/json, text/event-stream"}
    answer = served.http.post("/mcp", content=b'{"id": "' + b"x" * size + end, headers=accept)
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, -32700)


def test_a_long_run_reports_progress(served):
    async def talk(client):
        reported = asyncio.Event()

        async def note(*_):
            reported.set()

        call = client.call_tool(
            "run_code", {"code": "import time; time.sleep(99)"}, progress_callback=note
        )
        run = asyncio.create_task(call)
        await asyncio.wait_for(reported.wait(), 60)
        run.cancel()

    over_http(talk, served)
