"""Tools by name: their types, calls made at once, and approvals that stop the clock."""

import asyncio
import enum
import functools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
import pytest
from pydantic import BaseModel, Field, RootModel

from fumehood import Policy, PolicyError, Sandbox, SandboxError, run
from fumehood.sandbox.broker import results, stubs
from fumehood.sandbox.broker.signatures import BadArguments, by_name
from tests.waiting import PATIENCE, wait_until

GATHER = "import asyncio\nawait asyncio.gather(*({} for n in range({})))"


@pytest.fixture(params=["wasm", "native"])
def tier(request):
    if request.param == "native" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    return request.param


def patient(**keys):
    return Policy(**{"timeout": PATIENCE} | keys)


def last_line(result):
    return result.stderr.strip().splitlines()[-1]


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Item:
    """One line of an order."""

    name: str
    price: Decimal
    photo: bytes = b"\xff"


class Order(BaseModel):
    items: list[Item]
    day: date


def place(
    order: Order, size: Size, /, count: Annotated[int, Field(gt=0)] = 1, *, gift: bool = False
):
    """Place an order."""
    return repr((order.items[0].price, order.day, size, count, gift))


async def find(customer: str) -> list[Order]:
    return [Order(items=[Item("pen", Decimal("1.10"))], day=date(2026, 1, 2))]


FOUND = [{"items": [{"name": "pen", "price": "1.10", "photo": b"\xff"}], "day": "2026-01-02"}]


def test_arguments_are_converted_and_results_come_back_as_data(tier):
    code = """
import datetime, decimal
(order,) = await find("c1")
items = [{"name": "x", "price": decimal.Decimal("2.50")}]
other = {"items": items, "day": datetime.date(2026, 3, 4)}
order, place(order, "s"), place(other, "s", "2", gift=True), place.__doc__
"""
    result = run(code, patient(), tools=[place, find], tier=tier)
    assert result.value == [
        FOUND[0],
        repr((Decimal("1.10"), date(2026, 1, 2), Size.SMALL, 1, False)),
        repr((Decimal("2.50"), date(2026, 3, 4), Size.SMALL, 2, True)),
        "Place an order.",
    ], result.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("add(1)", "add() missing 1 required positional argument: 'b'"),
        ("add(1, 2, 3)", "add() takes 2 positional arguments but 3 were given"),
        ("add(1, 2, zz=3)", "add() got an unexpected keyword argument 'zz'"),
        ("add(1, 2, a=3)", "add() got multiple values for argument 'a'"),
        ("add('x', 2)", "add() argument 'a' must be int, not str"),
        ("add(1.5, 2)", "add() argument 'a' must be int, not float"),
        ("add(1, -2)", "add() argument 'b' must be greater than 0"),
        ("call_tool('add', a=None, b=2)", "add() argument 'a' must be int, not None"),
        (
            "place({'items': [{'name': 1, 'price': 1}]}, 's')",
            "place() argument 'order.items[0].name' must be str, not int; "
            "argument 'order.day' is missing",
        ),
    ],
)
def test_a_mistake_reads_like_pythons_own_and_calls_nothing(call, message):
    def add(a: int, b: Annotated[int, Field(gt=0)]):
        seen.append("called")

    seen, events = [], []
    result = run(call, patient(), tools=[add, place], approve=seen.append, on_event=events.append)
    assert (last_line(result), seen) == (f"TypeError: {message}", [])
    assert [each["decision"] for each in events if each["event"] == "tool"] == ["deny"]


def test_javascript_gets_promises_and_the_same_checks():
    code = """
const pending = find({ customer: "c1" });
const caught = (promise) => promise.catch((error) => `${error} ${error instanceof TypeError}`);
[pending instanceof Promise, await pending, await caught(find({})), await caught(find("c1"))]
"""
    result = run(code, patient(), tools=[find], language="javascript")
    assert result.value == [
        True,
        FOUND,
        "TypeError: find() missing 1 required positional argument: 'customer' true",
        "TypeError: find() takes one object, with its arguments by name true",
    ], result.stderr


def test_an_uncaught_failure_of_a_promise_shows_the_line_of_its_call():
    result = run(
        "1;\nawait fail()", patient(), tools={"fail": lambda: 1 / 0}, language="typescript"
    )
    assert "ToolError: fail: ZeroDivisionError" in result.stderr
    assert "at <string>:2:" in result.stderr


def test_the_policy_judges_positional_arguments_by_their_names(tier):
    def pay(amount: int, root: str = "/"):
        return amount

    policy = patient(tools={"pay": {"arguments": {"amount": {"max": 5}, "root": {}}}})
    with Sandbox(policy, tools=[functools.partial(pay, root="/safe")], tier=tier) as box:
        assert box.run("pay(5)").value == 5
        for call in ("pay(6)", "pay('6')", "pay(1, root='/')"):
            assert "ToolDenied" in last_line(box.run(call))
        assert "takes 1 positional argument" in last_line(box.run("pay(1, '/')"))


