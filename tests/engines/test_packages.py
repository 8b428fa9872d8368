"""A distribution's backports."""

import datetime
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.cli import engine as command
from fumehood.engines.catalog import ENGINES
from fumehood.engines.lookup import assess
from fumehood.engines.packages import Package, installed_package, package_owning, parse_changelog

FLAW = "CVE-2024-21626"
VERSION = "1.1.5+ds1-1+deb12u1"


def entry(version, text):
    return (
        f"runc ({version}) stable; urgency=high\n\n  * Revert the fix of a typo.\n  * {text}\n\n"
        " -- A Maintainer <a@example.org>  Fri, 02 Feb 2024 21:53:05 +0800\n\n"
    )


def package(*entries):
    return Package("runc", VERSION, parse_changelog("".join(entries)))


def status(package, **options):
    found = assess("runc", VERSION, package=package, **options).advisories
    return next(advisory.status for advisory in found if advisory.id == FLAW)


FIXED = entry(VERSION, f"{FLAW}: close leaked descriptors")


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([FIXED], "backported"),
        ([entry(VERSION, "Fix GHSA-xr7r-f8xq-vfvv")], "backported"),
        (
            [f"* Fri Feb 02 2024 A Maintainer <a@example.org> - 4:1.1.5-2\n- fix {FLAW}\n"],
            "backported",
        ),
        ([entry(VERSION, f"Fix {FLAW}0")], "open"),
        ([entry(VERSION, f"{FLAW} is not fixed yet")], "unverified"),
        ([entry(VERSION, f"This doesn't fix {FLAW}")], "unverified"),
        ([entry("1.1.5+ds1-2", f"Revert the patch for {FLAW}"), FIXED], "unverified"),
        ([entry(VERSION, "New upstream"), entry("1.1.4-2", f"Fix {FLAW}")], "unverified"),
        ([], "unverified"),
    ],
)
def test_what_a_changelog_shows(entries, expected):
    assert status(package(*entries)) == expected


def test_a_backport_counts_from_its_day():
    assert status(package(FIXED), as_of=datetime.date(2024, 2, 1)) == "open"


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("installed", "backported"),
        (VERSION, "backported"),
        ("1.1.5+ds1", "backported"),
        ("1.1.5+ds1-1", "open"),
        ("1.1.5", "open"),
        ("1.1.5-0ubuntu1", "unverified"),
    ],
)
def test_the_command_credits_only_the_installed_package(monkeypatch, capsys, version, expected):
    installed = package(FIXED, entry("1.1.5+ds1-1", "New upstream"))
    monkeypatch.setattr(command, "installed_package", lambda engine: installed)
    command.main(["runc", version, "--json"])
    advisories = json.loads(capsys.readouterr().out)["advisories"]
    assert {a["id"]: a["status"] for a in advisories}[FLAW] == expected


def test_debians_real_runc():
    installed = installed_package(ENGINES["runc"])
    if installed is None or not installed.at(VERSION) or not installed.changelog:
        pytest.skip("optional: needs Debian 12's runc, with its changelog")
    assert status(installed.at(VERSION)) == "backported"
    assert package_owning(shutil.which("runc") or "/usr/sbin/runc") == installed


def test_a_file_of_no_package(tmp_path):
    assert package_owning(str(tmp_path / "*")) is None


@given(st.integers(0, len(FIXED)), st.text(max_size=8))
def test_a_damaged_changelog_invents_no_fix(place, splinter):
    entries = parse_changelog(FIXED[:place] + splinter + FIXED[place + 3 :])
    assert not any(entry.claims_fix(frozenset({"CVE-2025-31133"})) for entry in entries)
