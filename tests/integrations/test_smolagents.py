import io
from typing import Any

import pytest

pytest.importorskip("smolagents")

from PIL import Image
from smolagents import CodeAgent, tool

from examples.smolagents_agent import ScriptedModel, population
from fumehood import Policy, SandboxError
from fumehood.integrations.smolagents import FumehoodExecutor


def solve(*steps, policy=None, tier="wasm", **variables):
    """The agent's answer, and its memory of each step."""
    executor = FumehoodExecutor(policy, tier=tier)
    model = ScriptedModel(*steps)
    with CodeAgent([population], model, executor=executor, verbosity_level=-1) as agent:
        return agent.run("task", additional_args=variables), agent.memory.steps[1:]


def test_the_code_runs_in_webassembly_with_tools_and_variables():
    answer, steps = solve(
        "import sys\nprint(sys.platform)\nn = population(town)\nn",
        "final_answer(answer={'n': n + population(city='Brigadoon')})",
        town="Avalon",
    )
    assert answer == {"n": 120_800}
    assert "wasi" in steps[0].observations
    assert steps[0].action_output == 120_000


@pytest.mark.parametrize("clause", ["except Exception", "except"])
def test_a_final_answer_is_not_swallowed(clause):
    code = f"try:\n    final_answer('first')\n{clause}:\n    final_answer('second')"
    assert solve(code)[0] == "first"


def test_an_answer_that_is_not_data_comes_as_text():
    assert solve("import fractions; final_answer(fractions.Fraction(1, 3))")[0] == "1/3"


def test_an_argument_given_twice_is_an_error():
    _, steps = solve("population('Avalon', city='Brigadoon')", "final_answer(1)")
    assert "multiple values for argument 'city'" in str(steps[0].error)


def test_the_model_sees_its_error_and_what_it_printed():
    answer, steps = solve("x = 1\nprint('before')\npopulation('Atlantis')", "final_answer(x)")
    assert answer == 1
    assert "before" in steps[0].observations
    assert "KeyError" in str(steps[0].error)


def test_after_a_timeout_the_agent_goes_on_from_before_that_step():
    answer, steps = solve(
        "kept = 1",
        "x = 1\nwhile True: pass",
        "final_answer(['x' in globals(), kept, town, population(town)])",
        policy=Policy(timeout=3),
        town="Brigadoon",
    )
    assert "This step was undone" in str(steps[1].error)
    assert answer == [False, 1, "Brigadoon", 800]


def test_the_native_tier_runs_programs_and_outlasts_its_interpreter(bubblewrap):
    answer, steps = solve(
        "import subprocess\nkept = subprocess.check_output(['uname', '-n'], text=True)\nkept",
        "x = 1\nwhile True: pass",
        "print(x, population(town))\nimport os; os._exit(1)",
        "try: final_answer(['kept' in globals(), town, population(town)])\nexcept Exception: pass",
        policy=Policy(timeout=5),
        tier="native",
        town="Brigadoon",
    )
    assert steps[0].action_output == "sandbox\n"
    assert "timeout" in str(steps[1].error)
    assert "undone" not in str(steps[1].error)
    assert "variables are lost" in str(steps[2].error)
    assert answer == [False, "Brigadoon", 800]


def test_the_model_hears_what_became_of_a_step_that_went_well(bubblewrap):
    _, steps = solve(
        "import subprocess\nserver = subprocess.Popen(['sleep', '1000'])",
        "'x' * (2 << 20)",
        "print(1)",
        "final_answer(1)",
        tier="native",
    )
    assert "left running was killed" in steps[0].observations
    assert "value_size" in steps[1].observations
    assert not any("fumehood" in step.observations for step in steps[2:])


def test_the_policys_rules_hold_for_the_agents_tools():
    policy = Policy(tools={"population": {"arguments": {"city": {"choices": ["Avalon"]}}}})
    answer, steps = solve("population('Brigadoon')", "final_answer(1)", policy=policy)
    assert "tools.population.arguments.city" in str(steps[0].error)
    assert answer == 1


def test_a_variable_that_is_not_data_is_named():
    with pytest.raises(SandboxError, match="variable picture"):
        solve("1", picture=object())


def test_the_example(example):
    assert example("smolagents_agent.py") == "120800\n"


def test_displays_reach_the_model_as_text_and_images():
    file = io.BytesIO()
    Image.new("RGB", (3, 2)).save(file, "png")
    code = "display([1])\ndisplay({'image/png': picture}, {'image/png': b'junk'}, raw=True)"
    executor = FumehoodExecutor()
    options = {"executor": executor, "step_callbacks": [executor.attach_images]}
    with CodeAgent(
        [], ScriptedModel(code, "final_answer(1)"), verbosity_level=-1, **options
    ) as agent:
        agent.run("task", additional_args={"picture": file.getvalue()})
    first, second = agent.memory.steps[1:]
    assert "[1]\n[an image of 3 x 2 pixels]\n[image/png not shown]" in first.observations
    assert [image.size for image in first.observations_images] == [(3, 2)]
    assert not second.observations_images


@tool
def counts() -> dict:
    """Counts by status."""
    return {404: 3, "404": 9, (1, 2): {None: 0}, "$items": [[1, 2]]}


@tool
def paint() -> Image.Image:
    """A picture."""
    return Image.new("RGB", (3, 2))


@tool
def describe(thing: Any, picture: Image.Image) -> str:
    """Says what it was given.

    Args:
        thing: Anything.
        picture: An image.
    """
    return f"{thing} {picture.size}"


def agent_with(*steps, **options):
    executor, model = FumehoodExecutor(**options), ScriptedModel(*steps)
    return CodeAgent([counts, paint, describe], model, executor=executor, verbosity_level=-1)


@pytest.mark.parametrize("tier", ["wasm", "native"])
def test_keys_that_are_not_text_keep_their_type(request, tier):
    if tier == "native":
        request.getfixturevalue("bubblewrap")
    steps = ("[counts()]", "final_answer([counts(), {given[7]: describe({1: 2}, paint())}])")
    asked = []
    with agent_with(*steps, tier=tier, approve=lambda *call: not asked.append(call)) as agent:
        answer = agent.run("task", additional_args={"given": {7: 8}})
        assert answer == [counts(), {8: "{1: 2} (3, 2)"}]
        assert agent.memory.steps[1].action_output == [counts()]
    assert dict(asked)["describe"]["thing"] == {1: 2}


def test_a_rule_for_arguments_judges_what_the_tool_gets():
    rules = {"paint": {}, "describe": {"arguments": {"thing": {}, "picture": {}}}}
    code = "final_answer(describe({'$items': [[1, 2]]}, paint()))"
    with agent_with(code, policy=Policy(tools=rules)) as agent:
        assert agent.run("task") == "{'$items': [[1, 2]]} (3, 2)"


@pytest.mark.parametrize("image", ["paint()", "given"])
def test_an_image_from_the_host_can_be_the_final_answer(image):
    with agent_with(f"final_answer({image})") as agent:
        answer = agent.run("task", additional_args={"given": Image.new("L", (3, 2))})
    assert answer.to_raw().size == (3, 2)
