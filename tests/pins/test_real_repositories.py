"""The pins of real projects, where there are clones of them.

FUMEHOOD_TEST_CLONES says where, as in `/srv/clones/{owner}/{name}`.
"""

import datetime
import functools
import json
import os

import pytest

from fumehood.pins.scan import scan

BUMPS = {
    "manual": "none",
    "renovate": "automatic",
    "dependabot": "automatic",
    "workflow": "partial",
    "covered-but-manual": "partial",
}


def test_the_cases(outside_data):
    clones = os.environ.get("FUMEHOOD_TEST_CLONES")
    if not clones:
        pytest.skip("optional: set FUMEHOOD_TEST_CLONES to where the projects are cloned")
    cases = json.loads((outside_data / "engine-facts/pin-cases.json").read_text())

    @functools.cache
    def pins(repo, commit, as_of):
        owner, name = repo.split("/")
        day = datetime.date.fromisoformat(as_of)
        return scan(clones.format(owner=owner, name=name), commit, day).pins

    for case in cases["cases"]:
        found = pins(case["repo"], case["commit"], case["as_of"])
        place = (case["engine"], case["file"], case["line"])
        (pin,) = [pin for pin in found if (pin.engine, pin.file, pin.line) == place]
        assert (pin.version, pin.since and str(pin.since), pin.role, pin.bump) == (
            None if case.get("inferred") else case["version"],
            case["since"],
            case.get("role", "default"),
            BUMPS.get(case["bump_policy"], case["bump_policy"]),
        ), case["id"]
        labelled = {c["file"] for c in cases["cases"] if c["commit"] == case["commit"]}
        assert {pin.file for pin in found if pin.role == "default"} <= labelled, case["id"]
    for case in cases["no_pin_cases"]:
        assert "default" not in {p.role for p in pins(case["repo"], case["commit"], "2026-08-22")}
