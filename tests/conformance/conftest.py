"""Every test here holds for `Sandbox` and `AsyncSandbox`, both local and a daemon's client's."""

import shutil
from contextlib import closing

import pytest

from tests.conformance.faces import Face
from tests.server.daemons import Served
from tests.waiting import PATIENCE


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """The folder that the daemon's operator grants as a workspace."""
    return tmp_path_factory.mktemp("project").resolve()


@pytest.fixture(scope="session")
def far(tmp_path_factory, project):
    policy = tmp_path_factory.mktemp("operator") / "policy.toml"
    native = "true" if shutil.which("bwrap") else "false"
    policy.write_text(
        f"timeout = {PATIENCE}\napproval_timeout = '1h'\nallow_native = {native}\n"
        f"workspace = '{project}'\nhide = ['.env']\n"
    )
    with Served("--policy", policy, "--drain", 0, "--warm", 1) as served:
        yield served
        assert served.errors() == ""


def face(request):
    where = request.getfixturevalue("far").where if "client" in request.param else {}
    with closing(Face(where, awaited="async" in request.param)) as made:
        yield made


api = pytest.fixture(face, name="api", params=["local", "local-async", "client", "client-async"])
plain = pytest.fixture(face, name="plain", params=["local", "client"])
awaited = pytest.fixture(face, name="awaited", params=["local-async", "client-async"])


@pytest.fixture
def native():
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    return "native"
