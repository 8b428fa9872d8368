import itertools

import pytest

import fumehood
from tests.sandbox.users import user_named


def test_results_come_in_the_order_of_the_tasks():
    tasks = [
        "import time; time.sleep(0.3); 0",
        {"code": "n", "inputs": {"n": 1}},
        "call_tool('two')",
    ]
    results = fumehood.map(tasks, jobs=3, tools={"two": lambda: 2})
    assert [result.value for result in results] == [0, 1, 2]


def test_no_task_sees_anothers_state():
    code = "import os; seen = os.listdir(), 'x' in dir(); x = open('f', 'w'); seen"
    assert [each.value for each in fumehood.map([code] * 6, jobs=1)] == [[[], False]] * 6


def test_tasks_are_drawn_only_as_needed_even_behind_a_slow_one():
    drawn = itertools.count()
    tasks = ("1" if next(drawn) else "import time; time.sleep(4)" for _ in itertools.count())
    results = fumehood.map(tasks, jobs=2)
    assert next(results).ok
    results.close()
    assert next(drawn) <= 64 * 4 + 2


def test_a_bad_task_raises():
    with pytest.raises(fumehood.SandboxError, match="`code`"):
        list(fumehood.map([{"cod": "1"}]))


def test_a_key_that_looks_like_a_slip_gets_a_warning():
    with pytest.warns(UserWarning, match="'lang' is ignored. Did you mean 'language'"):
        assert next(fumehood.map([{"code": "1", "lang": "javascript"}])).ok


def test_one_task_in_place_of_many_is_refused_and_so_is_a_policys_path():
    with pytest.raises(fumehood.SandboxError, match="many tasks"):
        next(fumehood.map({"code": "1"}))
    with pytest.raises(fumehood.PolicyError, match=r"See Policy\.load"):
        next(fumehood.map(["1"], "policy.toml"))


def test_a_caller_that_exits_does_not_wait_for_its_tasks():
    code = """
        import fumehood
        tasks = ["1", *["import time; time.sleep(9999)"] * 3]
        results = fumehood.map(tasks, Policy(timeout="1d"), jobs=2)
        report(next(results).value)
    """
    with user_named("current") as user:
        assert user.python(code) == 1


def test_a_fork_of_the_caller_is_refused_and_harms_nothing():
    code = """
        import fumehood
        results = fumehood.map(["1"] * 4, jobs=1)
        next(results)
        if not os.fork():
            try: list(results)
            except SandboxError as error: raise SystemExit("process that made it" not in str(error))
            raise SystemExit(2)
        report([os.wait()[1], [each.value for each in results]])
    """
    with user_named("current") as user:
        assert user.python(code) == [0, [1, 1, 1]]
