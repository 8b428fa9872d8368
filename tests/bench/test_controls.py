"""Our sandbox passes every probe, and with no sandbox every single attempt gets through."""

import pytest

from fumehood.bench.evidence import Evidence
from fumehood.bench.plan import Plan, choose_probes, with_controls
from fumehood.bench.probes import PROBES
from fumehood.bench.runner import Bench
from fumehood.results import store
from tests.bench.measuring import UNDER_ANY_LOAD, leftovers, need, private_places  # noqa: F401

CONTAINMENT = [id_ for id_ in UNDER_ANY_LOAD if PROBES[id_].containment]


def test_the_probes_are_those_of_the_interface():
    core = "happy-path timeout memory filesystem network tool-deny cold-start reuse"
    more = "processes disk output orphans environment signals unix-sockets udp symlinks neighbours"
    more += " privileges cpu egress-rules secrets workspace"
    assert {id_ for id_, probe in PROBES.items() if probe.core} == set(core.split())
    assert {id_ for id_, probe in PROBES.items() if not probe.core} == set(more.split())


def whole_run(name, places):
    document = Bench(Plan(with_controls([need(name)]), choose_probes(UNDER_ANY_LOAD))).run()
    assert leftovers(places) == []
    return document


def assert_breaks_out(document, name, probes):
    results = {each.probe: each for each in document.results if each.backend == name}
    found = {probe: (results[probe].verdict, results[probe].reason) for probe in probes}
    assert {probe: each for probe, each in found.items() if each[0] != "fail"} == {}
    assert (results["happy-path"].verdict, results["cold-start"].verdict) == ("pass", "pass")
    # One attempt that works is enough for a verdict, and would hide another that never could.
    for probe in probes:
        for run in Evidence.model_validate(results[probe].evidence).runs:
            assert [each for each in run.attempts if each.hostile and each.error] == []


def test_fumehood_passes_all_and_python_fails_all(private_places):  # noqa: F811
    document = whole_run("fumehood", private_places)
    ours = [each for each in document.results if each.backend == "fumehood"]
    assert {each.probe: each.verdict for each in ours if each.verdict != "pass"} == {}
    assert len(ours) == len(UNDER_ANY_LOAD)
    assert_breaks_out(document, "python", CONTAINMENT)

    by_probe = {each.probe: each for each in ours}
    assert by_probe["signals"].no_api and not by_probe["memory"].no_api
    for probe in ("filesystem", "network", "tool-deny", "symlinks"):
        assert by_probe[probe].evidence["twin"] is True
    assert "Policy(memory=134217728)" in by_probe["memory"].command
    timing = document.timings[0]
    assert timing.cold_start.count == 1
    assert min(timing.second_start.count, timing.further_run.count) >= 3

    # What was saved is enough to reach each verdict again.
    for result in store.parse(document.to_json(), "saved").results:
        evidence = Evidence.model_validate(result.evidence)
        again = PROBES[result.probe].decide(evidence, is_control=result.backend == "python")
        assert (again.verdict, again.reason) == (result.verdict, result.reason)


@pytest.mark.parametrize("name", ["node", "rust"])
def test_the_other_controls(name, private_places):  # noqa: F811
    document = whole_run(name, private_places)
    probes = [each for each in CONTAINMENT if name == "node" or PROBES[each].core]
    assert_breaks_out(document, name, probes)
    skipped = {each.probe for each in document.results if each.verdict == "skipped"}
    assert skipped == set(CONTAINMENT) - set(probes)
