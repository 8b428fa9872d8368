"""Requests that would stall the daemon or swell it, and the parts that keep them from that."""

import asyncio
import decimal
import functools
import gc
import json
import socket
import threading
import weakref
from contextlib import ExitStack, closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import Policy, Result
from fumehood._base import proc
from fumehood.sandbox import values
from fumehood.server import encoding, priority, showing, users
from fumehood.server.capacity import Capacity
from fumehood.server.http import guard
from fumehood.server.http.app import make_app
from fumehood.server.pacing import Pace, Patience, ThreadMeter
from fumehood.server.queue import Job, Queue
from fumehood.server.refusal import Refusal
from fumehood.server.service import Service
from fumehood.server.threads import ThreadsByUser
from fumehood.server.token import OneToken
from tests.server.daemons import Served, refusal
from tests.waiting import wait_until

MANY = 10**6
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)
QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def keys(count):
    return ",".join(f'"{n:x}":0' for n in range(count))


def growth(daemon, action):
    """What `action` returns, and the MiB by which it raised the daemon's memory at most."""
    folder = f"/proc/{daemon.process.pid}"
    with open(f"{folder}/clear_refs", "w") as file:
        file.write("5")  # Resets the peak.
    before = proc.numbers(f"{folder}/status")["VmRSS"]
    return action(), (proc.numbers(f"{folder}/status")["VmHWM"] - before) >> 10


def user(name="someone", **capacity):
    return users.User(name, Policy(), Capacity(**capacity))


@pytest.mark.parametrize(
    ("body", "status"),
    [
        pytest.param(lambda: f"{{{keys(MANY)}}}", 413, id="unknown keys"),
        pytest.param(lambda: f'{{"code":"","policy":{{{keys(1001)}}}}}', 413, id="a policy"),
        pytest.param(lambda: json.dumps({"code": "", "argv": [0] * 10_001}), 413, id="wrong items"),
        pytest.param(lambda: f'{{"argv":[{"[]," * 4 * MANY}0]}}', 413, id="lists"),
        pytest.param(lambda: json.dumps({"argv": ["a"] * 220_000}), 413, id="words"),
        pytest.param(lambda: f'{{"inputs":{{{keys(MANY)}}}}}', 413, id="names"),
        pytest.param(lambda: "[" * 10 * MANY, 422, id="depth"),
        pytest.param(lambda: "[" * 100_000, 422, id="less depth"),
        pytest.param(
            lambda: f'{{"code":"","inputs":{{"x":{"[" * 600}{"]" * 600}}}}}', 422, id="deep"
        ),
        pytest.param(lambda: f'{{"code":"","timeout":{"9" * MANY}}}', 422, id="digits"),
        pytest.param(lambda: json.dumps({"code": "", "timeout": "1" * 10 * MANY}), 422, id="text"),
        pytest.param(
            lambda: json.dumps({"code": "", "policy": {"allow_hosts": ["é." * 2 * MANY]}}),
            413,
            id="host",
        ),
    ],
)
def test_a_costly_body_is_refused_in_little_memory(daemon, body, status):
    content = body().encode()
    answer, grown = growth(daemon, lambda: daemon.http.post("/v1/run", content=content))
    assert answer.status_code == status, answer.text
    assert grown < 16 + 6 * len(content) / 2**20


def test_every_route_bounds_its_json(daemon):
    paths, body = daemon.stranger.get("/openapi.json").json()["paths"], f"{{{keys(1001)}}}"
    routes = [
        (method, path)
        for path, operations in paths.items()
        for method, operation in operations.items()
        if "application/json" in operation.get("requestBody", {}).get("content", ())
    ]
    assert len(routes) > 5
    for method, path in [*routes, ("post", "/demo/run")]:
        assert daemon.http.request(method, path, content=body).status_code == 413, path


def test_large_data_within_the_limits_arrives_whole(daemon):
    inputs = {"numbers": list(range(50_000)), "text": '\\",[{:' * 400_000}
    code = "[sum(numbers), len(text), text[-6:]]"
    assert daemon.run(code, inputs=inputs).json()["value"] == [1249975000, 2_400_000, '\\",[{:']


