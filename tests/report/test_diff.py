import pytest

from fumehood._base.errors import FumehoodError
from fumehood.report.diff.compare import compare
from tests.report.samples import advisory, audit, bench, collect, edit, frozen, pins

MAKERS = {"bench": bench, "audit": audit, "pins": pins}
PIN = "default firecracker pin, "


def changes(old, new):
    return {(each.effect, each.what) for each in compare(collect(old), collect(new))}


@pytest.mark.parametrize(
    ("kind", "path", "value", "what"),
    [
        ("bench", "results.udp.verdict", "fail", "probe udp"),
        ("bench", "results.udp.verdict", "unsupported", "probe udp"),
        ("bench", "results.udp.verdict", "inconclusive", "probe udp"),
        ("bench", "results.udp.verdict", "skipped", "probe udp"),
        ("bench", "results.udp.unstable", True, "probe udp"),
        ("bench", "backends.0.stand_in", True, "stand-in"),
        ("audit", "runtime.class", "container", "class"),
        ("audit", "runtime.privileged", True, "privileged"),
        ("audit", "wall.layers.seccomp.state", "partial", "wall seccomp"),
        ("audit", "wall.layers.seccomp.state", "unknown", "wall seccomp"),
        ("audit", "identifiers.uptime.verdict", "leak", "identifier uptime"),
        ("audit", "primitives.bpf.verdict", "reachable", "primitive bpf"),
        ("audit", "build.advisories", [advisory()], "advisory CVE-2026-5747"),
        ("audit", "build.not_known", ["A fork."], "list of advisories"),
        ("pins", "pins.0.advisories", [advisory("conditional")], PIN + "advisory CVE-2026-5747"),
        ("pins", "pins.0.bump", "none", PIN + "bump"),
    ],
)
def test_a_regression_and_its_mending(kind, path, value, what):
    good, bad = MAKERS[kind](), edit(MAKERS[kind](), path, value)
    assert changes(good, bad) == {("regression", what)}
    assert changes(bad, good) == {("improvement", what)}


@pytest.mark.parametrize(
    ("kind", "path", "value", "what"),
    [
        ("bench", "backends.0.engine_version", "0.9.0", "engine"),
        ("audit", "build.version", "1.1.4", "build"),
        ("pins", "pins.0.version", "1.9.0", PIN + "build"),
    ],
)
def test_a_downgrade_is_a_regression_and_an_upgrade_only_a_change(kind, path, value, what):
    newer, older = MAKERS[kind](), edit(MAKERS[kind](), path, value)
    assert changes(newer, older) == {("regression", what)}
    assert changes(older, newer) == {("change", what)}


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("bench", "timings.0.second_start.median_ms", 9000.0),
        ("bench", "results.timeout.reason", "stopped after 3.1 s"),
        ("bench", "results.timeout.evidence", {"seconds": 3.1}),
        ("audit", "wall.threads", 70),
        ("audit", "command", "docker run --name another"),
        ("pins", "pins.0.age_days", 22),
        ("pins", "pins.0.file", "moved/Dockerfile"),
        ("pins", "source", "another/checkout"),
    ],
)
def test_noise_is_no_change(kind, path, value):
    assert changes(MAKERS[kind](), edit(MAKERS[kind](), path, value)) == set()


def test_a_bad_answer_that_becomes_unknown_is_no_improvement():
    assert changes(bench({"udp": "fail"}), bench({"udp": "inconclusive"})) == {
        ("change", "probe udp")
    }
    found = changes(pins(advisories=[advisory()]), pins(not_known=["A fork."]))
    assert ("change", PIN + "advisory CVE-2026-5747") in found


def test_what_is_no_longer_measured_is_a_regression():
    two, one = bench(names=["docker", "gvisor"]), bench()
    assert changes(two, one) == {("regression", "results")}
    assert changes(one, two) == {("change", "results")}
    fewer = one | {"results": [each for each in one["results"] if each["probe"] != "udp"]}
    assert changes(one, fewer) == {("regression", "probe udp")}
    assert changes(one, one | {"complete": False}) == {("regression", "run")}


def test_a_new_pin_with_an_advisory_is_a_regression():
    assert ("regression", PIN + "advisory CVE-2026-5747") in changes(
        pins() | {"pins": []}, frozen("pins")
    )


@pytest.mark.parametrize("other", [pins(), bench(names=["gvisor"])])
def test_unrelated_results_are_refused_even_with_a_control_in_common(other):
    with pytest.raises(FumehoodError, match="nothing to compare"):
        changes(bench(), other)
