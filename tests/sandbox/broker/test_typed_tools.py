"""Tools by name: what their arguments and results become."""

import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
import pytest
from pydantic import Field

from fumehood import PolicyError, Sandbox, SandboxError, run
from fumehood.sandbox.broker import results
from fumehood.sandbox.broker.signatures import BadArguments
from tests.sandbox.broker.typed import (
    FOUND,
    Item,
    Size,
    called,
    declared,
    find,
    last_line,
    patient,
    place,
)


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


@dataclass
class Removal:
    path: str
    dry_run: bool = False


class Visit(TypedDict):
    day: date
    note: NotRequired[str]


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


def test_the_example_agent_runs_in_both_languages():
    example = Path(__file__).parents[3] / "examples/code_mode.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, env=os.environ)
    python, typescript = done.stdout.removeprefix("python:\n").split("typescript:\n")
    assert python == typescript, done.stderr
    assert "refund 44.95 on B-23? yes" in python and "refunded: {'B-23': '44.95'}" in python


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