def test_a_mapping_converts_nothing_and_a_built_in_keeps_its_name(tier):
    def when(day: date):
        return type(day).__name__

    code = "when('2026-01-02'), len('ab'), call_tool('len', day=1)"
    assert run(code, patient(), tools={"when": when, "len": when}, tier=tier).value == [
        "str",
        2,
        "int",
    ]


def test_the_approver_sees_what_the_tool_will_get():
    def wipe(force: bool):
        return force

    seen = []
    result = run("wipe('true')", patient(), tools=[wipe], approve=lambda *c: not seen.append(c))
    assert (result.value, seen) == (True, [("wipe", {"force": True})])


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (datetime(2026, 1, 2, 3, tzinfo=UTC), "2026-01-02T03:00:00Z"),
        ([timedelta(days=1), Path("/a"), Size.SMALL], ["P1D", "/a", "s"]),
        ({date(2026, 1, 2): 1, 404: 2, None: 3}, {"2026-01-02": 1, "404": 2, "null": 3}),
        pytest.param([-(7**9000)], [-(7**9000)], id="a long integer"),
    ],
)
def test_what_a_tool_can_return(value, data):
    assert run("get()", patient(), tools={"get": lambda: value}).value == data


def test_an_image_comes_back_as_png():
    image = pytest.importorskip("PIL.Image").new("RGB", (2, 2))
    assert run("get()[:4]", patient(), tools={"get": lambda: image}).value == b"\x89PNG"


def test_keys_that_clash_in_json_are_an_error_in_every_direction(tier):
    clash = {404: 3, "404": 9}
    with Sandbox(patient(), tools={"get": lambda **_: clash}, tier=tier) as box:
        assert "both '404'" in last_line(box.run("get()"))
        assert "both '404'" in last_line(box.run(f"get(table={clash})"))
        result = box.run(repr(clash))
        assert result.value is None and "two keys" in result.reason
        with pytest.raises(SandboxError, match="both '404'"):
            box.run("1", inputs={"table": clash})


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        ([lambda: 1], "not a function with a name"),
        ([find, find], "two tools named find"),
        ([3], "not a function"),
        (find, "expected a list"),
    ],
)
def test_a_bad_list_of_tools_is_refused(tools, problem):
    with pytest.raises(PolicyError, match=problem):
        Sandbox(tools=tools)


def test_an_annotation_that_cannot_be_read_is_refused():
    def vague(a: "Missing"):  # noqa: F821
        pass

    with pytest.raises(PolicyError, match=r"tools\.vague.*Missing"):
        Sandbox(tools=[vague])


class Meeting:
    """A call returns only once `size` are under way. `most` is the most there ever were."""

    def __init__(self, size):
        self._barrier, self._lock = threading.Barrier(size, timeout=PATIENCE), threading.Lock()
        self._now = self.most = 0

    def attend(self, n=0):
        with self._lock:
            self._now += 1
            self.most = max(self.most, self._now)
        self._barrier.wait()
        with self._lock:
            self._now -= 1
        return n

    async def attend_async(self, n):
        return await asyncio.to_thread(self.attend, n)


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


def called(function, /, *positional, **named):
    (tool,) = by_name([function]).values()
    return tool(**tool.convert(tool.bind(list(positional), named)))


def declared(function):
    return stubs.stubs(by_name([function]).values(), "python")


@dataclass
class Removal:
    path: str
    dry_run: bool = False


class Visit(TypedDict):
    day: date
    note: NotRequired[str]


class Tree(RootModel[list["Tree"]]):
    pass


def test_a_misspelt_field_is_not_dropped():
    def remove(what: Removal):
        return what

    assert called(remove, {"path": "a", "dry_run": True}) == Removal("a", True)
    with pytest.raises(BadArguments, match=r"got an unexpected argument 'what\.dryrun'"):
        called(remove, {"path": "a", "dryrun": True})


def test_the_standard_typed_dict_is_a_type_on_every_python():
    def book(visits: Annotated[list[Visit] | None, "any"]) -> dict[Literal["first"], Visit]:
        return visits

    assert called(book, [{"day": "2026-01-02"}]) == [{"day": date(2026, 1, 2)}]
    assert "note: NotRequired[str]" in declared(book)
    with pytest.raises(BadArguments, match=r"'visits\[0\]\.day' is missing"):
        called(book, [{}])


def test_a_field_as_a_default_gives_its_default_and_its_limits():
    def page(size: int = Field(5, gt=0), query: str = Field(description="Words")):
        return size, query

    assert called(page, query="q") == (5, "q")
    assert "size: Annotated[int, '> 0'] = 5, query: Annotated[str, 'Words'])" in declared(page)
    with pytest.raises(BadArguments, match="'size' must be greater than 0"):
        called(page, -1, "q")
    with pytest.raises(BadArguments, match="missing 1 required argument: 'query'"):
        called(page, 1)


