"""The declarations of tools that a model is shown."""

from pathlib import Path
from typing import Literal

from fumehood import Sandbox, run
from fumehood.sandbox.broker import stubs
from fumehood.sandbox.broker.signatures import by_name
from tests.sandbox.broker.typed import FOUND, Tree, declared, find, patient, place


def test_stubs_of_a_type_that_holds_itself():
    def walk(tree: Tree) -> None:
        pass

    assert "def walk(tree: list[Any])" in declared(walk)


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