@pytest.mark.parametrize(
    "rows", [["ab"] * 1_100_000, [{"id": 1, "tags": [None]}] * 150_000], ids=["text", "records"]
)
def test_many_small_items_are_taken_in_little_memory(daemon, rows):
    content = values.encode({"code": "[len(rows), rows[-1]]", "inputs": {"rows": rows}})
    answer, grown = growth(daemon, lambda: daemon.http.post("/v1/run", content=content))
    assert answer.json()["value"] == [len(rows), rows[-1]]
    assert grown < 12 + 5 * len(content) / 2**20


def serving_mcp(*flags):
    pytest.importorskip("mcp")
    return Served("--timeout", 120, *flags, command=("mcp", "--http", "--port", "0"))


def call_tool(daemon, tool, **arguments):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    request["params"] = {"name": tool, "arguments": arguments}
    accept = {"Accept": "application/json, text/event-stream"}
    content = json.dumps(request, ensure_ascii=False).encode()
    answer = daemon.http.post("/mcp", content=content, headers=accept)
    return json.loads(answer.text.partition("data: ")[2])["result"]


@pytest.mark.parametrize(
    ("letter", "count", "words"), [("x", 15 * MANY, "15000000"), ("é", 7 * MANY, "over the limit")]
)
def test_long_code_takes_no_more_memory_over_mcp(letter, count, words):
    with serving_mcp() as daemon:
        call_tool(daemon, "run_code", code="1")
        code = f"len('{letter * count}')"
        result, grown = growth(daemon, lambda: call_tool(daemon, "run_code", code=code))
        assert words in result["content"][0]["text"]
        assert grown < 12 + 5 * len(code.encode()) / 2**20


def test_all_of_an_mcp_message_but_its_arguments_text_counts_as_settings():
    long = "x" * 3 * MANY
    bodies = [{"id": long}, {"params": {"_meta": {"a": long}}}, {"params": {"arguments": [long]}}]
    with serving_mcp() as daemon:
        for body in (f"{{{keys(10_001)}}}", *map(json.dumps, bodies)):
            assert daemon.http.post("/mcp", content=body).status_code == 413


def test_a_large_file_is_never_held_whole():
    with serving_mcp("--disk", "200M") as daemon:
        call = functools.partial(call_tool, daemon)

        def fetch():
            made = call("run_code", code="open('a.png', 'w').truncate(100 << 20)", **session)
            assert "Not shown" in made["content"][-1]["text"]
            assert "over the limit" in str(call("get_file", path="a.png", **session))
            with daemon.http.stream(
                "GET", f"/v1/sessions/{session['session_id']}/file?path=a.png"
            ) as answer:
                return sum(map(len, answer.iter_bytes()))

        session = call("open_session")["structuredContent"]
        size, grown = growth(daemon, fetch)
        assert (size, grown < 40) == (100 << 20, True)
        call("run_code", code="open('t', 'w').write('€' * 87_380 + 'abc' + 'é' * 10**5)", **session)
        page, rest = call("get_file", path="t", offset=87_379, **session)["content"]
        assert page["text"] == "€abc" + "é" * 19_996 and "80004 more" in rest["text"]


def test_a_tools_answer_over_its_limit_is_refused_as_usual(daemon):
    with daemon.stream(
        "/v1/run", code="call_tool('t')", tools=["t"], policy={"tool_size": 99}
    ) as lines:
        daemon.http.post(f"/v1/answers/{next(lines)['id']}", json={"value": [0.1] * 50_000})
        assert "tool_size" in list(lines)[-1]["result"]["stderr"]


def test_an_output_that_swells_as_json_is_never_held_as_json(daemon):
    code = "import sys; sys.stdout.buffer.write(b'\\0\\xff' * (4 << 20))"
    answer, grown = growth(daemon, lambda: daemon.run(code))
    assert Result._from_dict(answer.json()).stdout_bytes == b"\0\xff" * (4 << 20)
    assert grown < len(answer.content) / 2**20 * 0.6


