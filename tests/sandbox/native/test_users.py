import json

import pytest

from tests.bench.measuring import UNDER_ANY_LOAD
from tests.sandbox.support import COMMAND
from tests.sandbox.users import user_named


@pytest.mark.parametrize(
    ("name", "backend"),
    [("root", "native"), ("ordinary", "native"), ("ordinary", "workspace")],
)
def test_it_passes_every_probe(name, backend):
    probes = [f"--probe={probe}" for probe in UNDER_ANY_LOAD]
    with (
        user_named(name) as user,
        user.start(
            [*COMMAND, "bench", "--backend", f"fumehood-{backend}", "--json", *probes]
        ) as process,
    ):
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    results = [each for each in json.loads(stdout)["results"] if each["backend"] != "python"]
    assert len(results) == len(probes)
    assert {r["probe"]: r["reason"] for r in results if r["verdict"] != "pass"} == {}


def test_an_ordinary_user_is_told_what_is_approximate():
    with user_named("ordinary") as user:
        done = user.fumehood("exec", "--json", "--", "id", "-un", env={"FUMEHOOD_CGROUP": ""})
    result = json.loads(done.stdout)
    assert (result["stdout"], result["approximate"]) == ("sandbox\n", ["memory"])


@pytest.mark.parametrize(
    ("missing", "words"),
    [("namespaces", "needs user namespaces"), ("landlock", "unsafe"), ("seccomp", "unsafe")],
)
def test_it_refuses_without_a_wall(missing, words):
    with user_named("current") as user:
        done = user.fumehood("exec", "--", "echo", "ran", without=[missing])
    assert (done.returncode, done.stdout) == (125, "")
    assert words in done.stderr
