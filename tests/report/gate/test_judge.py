"""Each test starts from results that pass everything, and spoils one thing."""

import pytest

from fumehood.report.gate.judge import judge
from fumehood.report.gate.requirements import load_requirements, parse_requirements, preset_names
from tests.report.samples import (
    TODAY,
    advisory,
    audit,
    bench,
    collect,
    days_ago,
    edit,
    frozen,
    pins,
)

EVERYTHING = """
probes = "all"
classes = "microvm"
second_wall = true
max_leaks = 0
no_open_advisories = "escape"
max_pin_age_days = 30
bump = "automatic"
max_results_age_days = 7
max_data_age_days = 14
"""
UNKNOWN_BUILD = {"engine": "qemu", "version": "7", "not_known": ["No data."]}


def gate(text, *documents):
    return judge(collect(*documents), parse_requirements(text, "r.toml"), TODAY)


def unmet(outcome):
    return {(c.requirement, c.item) for c in outcome.checks if c.status in ("breach", "undecided")}


def spoiled(kind, path, value):
    documents = {"bench": bench(), "audit": audit(), "pins": pins()}
    edit(documents[kind], path, value)
    return gate(EVERYTHING, *documents.values())


@pytest.mark.parametrize("preset", preset_names())
def test_good_results_meet_every_preset_whatever_the_controls_do(preset):
    results = collect(bench(), audit(), pins())
    assert judge(results, load_requirements(preset), TODAY).status == "met"
    assert gate(EVERYTHING, bench(), audit(), pins()).status == "met"


@pytest.mark.parametrize(
    ("kind", "path", "value", "requirement", "item"),
    [
        ("bench", "results.udp.verdict", "fail", "probes", "udp"),
        ("bench", "results.udp.verdict", "unsupported", "probes", "udp"),
        ("bench", "results.udp.repeats", ["pass", "fail"], "probes", "udp"),
        ("bench", "date", days_ago(8) + "T12:00:00Z", "max_results_age_days", None),
        ("audit", "runtime.class", "container", "classes", "container"),
        ("audit", "runtime.privileged", True, "classes", "privileged"),
        ("audit", "runtime.emulated", True, "classes", "emulated"),
        ("audit", "wall.layers.seccomp.state", "partial", "second_wall", "seccomp"),
        ("audit", "wall.layers.seccomp.state", "inherited", "second_wall", "seccomp"),
        ("audit", "wall.layers.no-new-privs.state", "off", "second_wall", "no-new-privs"),
        ("audit", "identifiers.uptime.verdict", "leak", "max_leaks", None),
        ("audit", "build.advisories", [advisory()], "no_open_advisories", "CVE-2026-5747"),
        ("audit", "build.data_date", days_ago(15), "max_data_age_days", None),
        ("audit", "pins", pins(bump="none")["pins"], "bump", None),
        ("pins", "pins.0.advisories", [advisory()], "no_open_advisories", "CVE-2026-5747"),
        ("pins", "pins.0.age_days", 31, "max_pin_age_days", None),
        ("pins", "pins.0.bump", "partial", "bump", None),
        ("pins", "as_of", days_ago(8), "max_results_age_days", None),
    ],
)
def test_a_breach(kind, path, value, requirement, item):
    outcome = spoiled(kind, path, value)
    assert (outcome.status, unmet(outcome)) == ("breach", {(requirement, item)})


