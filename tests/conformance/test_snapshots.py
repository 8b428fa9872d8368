"""Snapshots, forks and recovery."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import PolicyError, SandboxError
from tests.conformance.faces import value
from tests.server.daemons import SPIN


def test_a_fork_has_the_state_policy_and_tools_and_goes_its_own_way(api):
    box = api.open({"env": {"A": "1"}}, tools={"one": lambda: 1})
    value(box, "import os; moves = ['e4']")
    box.put_file("f", "one")
    with box.fork() as twin:
        value(twin, "moves.append('e5'); open('f', 'a').write(' two')")
        assert (value(box, "moves"), box.get_file("f")) == (["e4"], b"one")
        box.close()
        assert value(twin, "moves, one(), os.environ['A']") == [["e4", "e5"], 1, "1"]
        assert twin.get_file("f") == b"one two"


def test_a_snapshot_revives_a_dead_session_any_number_of_times(api):
    box = api.open()
    value(box, "x = [1]")
    point = box.snapshot()
    assert point.size > 0 and "of a python sandbox" in repr(point)
    for _ in range(2):
        assert not box.run("x.append(2); open('f', 'w'); import os; os._exit(3)").session_alive
        with pytest.raises(SandboxError, match="session is over"):
            box.snapshot()
        box.restore(point)
        assert (box.alive, value(box, "x"), box.list_files()) == (True, [1], [])
    box.close()
    assert value(api.open(start=point), "x") == [1]
    with pytest.raises(SandboxError, match="closed"):
        box.restore(point)


def test_threads_can_fork_one_sandbox_at_once(api):
    box = api.open()
    value(box, "big = b'x' * 5_000_000")

    def work(_):
        with box.fork() as twin:
            return value(twin, "big.count(b'x')")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [5_000_000] * 4


def test_a_start_has_the_snapshots_language_and_only_its_own_grants(api):
    box = api.open(language="javascript", tools={"one": lambda: 1})
    value(box, "let n = await one()")
    twin = api.open(start=box.snapshot())
    assert value(twin, "n") == 1
    assert "ToolDenied" in twin.run("call_tool('one')").stderr


def test_snapshots_and_restores_are_events_at_once(api):
    events = []
    box = api.open(on_event=events.append)
    box.restore(point := box.snapshot())
    box.fork().close()
    assert [each["event"] for each in events] == ["snapshot", "restore"] * 2
    assert events[0]["snapshot"] == events[1]["snapshot"] and events[1]["snapshot"] in repr(point)


def test_misuse_is_refused_clearly_and_changes_nothing(api):
    box, small = api.open(), api.open({"files": 1})
    value(box, "open('a', 'w').close(); open('b', 'w').close()")
    value(small, "mine = 1")
    point = box.snapshot()
    for attempt in (lambda: small.restore(point), lambda: api.open({"files": 1}, start=point)):
        with pytest.raises(PolicyError, match="does not fit this policy: it needs files = 2"):
            attempt()
    assert value(small, "mine") == 1
    with pytest.raises(SandboxError, match="of a javascript sandbox, not python"):
        api.open(start=api.open(language="javascript").snapshot(), language="python")
    with pytest.raises(SandboxError, match="expected a Snapshot, not str"):
        api.open(start="point")
    with pytest.raises(TypeError, match="memory only"):
        pickle.dumps(point)
    with pytest.raises(AttributeError):
        point.size = 0


def test_the_native_tier_has_no_snapshots_but_recovers(api, native):
    box = api.open({"recover": True}, tier=native)
    with pytest.raises(SandboxError, match="native tier has no snapshots"):
        box.fork()
    assert box.run(f"x = 1\n{SPIN}", on_output=lambda *_: box.cancel()).recovered
    assert value(box, "x") == 1


def test_with_recover_a_stopped_run_is_undone_and_an_ordinary_error_is_not(api):
    box, damage = api.open({"recover": True}), f"rows.clear(); open('f', 'w').close()\n{SPIN}"
    assert not box.run("rows = [1]; 1 / 0").recovered
    result = box.run(damage, timeout=0.2)
    assert (result.status, result.recovered, result.session_alive) == ("timeout", True, True)
    assert box.run(damage, on_output=lambda *_: box.cancel()).recovered
    with pytest.raises(ZeroDivisionError):  # To a daemon, this is a client that hangs up.
        box.run(damage, on_output=lambda *_: 1 / 0)
    assert (value(box, "rows"), box.list_files(), box.alive) == ([1], [], True)
