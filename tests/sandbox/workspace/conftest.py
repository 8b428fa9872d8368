import pytest

from tests.sandbox.native.conftest import _needs_bubblewrap, native  # noqa: F401
from tests.sandbox.workspace.projects import repository


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", {"docs/a.txt": "a\n", "main.py": "1\n"})
