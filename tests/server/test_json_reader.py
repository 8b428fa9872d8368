"""The reader of large bodies agrees with `json`, wherever it cuts."""

import asyncio
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import Policy
from fumehood.sandbox import values
from fumehood.server import encoding, users
from fumehood.server.capacity import Capacity
from fumehood.server.http import json_reader

TEXT = st.text(st.sampled_from('a,"\\u[]{}:\n é€😀'), max_size=30)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=20,
)
STYLES = st.fixed_dictionaries(
    {"ensure_ascii": st.booleans(), "indent": st.sampled_from([None, 1])}
)
SLICES = st.integers(26, 60)
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def rewritten(body, size):
    with mock.patch.object(json_reader, "_SLICE", size):
        reader = json_reader.JsonReader(body, lambda: None)
        written = "".join(reader.parts()).encode()
        reader.finish()
    return written


@QUICK
@given(DATA, STYLES, SLICES)
def test_data_is_written_again_as_a_local_sandbox_would_write_it(value, style, size):
    assert rewritten(json.dumps(value, **style).encode(), size) == values.encode(value)


@QUICK
@given(TEXT, STYLES, SLICES)
def test_no_character_is_cut_in_two(text, style, size):
    with mock.patch.object(json_reader, "_SLICE", size):
        reader = json_reader.JsonReader(json.dumps(text * 3, **style).encode(), lambda: None)
        assert reader.text() == text * 3


@QUICK
@given(DATA, st.integers(0, 999), st.sampled_from(["", *',"\\[]{}:0 \n', '],"a":[']), SLICES)
def test_it_refuses_just_what_json_refuses(value, where, typo, size):
    good = json.dumps(value)
    body = (good[: where % len(good)] + typo + good[where % len(good) + 1 :]).encode()
    try:
        expected = json.loads(body)
    except ValueError:
        with pytest.raises(ValueError):
            rewritten(body, size)
    else:
        assert values.encode(json.loads(rewritten(body, size))) == values.encode(expected)


@pytest.mark.parametrize(
    "body", [b"", b"[,1]", b"[1,]", b"[1,,2]", b'{"a":1,}', b"[[1},2]", b'"\\']
)
def test_a_slip_at_a_cut_is_refused(body):
    with pytest.raises(json.JSONDecodeError):
        rewritten(body, 30)


@pytest.mark.parametrize("coding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_large_request_reads_like_a_small_one(coding):
    pytest.importorskip("fastapi")
    from fumehood.server.http import bodies

    request = {
        "argv": ["é"] * 20_000,
        "code": "😀" * 20_000,
        "inputs": {"rows": [{"a": 1.5}] * 20_000, "name": "é", "n": 1},
        "value": [[]] * 20_000,
        "stdin": {"$bytes": "AAAA" * 20_000},
        "policy": {"env": {"A": "b"}},
    }
    with users.acting_as(users.User(None, Policy(), Capacity())):
        read = asyncio.run(bodies.parse(json.dumps(request).encode(coding), lambda size: None))
    assert b"".join(encoding.pieces(read, exact=True)) == values.encode(request)
    assert (read["inputs"]["name"], read["code"]) == ("é", request["code"])
