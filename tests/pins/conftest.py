import pytest

from tests.pins.repositories import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")
