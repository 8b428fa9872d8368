import asyncio
import contextvars
import functools
import math
import threading
from datetime import date

import pytest

from tests.conformance.faces import value
from tests.sandbox.broker.typed import FOUND, GATHER, Meeting, find, last_line
from tests.waiting import PATIENCE


def year(day: date) -> int:
    """Its year."""
    return day.year


def test_typed_tools_convert_refuse_and_describe_themselves(api):
    asked, events = [], []
    approve = lambda *call: not asked.append(call)  # noqa: E731
    box = api.open(tools=[find, year], approve=approve, on_event=events.append)
    assert value(box, "await find('c1'), year('2026-01-02')") == [FOUND, 2026]
    assert [event["event"] for event in events] == ["start", "tool", "tool", "end"]
    assert last_line(box.run("await find(1)")).startswith("TypeError: find() argument 'customer'")
    assert "missing 1 required" in last_line(box.run("year()"))
    assert asked == [("find", {"customer": "c1"}), ("year", {"day": date(2026, 1, 2)})]
    stubs = box.tool_stubs()
    assert "async def find(customer: str) -> list[Order]:" in stubs
    assert stubs.endswith('def year(day: Annotated[str, \'date\']) -> int:\n    """Its year."""\n')


def test_a_tool_gets_and_gives_data_exactly_in_its_callers_context(api):
    seen, chat = [], contextvars.ContextVar("chat")

    def echo(data):
        seen.append((data, chat.get(None)))
        return data

    chat.set("42")
    box = api.open(tools={"echo": echo})
    assert value(box, "echo([b'\\xff', 1e999]) == [b'\\xff', 1e999]")
    assert seen == [([b"\xff", math.inf], "42")]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", GATHER.format("meet(n)", 6)),
        ("typescript", "await Promise.all([0, 1, 2, 3, 4, 5].map((n: number) => meet({ n })))"),
    ],
    ids=["python", "typescript"],
)
def test_calls_run_at_once_up_to_the_limit(api, language, code):
    meeting = Meeting(3)
    box = api.open({"concurrent_calls": 3}, tools={"meet": meeting.attend_async}, language=language)
    assert (value(box, code), meeting.most) == (list(range(6)), 3)


def test_a_tool_that_is_denied_unapproved_or_broken(api):
    called = []
    tools = {name: lambda name=name: called.append(name) for name in ("yes", "no", "unlisted")}
    tools |= {"broken": lambda: 1 / 0, "odd": object}
    policy = {"tools": ["yes", "no", "broken", "odd"]}
    box = api.open(policy, tools=tools, approve=lambda name, _: name != "no" or "no")
    errors = {name: box.run(f"call_tool({name!r})").stderr for name in tools}
    assert (called, errors["yes"]) == (["yes"], "")
    assert "ToolDenied" in errors["no"] and "ToolDenied" in errors["unlisted"]
    assert "ZeroDivisionError" in errors["broken"] and "not JSON data" in errors["odd"]


def test_a_guest_cannot_replace_what_a_partial_has_bound(api):
    def read(path: str, root: str, **options):
        return root + path

    bound = functools.partial(read, root="/safe/")
    for tools in ([bound], {"read": bound}):
        box = api.open(tools=tools)
        assert value(box, "read('a')") == "/safe/a"
        for call in ("read('a', root='/')", "call_tool('read', path='a', root='/')"):
            assert "the host fixes root" in last_line(box.run(call))


def test_a_tool_that_hangs_ends_at_the_deadline(api):
    never = threading.Event()
    try:
        assert api.open(tools={"hang": never.wait}).run("hang()", timeout=0.3).status == "timeout"
    finally:
        never.set()


def test_an_approval_that_comes_too_late_calls_nothing(api):
    late, calls = threading.Event(), []
    options = {"tools": {"pay": lambda: calls.append(1)}, "approve": lambda *_: late.wait(PATIENCE)}
    box = api.open({"approval_timeout": "50ms"}, **options)
    result = box.run("pay()")
    late.set()
    assert box.run("1").ok
    assert "ToolDenied: no approval within approval_timeout = 0.05 s" in last_line(result)
    assert calls == []


def test_a_call_that_a_run_leaves_open_is_cancelled_and_the_session_goes_on(api):
    cancelled, begun = threading.Event(), threading.Event()

    async def hang():
        begun.set()
        try:
            await asyncio.sleep(2 * PATIENCE)
        finally:
            cancelled.set()

    box = api.open(tools={"hang": hang, "find": find, "begun": lambda: begun.wait(PATIENCE)})
    box.run("import asyncio\nleft = asyncio.create_task(hang())\nawait asyncio.sleep(0)\nbegun()")
    assert cancelled.wait(PATIENCE)
    assert "has ended" in last_line(box.run("await left"))
    assert value(box, "await find('c1')") == FOUND


def test_async_callbacks_run_on_the_callers_loop(awaited):
    barrier, loops = asyncio.Barrier(3), {}

    async def note(kind, *_):
        loops[kind] = asyncio.get_running_loop()
        return True

    async def meet(n: int):
        await barrier.wait()
        return await note("tool") and n

    box = awaited.open(tools=[meet], approve=functools.partial(note, "approve"))
    assert value(box, "print(1)\n" + GATHER.format("meet(n)", 3), on_output=note) == [0, 1, 2]
    assert loops == dict.fromkeys(("stdout", "approve", "tool"), awaited.loop)