def test_unread_answers_hold_back_further_ones():
    with Served("--max-body", "64K", "--timeout", 120) as daemon:
        session = daemon.open()
        daemon.http.post(f"{session}/run", json={"code": "open('/tmp/f', 'w').write('x' * 99999)"})
        with daemon.send("/v1/run", code="print('\\0' * (8 << 20))") as unread:
            unread.recv(1)
            assert "unread answers" in refusal(daemon.http.get(f"{session}/file?path=f"))[2]
        wait_until(lambda: daemon.http.get(f"{session}/file?path=f").status_code == 200)


def test_idle_connections_give_way_to_new_ones():
    proc.allow_many_descriptors()
    small = [f"--max-{name}=1" for name in ("runs", "queue", "sessions", "jobs", "connections")]
    with Served(*small) as daemon, ExitStack() as held:
        mine = held.enter_context(daemon.send("/v1/run", code="1"))
        oldest, *_ = [held.enter_context(daemon.connect()) for _ in range(1200)]
        assert daemon.stranger.get("/health").status_code == 200
        assert daemon.metric("fumehood_connections") < 1100
        with suppress(ConnectionError):
            assert oldest.recv(1) == b""
        assert mine.recv(4096).startswith(b"HTTP/1.1 200")
        assert daemon.errors() == ""


