import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.engines.feeds.ranges import parse_range, versions_in, without_patched
from fumehood.engines.versions import parse_version


def affected(text, patched, candidates):
    spans = without_patched(parse_range(text), versions_in(patched), 2)
    return [v for v in candidates if any(span.holds(parse_version(v)) for span in spans)]


@pytest.mark.parametrize(
    ("text", "patched", "expected"),
    [
        ("< 1.2.8", "1.2.8", "1.1.0 1.2.7"),
        (">= 1.2.0, <= v1.3.0", "", "1.2.7 1.2.8 1.3.0"),
        ("<=1.2.7, <=1.3.2", "1.2.8, 1.3.3", "1.1.0 1.2.7 1.3.0"),
        (">=1.2.0 <1.2.8 || >=1.3.0 <1.3.3", "", "1.2.7 1.3.0"),
        ("1.2.0 - 1.2.7 and 1.3.0", "", "1.2.7 1.3.0"),
        (">= 1.2.0", ">= 1.2.8, 1.3.3", "1.2.7 1.3.0"),
        ("= 1.3.0", "", "1.3.0"),
        ("all", "", "1.1.0 1.2.7 1.2.8 1.3.0 1.3.3 1.4.0"),
    ],
)
def test_ranges_as_maintainers_write_them(text, patched, expected):
    candidates = ["1.1.0", "1.2.7", "1.2.8", "1.3.0", "1.3.3", "1.4.0"]
    assert affected(text, patched, candidates) == expected.split()


@pytest.mark.parametrize("text", ["", "before 1.2.8", "1.2.x", "< 1.2.8 on arm", "<", "1.2.3.4.5"])
def test_a_range_that_is_half_understood_is_not_used(text):
    assert parse_range(text) is None


@given(
    st.lists(
        st.sampled_from(["<", "<=", ">=", ",", " ", "-", "1.2", "1.2.8", "2", "-rc.1", "9" * 60])
    ),
    st.sampled_from(["1.2.8", "2", "1.2.0-rc.1"]),
)
def test_a_patched_version_is_never_affected(pieces, patched):
    if parse_range("".join(pieces)) is not None:
        assert affected("".join(pieces), patched, [patched]) == []
