import pytest

from tests.server.daemons import Served, granting


@pytest.fixture(scope="session")
def daemon():
    """With the default policy, but time enough for a busy machine."""
    with Served("--timeout", 120, "--server-name", "Sandbox.Test", "--drain", 0) as served:
        yield served
        assert served.errors() == ""


@pytest.fixture(scope="session")
def generous(tmp_path_factory):
    with granting(tmp_path_factory.mktemp("operator")) as served:
        yield served
