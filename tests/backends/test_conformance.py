"""Every local backend against the one suite. The hosted ones meet it beside their stand-ins."""

import shutil
from pathlib import Path

import pytest

from fumehood.backends import registry
from fumehood.backends.command import Command
from tests.backends.conformance import Conformance
from tests.backends.engines import installed

HOSTED = ("microsandbox", "openshell", "e2b", "daytona")
LOCAL = [name for name in registry.names() if name not in HOSTED]


@pytest.fixture(scope="module", params=LOCAL)
def backend(request):
    with installed(request.param) as backend:
        yield backend


class TestBuiltIn(Conformance):
    pass


class TestCommand(Conformance):
    @pytest.fixture
    def backend(self):
        return Command("env {argv}")


class TestDescribedInAFile(Conformance):
    @pytest.fixture
    def backend(self):
        if not shutil.which("bwrap"):
            pytest.skip("bwrap is not installed")
        return registry.load(str(Path(__file__).with_name("frozen") / "backend-1.toml"))
