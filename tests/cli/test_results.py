"""`report`, `check` and `diff`, as a user runs them."""

import json
import os
import subprocess
import sys

import pytest

from fumehood.cli import main
from tests.bench.measuring import private_places, tight_bubblewrap  # noqa: F401
from tests.report.samples import FROZEN, audit, bench, everything, hostile, save


@pytest.fixture
def fumehood(capsys):
    def run(*argv):
        status = main([str(each) for each in argv])
        out, err = capsys.readouterr()
        return status, out + err

    return run


@pytest.mark.usefixtures("private_places")
def test_a_tight_bubblewrap_passes_until_it_shares_its_network(fumehood, tmp_path):
    tight = tight_bubblewrap()
    probes = ["--probe", "filesystem", "--probe", "network"]
    for name, template in (("tight", tight), ("shared", tight.replace("--unshare-net ", ""))):
        assert fumehood("bench", "--command", template, *probes, "--out", tmp_path / name)[0] == 0
    (old,), (new,) = (tmp_path / "tight").iterdir(), (tmp_path / "shared").iterdir()
    rules = tmp_path / "rules.toml"
    rules.write_text('probes = ["filesystem", "network"]\nmax_results_age_days = 1')

    assert fumehood("check", old, "--require", rules)[0] == 0
    assert fumehood("diff", old, old)[0] == 0

    status, said = fumehood("check", new, "--require", rules)
    assert (status, "BREACH    command: network  fail" in said) == (1, True), said
    status, said = fumehood("diff", old, new)
    assert (status, "REGRESSION  command: probe network  pass -> fail" in said) == (1, True), said
    assert "filesystem" not in said

    # An audit of the same wrapper counts for it, and not for the other.
    assert fumehood("audit", "--command", tight, "--out", tmp_path / "audit")[0] == 0
    rules.write_text('probes = "filesystem"\nsecond_wall = "network-namespace"')
    status, said = fumehood("check", old, tmp_path / "audit", "--require", rules)
    assert status == 0, said
    assert fumehood("check", new, tmp_path / "audit", "--require", rules)[0] == 3


@pytest.mark.parametrize(
    ("verdict", "status", "word"),
    [("pass", 0, "met"), ("fail", 1, "breach"), ("inconclusive", 3, "undecided")],
)
def test_check_has_one_status_with_and_without_json(fumehood, tmp_path, verdict, status, word):
    argv = ["check", save(tmp_path, bench({"udp": verdict})), "--require", "contained"]
    assert fumehood(*argv)[0] == status
    code, said = fumehood(*argv, "--json")
    document = json.loads(said)
    assert (code, document["schema"], document["status"]) == (status, 1, word)
    (udp,) = (each for each in document["checks"] if each["item"] == "udp")
    assert (udp["subject"], udp["requirement"], udp["status"]) == ("docker", "probes", word)


def test_diff_as_json(fumehood, tmp_path):
    old, new = save(tmp_path / "old", bench()), save(tmp_path / "new", bench({"udp": "fail"}))
    status, said = fumehood("diff", old, new, "--json")
    change = {"effect": "regression", "subject": "docker", "what": "probe udp"}
    change |= {"old": "pass", "new": "fail", "detail": "why udp"}
    assert (status, json.loads(said)["changes"]) == (1, [change])
    assert fumehood("diff", new, old)[0] == 0


def test_a_shown_preset_is_a_requirements_file(fumehood, tmp_path):
    (tmp_path / "r.toml").write_text(fumehood("check", "--show", "hostile")[1])
    results = save(tmp_path / "results", bench(), audit())
    assert fumehood("check", results, "--require", tmp_path / "r.toml")[0] == 0
    assert fumehood("check", results, "--show", "hostile")[0] == 2
    assert fumehood("check", results, "--require", "hostile", "--require", "core")[0] == 2


def test_the_list_that_audit_prints_can_be_read(fumehood, tmp_path):
    folder = save(tmp_path, [audit(), audit(backend="gvisor")])
    status, said = fumehood("report", folder, "--format", "markdown")
    assert (status, "| docker |" in said, "| gvisor |" in said) == (0, True, True)


def test_hostile_text_cannot_act_on_a_terminal_or_a_ci_log(fumehood, tmp_path):
    old, new = hostile(), hostile()
    new[0]["results"][0]["verdict"] = "fail"
    old, new = save(tmp_path / "old", *old), save(tmp_path / "new", *new)
    for argv in (("check", new, "--require", "hostile"), ("diff", old, new)):
        status, said = fumehood(*argv)
        assert status == 1
        assert "[bold red]" in said
        assert "\x1b" not in said and "\n::error" not in said


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (FROZEN["bench"].read_text()[:900], "cut short"),
        ('{"name": "package"}', "not a fumehood results file"),
        ("[1]", "not a fumehood results file"),
        ("[]", "empty list"),
        ('{"schema": 2}', "Upgrade fumehood"),
        (json.dumps(bench() | {"backends": []}), "damaged"),
    ],
    ids=range(6),
)
def test_a_bad_file_gets_a_clear_message(fumehood, tmp_path, content, words):
    bad, good = tmp_path / "bad.json", FROZEN["bench"]
    bad.write_text(content)
    for argv in (
        ("report", good, bad, "--format", "html"),
        ("check", good, bad, "--require", "core"),
        ("diff", good, bad),
    ):
        status, said = fumehood(*argv)
        assert (status, words in said, str(bad) in said) == (2, True, True)


def test_the_output_file(fumehood, tmp_path):
    results = save(tmp_path / "results", *everything())
    assert fumehood("report", results, "--output", tmp_path / "A.HTML") == (0, "")
    assert (tmp_path / "A.HTML").read_text().lstrip().startswith("<!doctype html>")
    assert "give --format" in fumehood("report", results)[1]
    status, said = fumehood("report", results, "--format", "sarif", "--output", f"{results}/0.json")
    assert (status, "would replace" in said) == (2, True)
    assert "cannot write" in fumehood("report", results, "--output", tmp_path / "no/a.md")[1]
    (tmp_path / "empty").mkdir()
    assert "holds no .json" in fumehood("check", tmp_path / "empty", "--require", "core")[1]


def test_a_report_is_utf8_in_any_locale_and_can_go_to_a_pipe(tmp_path):
    results = save(tmp_path, bench(names=["bøx"]))
    argv = [sys.executable, "-m", "fumehood", "report", results, "--format", "junit"]
    for more in ([], ["--output", "/dev/stdout"]):
        environment = os.environ | {"PYTHONIOENCODING": "ascii"}
        done = subprocess.run(argv + more, env=environment, capture_output=True, check=True)
        assert 'name="bøx"'.encode() in done.stdout
