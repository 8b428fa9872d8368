import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood._base.errors import FumehoodError
from fumehood._base.units import format_size, parse_duration, parse_size


@pytest.mark.parametrize("text", ["1.5M", "1.5 MiB", " 1536kb ", "1572864", "1572864 bytes"])
def test_sizes(text):
    assert parse_size(text) == 1572864


@pytest.mark.parametrize("value", ["90", "90s", "1.5 min", "90000MS", "0.025h", 90.0])
def test_times(value):
    assert parse_duration(value) == 90


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("value", ["", "M", "-1", "1,5", "5 apples", "nan", "1e99", True, None])
def test_anything_doubtful_is_refused(parse, value):
    with pytest.raises(FumehoodError, match="such as"):
        parse(value)


@given(st.text() | st.floats() | st.integers())
def test_any_value_is_finite_or_refused(value):
    with contextlib.suppress(FumehoodError):
        assert 0 <= parse_size(value) <= 2**62


@given(st.integers(0, 2**50))
def test_a_shown_size_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.001)
