"""Calls that a guest makes at once, and approvals that stop the clock."""

import asyncio
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fumehood import Sandbox, run
from tests.sandbox.broker.typed import (
    GATHER,
    Meeting,
    find,
    patient,
)
from tests.waiting import PATIENCE, wait_until


def test_python_calls_run_at_once_up_to_the_limit_and_are_each_logged(tier):
    meeting, events = Meeting(4), []
    options = {"tools": {"meet": meeting.attend_async}, "on_event": events.append, "tier": tier}
    result = run(GATHER.format("meet(n)", 12), patient(concurrent_calls=4), **options)
    assert (result.value, meeting.most) == (list(range(12)), 4), result.stderr
    assert sum(each["event"] == "tool" for each in events) == 12


def test_javascript_calls_run_at_once_while_timers_fire():
    meeting = Meeting(4)
    code = """
const calls = [0, 1, 2].map((n) => meet({ n }));
await new Promise((done) => setTimeout(done, 1));
await Promise.all([...calls, ...[3, 4, 5, 6, 7].map((n) => meet({ n }))])
"""
    policy = patient(concurrent_calls=4)
    result = run(code, policy, tools={"meet": meeting.attend}, language="javascript")
    assert (result.value, meeting.most) == (list(range(8)), 4), result.stderr


@pytest.fixture
def site():
    """A loopback server that answers only three requests at a time."""
    meeting = Meeting(3)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 + meeting.attend())
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"hi")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetches_run_at_once(site):
    code = f"await Promise.all([1, 2, 3].map(async () => (await fetch('http://{site}/')).text()))"
    assert run(code, patient(allow_hosts=[site]), language="javascript").value == ["hi"] * 3


@pytest.mark.registry
def test_requests_of_httpx_run_at_once(site, tmp_path, monkeypatch):
    from fumehood.packages.install import install

    monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path / "cache"))
    install(["httpx"], None, print)
    code = f"""
import asyncio, httpx
async with httpx.AsyncClient() as client:
    responses = await asyncio.gather(*(client.get("http://{site}/") for _ in range(3)))
try:
    httpx.get("https://{site}/" + "x" * 20_000)
except httpx.ConnectError:
    print("refused")
[each.text for each in responses]
"""
    result = run(code, patient(allow_hosts=[site], packages=["httpx"]))
    assert (result.value, result.stdout) == (["hi"] * 3, "refused\n"), result.stderr


def test_calls_made_at_once_do_not_pass_max_calls():
    async def slow(n):
        await asyncio.sleep(0.01)

    code = "import asyncio\ncalls = map(slow, range(20))\n"
    code += "(await asyncio.gather(*calls, return_exceptions=True)).count(None)"
    assert run(code, patient(tools={"slow": {"max_calls": 3}}), tools=[slow]).value == 3


def test_a_guest_that_starts_more_than_the_limit_is_stopped():
    code = """
from _fumehood import wire
for n in range(3):
    wire.ask(op="start", id=n, request={"op": "tool", "name": "find", "arguments": {}})
"""
    result = run(code, patient(concurrent_calls=2), tools=[find])
    assert result.status == "crashed" and "concurrent_calls" in result.reason


def test_the_clock_stops_while_a_person_decides_and_then_goes_on(tier):
    def approve(name, arguments):
        time.sleep(3.2)
        return True

    policy = patient(approval_timeout=10 * PATIENCE)
    with Sandbox(policy, tools={"one": lambda: 1}, approve=approve, tier=tier) as box:
        box.run("import socket, _fumehood_shared.data")
        result = box.run("print(one())\nimport time; time.sleep(1e6)", timeout=3)
    assert (result.stdout, result.status) == ("1\n", "timeout")
    assert 6.2 <= result.duration < 10 * PATIENCE


def test_a_guest_cannot_compute_off_the_clock_while_an_approval_waits(tier):
    late = threading.Event()
    program = "task = asyncio.ensure_future(pay())\nawait asyncio.sleep(0.1)\nwhile True: pass"

    async def pay():
        pass

    policy = patient(approval_timeout=10 * PATIENCE)
    with Sandbox(policy, tools=[pay], approve=lambda *_: late.wait(PATIENCE), tier=tier) as box:
        box.run("import asyncio")
        result = box.run(program, timeout=0.7)
        late.set()
    assert result.status == "timeout"
    assert result.duration < PATIENCE


def test_asking_again_and_again_of_nobody_does_not_put_the_deadline_off():
    late, asked = threading.Event(), []
    program = "for _ in range(20):\n    try: pay()\n    except ToolDenied: pass"

    def approve(*_):
        asked.append(1)
        return late.wait(PATIENCE)

    with Sandbox(patient(approval_timeout=0.3), tools={"pay": print}, approve=approve) as box:
        result = box.run(program, timeout=0.5)
        late.set()
    assert result.status == "timeout"
    assert len(asked) <= 3


def test_plain_tools_run_at_once_by_to_thread(tier):
    code = GATHER.format("asyncio.to_thread(meet, n)", 3)
    assert run(code, patient(), tools={"meet": Meeting(3).attend}, tier=tier).value == [0, 1, 2]


def test_a_runs_threads_are_used_again_and_end_with_it():
    threads = []
    tools = {"note": lambda: threads.append(threading.current_thread())}
    with Sandbox(patient(), tools=tools) as box:
        assert box.run("for _ in range(5): note()").ok
        (thread,) = set(threads)
        wait_until(lambda: not thread.is_alive())
