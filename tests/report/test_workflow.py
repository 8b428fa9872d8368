import shutil
import subprocess

import pytest

from fumehood.report.gate.judge import judge
from fumehood.report.gate.requirements import load_requirements
from tests.report.samples import TESTS, TODAY, audit, bench, collect, pins

EXAMPLE = TESTS.parent / "examples/ci"


def test_actionlint_accepts_the_workflow_and_would_see_a_mistake():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed: conda-forge has it")

    def complaints(text):
        done = subprocess.run(["actionlint", "-"], input=text, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    workflow = (EXAMPLE / "sandbox.yml").read_text()
    assert complaints(workflow) == (0, "")
    assert complaints(workflow.replace("steps.measure.", "steps.other."))[0] == 1


def test_its_requirements_can_be_met_by_what_it_measures():
    results = collect(bench(profile="hardened"), audit(profile="hardened"), pins())
    requirements = load_requirements(str(EXAMPLE / "requirements.toml"))
    assert judge(results, requirements, TODAY).status == "met"