@pytest.mark.parametrize(
    ("kind", "path", "value", "requirement"),
    [
        ("bench", "results.udp.verdict", "inconclusive", "probes"),
        ("bench", "results.udp.verdict", "skipped", "probes"),
        ("bench", "results.udp.unstable", True, "probes"),
        ("bench", "results", [], "probes"),
        ("bench", "complete", False, "probes"),
        ("bench", "backends.0.stand_in", True, "probes"),
        ("bench", "backends.0.skipped", "not installed", "probes"),
        ("bench", "date", days_ago(-3) + "T12:00:00Z", "max_results_age_days"),
        ("audit", "complete", False, "classes"),
        ("audit", "stand_in", True, "max_leaks"),
        ("audit", "profile", "hardened", "classes"),
        ("audit", "runtime.class", None, "classes"),
        ("audit", "runtime.privileged", None, "classes"),
        ("audit", "wall.threads", None, "second_wall"),
        ("audit", "wall.no_new_privs", None, "second_wall"),
        ("audit", "wall.layers", [], "second_wall"),
        ("audit", "wall.layers.seccomp.state", "unknown", "second_wall"),
        ("audit", "wall.layers.seccomp.state", "opaque", "second_wall"),
        ("audit", "identifiers.uptime.verdict", "inconclusive", "max_leaks"),
        ("audit", "identifiers", audit()["identifiers"][1:], "max_leaks"),
        ("audit", "build.advisories", [advisory("conditional")], "no_open_advisories"),
        ("audit", "build.advisories", [advisory("unverified")], "no_open_advisories"),
        ("audit", "build.advisories", [advisory(kind="unclassified")], "no_open_advisories"),
        ("audit", "build.not_known", ["A fork."], "no_open_advisories"),
        ("audit", "build.standing", "not-known", "no_open_advisories"),
        ("audit", "build", UNKNOWN_BUILD, "no_open_advisories"),
        ("audit", "build", UNKNOWN_BUILD, "max_data_age_days"),
        ("pins", "complete", False, "bump"),
        ("pins", "pins", [], "bump"),
        ("pins", "pins.0.role", "test", "no_open_advisories"),
        ("pins", "pins.0.age_days", None, "max_pin_age_days"),
        ("pins", "pins.0.version", None, "no_open_advisories"),
        ("pins", "notes", ["Not searched: a.sh."], "no_open_advisories"),
    ],
)
def test_a_doubt_never_passes(kind, path, value, requirement):
    outcome = spoiled(kind, path, value)
    assert outcome.status == "undecided"
    assert requirement in {name for name, _ in unmet(outcome)}


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("bench", "date", days_ago(7) + "T00:00:00Z"),
        ("audit", "build.advisories", [advisory("backported"), advisory(kind="dos")]),
        ("audit", "build.data_date", days_ago(14)),
        ("pins", "pins.0.age_days", 30),
    ],
)
def test_what_is_just_within_the_requirements(kind, path, value):
    assert spoiled(kind, path, value).status == "met"


@pytest.mark.parametrize("line", EVERYTHING.strip().splitlines())
def test_no_requirement_is_met_by_having_nothing_to_look_at(line):
    assert gate(f'sandboxes = "gvisor"\n{line}', bench(), audit(), pins()).status == "undecided"
    if "results_age" not in line:
        assert gate(line, bench(names=())).status == "undecided"


def test_a_breach_outranks_a_doubt():
    assert gate(EVERYTHING, bench({"udp": "fail"})).status == "breach"


def test_a_newer_pass_does_not_hide_an_older_fail():
    older = bench({"udp": "fail"}) | {"date": days_ago(1) + "T00:00:00Z"}
    assert unmet(gate('probes = "all"', bench(), older)) == {("probes", "udp")}


def test_two_wrappers_do_not_add_up_to_one_that_passes():
    def only(probe, command):
        run = bench(names=["command"], command=command)
        return run | {"results": [each for each in run["results"] if each["probe"] == probe]}

    both = 'probes = ["udp", "reuse"]'
    assert gate(both, only("udp", "one"), only("reuse", "one")).status == "met"
    assert gate(both, only("udp", "one"), only("reuse", "another")).status == "undecided"


def test_only_the_named_sandboxes_are_held():
    runs = bench({"udp": "fail"}), bench(profile="hardened")
    assert gate('sandboxes = "docker:hardened"\nprobes = "all"', *runs).status == "met"
    assert gate('sandboxes = "docker"\nprobes = "all"', *runs).status == "breach"
    assert gate('sandboxes = "python"\nprobes = "all"', *runs).status == "breach"


def test_an_engine_lookup_is_held_too():
    lookup = frozen("engine") | {"advisories": [advisory(kind="dos")]}
    assert gate("no_open_advisories = true", lookup).status == "breach"


@pytest.mark.parametrize(
    ("verdicts", "lines", "status", "note"),
    [
        ({"udp": "fail"}, f"expires = {TODAY}", "met", ""),
        ({"udp": "inconclusive"}, f'expires = {TODAY}\nsubject = "Docker"', "met", ""),
        ({"udp": "fail"}, f"expires = {days_ago(1)}", "breach", "expired"),
        ({"udp": "fail"}, f'expires = {TODAY}\nsubject = "gvisor"', "breach", "covers nothing"),
        ({"udp": "fail", "reuse": "fail"}, f"expires = {TODAY}", "breach", ""),
        ({}, f"expires = {TODAY}", "met", "covers nothing"),
    ],
)
def test_a_waiver_covers_what_it_names_until_it_expires(verdicts, lines, status, note):
    text = 'probes = "all"\n[[waiver]]\nrequirement = "probes"\nitem = "udp"\nreason = "why"\n'
    outcome = gate(text + lines, bench(verdicts))
    assert outcome.status == status
    assert [note in each for each in outcome.notes] == [True] * bool(note)
