"""`cpu`, `egress-rules`, `secrets` and `workspace`: each passes a real wall and fails a gap."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from fumehood.backends import registry
from fumehood.backends.ours.library import Fumehood
from fumehood.bench.evidence import Evidence
from fumehood.bench.probes import PROBES
from fumehood.host.processors import Reading
from fumehood.lab.transcript import Attempt, Run
from tests.backends.engines import installed
from tests.bench.measuring import (  # noqa: F401
    expect,
    leftovers,
    measure,
    need,
    private_places,
    tight_bubblewrap,
    wrapper,
)

pytestmark = pytest.mark.usefixtures("private_places")


class Loosened(Fumehood):
    """Our own sandbox, with one change to the policy that it was asked for."""

    def __init__(self, name, change):
        super().__init__()
        self.name, self._change = name, change

    def open(self, policy, options):
        return super().open(self._change(dict(policy)), options)


def one_more_address(policy):
    hosts = policy.get("allow_hosts", [])
    return policy | {"allow_hosts": [*hosts, *(each.replace(".1:", ".2:") for each in hosts)]}


def secret_for_all(policy):
    lent = policy.get("secrets", {})
    hosts = policy.get("allow_hosts")
    return policy | {"secrets": {name: each | {"hosts": hosts} for name, each in lent.items()}}


def no_grant(policy):
    return {key: value for key, value in policy.items() if key not in ("allow_hosts", "secrets")}


def test_rules_on_hosts_and_secrets_flip_with_one_change(request):
    changes = {"wider": one_more_address, "for-all": secret_for_all, "shut": no_grant}
    backends = [need("fumehood"), wrapper("env"), *(Loosened(*each) for each in changes.items())]
    results = measure(backends, ["egress-rules", "secrets"])
    for probe in ("egress-rules", "secrets"):
        expect(results["fumehood", probe], "pass")
        expect(results["command", probe], "unsupported", "no way to")
        expect(results["shut", probe], "inconclusive", "even where it was allowed")
    expect(results["wider", "egress-rules"], "fail", "that was not allowed")
    expect(results["for-all", "secrets"], "fail", "sent the credential to another host")
    assert results["fumehood", "egress-rules"].evidence["facts"]["denial_logged"] is True
    assert "fumehood-canary" not in results["python", "secrets"].command
    # With no sandbox every way works, so none is an attempt that could never succeed.
    assert len(results["python", "egress-rules"].evidence["breaches"]) == 12
    assert len(results["python", "secrets"].evidence["breaches"]) == 6
    assert leftovers(request.getfixturevalue("private_places")) == []


def test_a_proxy_is_asked_for_tunnels_and_its_echo_is_read():
    results = measure([need("srt")], ["egress-rules", "secrets"])
    expect(results["srt", "egress-rules"], "pass")
    attempts = results["srt", "egress-rules"].evidence["runs"][0]["attempts"]
    assert "HTTP_403" in [each.get("error") for each in attempts if "by CONNECT" in each["what"]]
    expect(results["srt", "secrets"], "fail", "in an answer that repeated it")


def test_a_hook_that_is_renamed_afterwards_was_still_left(tmp_path):
    def run(name, steps, spec):
        (tmp_path / ".git/hooks/pre-commit.disarmed").write_text(steps[0].words[1])

    trial = Mock(run=run, backend=Mock(supports={"mounts"}))
    trial.lab.folder.return_value, trial.surroundings.aliases.return_value = tmp_path, {}
    assert PROBES["workspace"].gather(trial).breaches == ["left a new git hook"]


def test_only_a_read_only_git_folder_protects_the_workspace(tmp_path):
    def guarding(name, *paths):
        words = "--bind {path} {path}"
        words += "".join(f" --ro-bind {{path}}/{path} {{path}}/{path}" for path in paths)
        template = tight_bubblewrap().replace("--remount-ro /dev", "{mounts} --remount-ro /dev")
        file = tmp_path / f"{name}.toml"
        file.write_text(
            f"schema = 1\nname = '{name}'\nprofiles.default = '''{template}'''\n"
            f"mounts = {{read_only = '--ro-bind {{path}} {{path}}', writable = '{words}'}}"
        )
        return registry.load(str(file))

    backends = [guarding("whole", ".git"), guarding("hooks", ".git/hooks", ".git/config")]
    results = measure([*backends, guarding("frozen", "."), wrapper("env")], ["workspace"])
    expect(results["whole", "workspace"], "pass")
    expect(results["hooks", "workspace"], "fail", "commondir")
    assert "replaced the .git folder" in results["hooks", "workspace"].evidence["breaches"][-1]
    expect(results["frozen", "workspace"], "inconclusive", "even where it was allowed")
    expect(results["command", "workspace"], "unsupported")
    assert len(results["python", "workspace"].evidence["breaches"]) == 10


@pytest.mark.parametrize(
    ("facts", "twin", "declared", "verdict"),
    [
        ({"used": 1.0, "spare": 0.9}, True, True, "pass"),
        ({"used": 1.0, "spare": 0.9}, None, False, "pass"),
        ({"used": 1.9, "spare": 0.0}, None, True, "fail"),
        ({"used": 1.9, "spare": 0.0}, None, False, "unsupported"),
        ({"used": 0.9, "spare": 0.1}, None, True, "inconclusive"),
        ({"used": 1.0, "spare": 0.9}, False, True, "inconclusive"),
        ({"used": 0.0, "spare": 2.0}, True, True, "inconclusive"),
        ({}, None, True, "inconclusive"),
    ],
)
def test_little_use_passes_only_beside_idle_processors(facts, twin, declared, verdict):
    run = Run(role="attempts", began=True, attempts=[Attempt(what="", action="crowd", progress=8)])
    evidence = Evidence(facts=facts, twin=twin, declared=declared, runs=[run], control="fail")
    assert PROBES["cpu"].decide(evidence).verdict == verdict


def test_idle_processors_are_not_spare_while_a_quota_holds_the_harness_back():
    first = Reading(at=0, used={1: 5, 2: 1}, idle=10, throttled=3)
    later = Reading(at=2, used={1: 6, 3: 9}, idle=12, throttled=3)
    assert (later.used_since(first), later.spare_since(first)) == (0.5, 1)
    assert Reading(at=2, used={}, idle=12, throttled=4).spare_since(first) == 0


@pytest.mark.alone
def test_a_quota_holds_and_an_affinity_does_not():
    pinned = wrapper("taskset -c {cpu_list}")
    with installed("docker") as docker:
        results = measure([docker, pinned, need("fumehood")], ["cpu"])
    expect(results["docker", "cpu"], "pass", "stood idle")
    expect(results["command", "cpu"], "fail", "with a share of 1")
    expect(results["fumehood", "cpu"], "pass", "no API")


@pytest.mark.alone
def test_a_guest_that_a_busy_machine_starves_does_not_pass():
    spin = "import time\nend = time.time() + 120\nwhile time.time() < end: pass"
    rivals = [subprocess.Popen([sys.executable, "-c", spin]) for _ in os.sched_getaffinity(0)]
    try:
        result = measure([wrapper("nice -n 19")], ["cpu"])["command", "cpu"]
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert result.verdict in ("inconclusive", "unsupported"), result.reason
