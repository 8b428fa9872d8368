import os

import pytest

from fumehood._base.cache import cache_path, private_cache
from fumehood._base.errors import FumehoodError


def test_the_cache_follows_the_usual_variables(monkeypatch):
    for name, path in (
        ("FUMEHOOD_CACHE", "/set/a"),
        ("XDG_CACHE_HOME", "/set/fumehood/a"),
        ("HOME", "/set/.cache/fumehood/a"),
    ):
        monkeypatch.setenv(name, "/set")
        assert cache_path("a") == path
        monkeypatch.delenv(name)


def test_the_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path / "cache"))
    assert os.stat(private_cache("a")).st_mode & 0o077 == 0
    (tmp_path / "cache").chmod(0o770)
    with pytest.raises(FumehoodError, match="other users can write"):
        private_cache("a")