@pytest.mark.parametrize(
    "sent",
    [
        b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" * 1000,
        b"GET /health HTTP/1.1\r\n" + b"a:b\r\n" * 5000,
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 200_000,
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nTrailer: " + b"x" * MANY,
    ],
    ids=["pipelining", "headers", "chunks", "a trailer"],
)
def test_a_stranger_who_abuses_http_loses_the_connection(daemon, sent):
    with daemon.connect() as connection, suppress(ConnectionError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        connection.settimeout(25)  # Less than the daemon waits for a head.
        connection.sendall(sent)
        while connection.recv(1 << 16):
            pass
    assert daemon.stranger.get("/health").status_code == 200


@QUICK
@given(DATA)
def test_pieces_add_up_to_the_usual_json(value):
    assert b"".join(encoding.pieces(value)).decode() == json.dumps(values.to_json(value))
    assert b"".join(encoding.pieces(value, exact=True)) == values.encode(value)


@QUICK
@given(st.binary(max_size=6) | st.text(max_size=3).map(str.encode), st.integers(0, 4), DATA)
def test_a_result_is_the_same_wherever_its_output_is_cut(end, before, value):
    fields = dict.fromkeys(Result.__annotations__) | {"stderr_bytes": end, "value": value}
    printed = b"x" * (encoding._SLICE - before) + end
    result = Result(**fields | {"stdout_bytes": printed, "displays": [{"image/png": end}]})
    assert b"".join(encoding.pieces(result)).decode() == json.dumps(result.to_dict())


def test_a_long_integer_written_in_pieces_has_every_digit():
    for number in (0, -7, 10**2000 - 1, 10**2000, -(10**6000) - 5, 7**9000):
        assert showing.value_text(number) == str(decimal.Decimal(number))


def test_mcp_writes_a_result_off_the_event_loop(monkeypatch):
    pytest.importorskip("mcp")
    from fumehood.server.mcp import content, tools

    monkeypatch.setattr(content, "of_result", lambda *_, **__: threading.current_thread())
    with users.acting_as(user()):
        assert asyncio.run(tools._shown(None, in_session=False)) is not threading.current_thread()


def test_only_one_who_is_ahead_of_an_active_user_waits(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    heavy, light = paces = [Pace(), Pace()]
    heavy.peers = light.peers = paces
    heavy.charge(5)
    assert heavy.delay() == 0
    light.charge(0.001)
    assert heavy.delay() > light.delay() == 0
    light.charge(5)
    assert heavy.delay() == light.delay() == 0
    heavy.charge(500)
    now[0] += 3
    assert heavy.delay() == 0


def test_the_smallest_share_still_gets_a_hundredth_of_the_daemons_time(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    small, large = paces = [Pace(0.001), Pace(1000)]
    small.peers = large.peers = paces
    large.charge(0)
    small.charge(0.009)
    assert small.delay() == 0
    small.charge(0.002)
    assert small.delay() > 0


def test_waiting_for_ones_turn_is_not_charged(monkeypatch):
    """Or the cost of looking at the clock could keep a small share waiting for ever."""

    async def charges(naps):
        pace, charged, delays = Pace(), [], iter([0.001] * naps)
        pace.peers = [pace]
        monkeypatch.setattr(pace, "charge", charged.append)
        monkeypatch.setattr(pace, "delay", lambda **_: next(delays, 0))
        await pace.timed(pace.wait())
        assert next(delays, None) is None
        return len(charged)

    assert asyncio.run(charges(20)) == asyncio.run(charges(3))


@pytest.mark.parametrize("stage", ["admission", "reading", "parsing"])
def test_an_upload_that_is_kept_waiting_is_refused(monkeypatch, stage):
    """From that stage on, its user stays over their share for ever."""
    someone, reached, sent = user(), {"admission"}, []
    monkeypatch.setattr(guard, "UPLOAD_SECONDS", 0.05)
    monkeypatch.setattr(someone.pace, "delay", lambda **_: 0.01 * (stage in reached))
    pieces = [b'{"code": "', b"x" * 100_000, b'"}']

    async def receive():
        reached.add("reading" if len(pieces) > 1 else "parsing")
        return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}

    async def send(message):
        sent.append(message)

    async def post(size):
        app = make_app(service, OneToken("t", someone), [], mcp=False)
        headers = {b"host": b"localhost", b"authorization": b"Bearer t", b"content-length": size}
        scope = {"type": "http", "method": "POST", "path": "/v1/run", "query_string": b""}
        scope |= {"headers": list(headers.items()), "fumehood.identified": lambda _: None}
        await app(scope, receive, send)

    with closing(Service(Policy(), Capacity(warm=1))) as service:
        asyncio.run(post(b"%d" % sum(map(len, pieces))))
    start, body = sent
    assert start["status"] == 429 and (b"retry-after", b"1") in start["headers"]
    assert "of the server's time" in json.loads(body["body"])["error"]["message"]
    assert (len(pieces), someone.held) == ({"admission": 3, "reading": 2, "parsing": 0}[stage], 0)


def test_one_who_need_not_wait_is_never_refused_for_lateness():
    late = Patience(-1)
    asyncio.run(late.wait(Pace()))
    ThreadMeter(Pace(), late).rest()
    with pytest.raises(Refusal):
        late.sleep(0.01)


def test_a_users_runs_together_weigh_about_as_much_as_one():
    for runs in (1, 2, 8, 32):
        assert runs / 1.25 ** priority.niceness(runs, 1, long=False) == pytest.approx(1, rel=0.15)


def test_a_scarce_turn_goes_round_the_users():
    order, go = [], threading.Event()

    def work():
        go.wait()
        order.append(users.current().name)

    async def compete():
        queue, runs = Queue(Capacity(runs=1), lambda: None), []
        for each, count in ((user("a", runs=1), 4), (user("b", runs=1), 2)):
            with users.acting_as(each):
                runs += [asyncio.create_task(queue.run(Job(None), work)) for _ in range(count)]
        await asyncio.sleep(0)
        go.set()
        await asyncio.gather(*runs)
        queue.close()

    asyncio.run(compete())
    assert "".join(order) == "aababa"


def test_a_run_that_fails_is_freed_without_the_collector():
    def work():
        raise Refusal("request", "it is too large")

    async def fail():
        queue, job = Queue(Capacity(), lambda: None), Job(None)
        with users.acting_as(user()), suppress(Refusal):
            await queue.run(job, work)
        queue.close()
        return weakref.ref(job)

    gc.disable()
    try:
        assert asyncio.run(fail())() is None
    finally:
        gc.enable()


def test_one_users_blocked_threads_are_not_anothers():
    go = threading.Event()
    with ThreadsByUser() as threads:
        try:
            with users.acting_as(user()):
                for _ in range(40):
                    threads.submit(go.wait)
            with users.acting_as(user()):
                assert threads.submit(int, "7").result(timeout=60) == 7
        finally:
            go.set()
