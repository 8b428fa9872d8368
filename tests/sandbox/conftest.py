import shutil

import pytest

from fumehood import run
from tests.sandbox.users import user_named


@pytest.fixture(params=["root", "ordinary"])
def user(request):
    """Runs the test once as root and once as an ordinary user."""
    with user_named(request.param) as each:
        yield each


@pytest.fixture
def ordinary_user():
    with user_named("ordinary") as each:
        yield each


@pytest.fixture(scope="session")
def namespaces():
    if "user-namespace" not in run("pass").walls:
        pytest.skip("this machine forbids user namespaces")


@pytest.fixture(params=["wasm", "native"])
def tier(request):
    if request.param == "native" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    return request.param