def test_a_decorator_that_is_an_object_hides_no_annotation():
    class Traced:
        def __init__(self, function):
            functools.update_wrapper(self, function)

        def __call__(self, **arguments):
            return self.__wrapped__(**arguments)

    @Traced
    def on(day: date):
        return day

    assert called(on, "2026-01-02") == date(2026, 1, 2)


def test_stubs_of_a_type_that_holds_itself():
    def walk(tree: Tree) -> None:
        pass

    assert "def walk(tree: list[Any])" in declared(walk)


def test_a_field_that_a_pydantic_dataclass_excludes_is_not_sent():
    @pydantic.dataclasses.dataclass
    class User:
        name: str
        password: str = Field(exclude=True)

    assert results.as_data(User("a", "canary")) == {"name": "a"}


def test_times_in_nanoseconds_stay_times():
    import numpy as np
    import pandas as pd

    moment = "2026-01-02T03:04:05.000000006"
    times = [np.datetime64(moment), pd.Timestamp(moment), pd.NaT, np.timedelta64(10**9, "ns")]
    assert results.as_data(times) == [moment, moment, "NaT", "PT1S"]
    with pytest.raises(ValueError, match="finer than a microsecond"):
        results.as_data(np.timedelta64(5, "ns"))


def tag(labels: dict[str, Literal["a", "b"]], key: str = "the host's own", **more: int) -> None:
    pass


def test_stubs_in_python():
    assert stubs.stubs(by_name([place, find, tag]).values(), "python") == (
        Path(__file__).with_name("stubs.py.txt").read_text()
    )


def test_stubs_in_typescript_are_a_program_that_the_guest_accepts():
    with Sandbox(patient(), tools=[place, find, tag], language="typescript") as box:
        assert box.tool_stubs() == Path(__file__).with_name("stubs.ts.txt").read_text()
        assert box.run(box.tool_stubs() + "await find({ customer: 'c1' })").value == FOUND


def test_stubs_do_not_promise_a_name_that_the_guest_has_taken():
    names = run("Object.getOwnPropertyNames(globalThis)", language="javascript").value
    assert {name for name in names if name[0].islower()} <= stubs.JAVASCRIPT_NAMES
    tools = by_name({"fetch": find, "open": find}).values()
    assert 'call_tool(name: "fetch"' in stubs.stubs(tools, "typescript")
    assert "# Only as call_tool('open'" in stubs.stubs(tools, "python")


def test_the_example_agent_runs_in_both_languages():
    example = Path(__file__).parents[3] / "examples/code_mode.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, env=os.environ)
    python, typescript = done.stdout.removeprefix("python:\n").split("typescript:\n")
    assert python == typescript, done.stderr
    assert "refund 44.95 on B-23? yes" in python and "refunded: {'B-23': '44.95'}" in python


def test_plain_tools_run_at_once_by_to_thread(tier):
    code = GATHER.format("asyncio.to_thread(meet, n)", 3)
    assert run(code, patient(), tools={"meet": Meeting(3).attend}, tier=tier).value == [0, 1, 2]


@pytest.mark.parametrize("key", [1.5, -3, True, False, None, float("inf")])
def test_every_kind_of_key_that_can_clash_is_noticed(key):
    with pytest.raises(ValueError, match="two keys"):
        results.measured([{key: 1, json.dumps(key): 2}])


def test_a_secret_is_scrubbed_from_a_typed_result():
    secret = {"KEY": {"hosts": ["api.example.com"], "value": "a-real-looking-secret"}}
    policy = patient(allow_hosts=["api.example.com"], secrets=secret)
    tools = {"get": lambda: Item("a-real-looking-secret", Decimal(1))}
    assert run("get()['name'][::-1]", policy, tools=tools).value[::-1].endswith("placeholder")


@pytest.mark.parametrize(
    "request_",
    [
        "op='tool', name=big, arguments={}",
        "op='tool', name='find', arguments={}, positional=big",
        "op='tool', name='find', arguments={'customer': big}",
        "op='http', url='http://127.0.0.1:1/', method=big, timeout=big, headers=[[big, big]]",
        "op='wait', timeout=-1",
        "op='start', id=big, request=big",
        "op='display', type=big, data=big",
    ],
)
def test_a_malformed_request_never_raises_in_the_caller(request_):
    code = f"from _fumehood import wire\nbig = {{'$int': hex(7**9000)}}\nwire.ask({request_})"
    result = run(code, tools=[find])
    assert result.status == "crashed" or "error" in result.value


def test_a_runs_threads_are_used_again_and_end_with_it():
    threads = []
    tools = {"note": lambda: threads.append(threading.current_thread())}
    with Sandbox(patient(), tools=tools) as box:
        assert box.run("for _ in range(5): note()").ok
        (thread,) = set(threads)
        wait_until(lambda: not thread.is_alive())
