from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.engines.versions import parse_version, try_version


def test_order():
    texts = "0.9 1.0.0-dev 1.0.0-rc2 1.0.0-rc10 1.0.0-rc93 1.0.0 1.2 1.2.0.1 1.10 1.20 20240305.0"
    assert all(a < b for a, b in pairwise(map(parse_version, texts.split())))
    assert parse_version("1.2") == parse_version("V1.2.0")


@pytest.mark.parametrize(
    ("text", "bare", "origin"),
    [
        (" v44.0 ", "44.0", "upstream"),
        ("release-20240305.0", "20240305.0", "upstream"),
        ("1.2.0-RC.1", "1.2.0-rc.1", "upstream"),
        ("1.1.5+ds1", "1.1.5", "distribution"),
        ("1.1.5+ds1-1+deb12u1", "1.1.5", "distribution"),
        ("1.0.0~rc93+ds1-5", "1.0.0-rc93", "distribution"),
        ("0.0~20221219.0", "20221219.0", "distribution"),
        ("4:1.1.12-1.el9", "1.1.12", "distribution"),
        ("1.1.12-0ubuntu3", "1.1.12", "distribution"),
        ("v1.14.1_431f1fc", "1.14.1", "fork"),
        ("v1.14.1-431f1fc", "1.14.1", "fork"),
        ("1.2.0+dev", "1.2.0", "fork"),
        ("release-20240305.0-12-gabc1234", "20240305.0", "fork"),
    ],
)
def test_spellings(text, bare, origin):
    version = parse_version(text)
    assert (version.text, version.origin) == (bare, origin)


@pytest.mark.parametrize("text", ["", "latest", "1..2", "1.2.3.4.5", "9" * 5000, "\u0661.\u0662"])
def test_not_versions(text):
    assert try_version(text) is None


@given(st.from_regex(r"v?[0-9.]{1,9}(-?rc\.?[0-9]?)?[-+_~a-z0-9]{0,4}", fullmatch=True) | st.text())
def test_the_bare_spelling_is_the_same_version(text):
    version = try_version(text)
    assert version is None or parse_version(version.text) == version
