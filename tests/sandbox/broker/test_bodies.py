"""Bodies that pass the broker a piece at a time."""

import base64
import gzip
import itertools
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy
from fumehood.sandbox.broker import bodies
from fumehood.sandbox.broker.secrets import LONGEST_SPELLING, NO_SCRUBBING, Vault
from fumehood.sandbox.broker.task import Failed

VALUE, PLACEHOLDER = b"sk-0123 456789abcdef", b"fumehood-secret-KEY-placeholder"
CUTS = st.lists(st.integers(0, 120), max_size=12)


def scrubber_of(value):
    secrets = {"KEY": {"hosts": "api.test", "value": value.decode()}}
    return Vault(Policy(allow_hosts="api.test", secrets=secrets)).for_log


def cut(data, places):
    return [data[a:b] for a, b in itertools.pairwise([0, *sorted(places), len(data)])]


@given(st.lists(st.sampled_from([VALUE, VALUE[:9], b"x", b" ", b"\n", b"\xff"])), CUTS)
def test_a_value_is_scrubbed_wherever_the_body_is_cut(words, places):
    data = b"".join(words)
    shown = b"".join(bodies.scrubbed(cut(data, places), scrubber_of(VALUE)))
    assert shown == data.replace(VALUE, PLACEHOLDER)


@given(st.lists(st.sampled_from([VALUE[:1], VALUE[:8], VALUE[:-1], b"x" * 100_000, b"\n"])))
def test_where_a_response_is_cut_does_not_depend_on_the_secret(pieces):
    scrubbers = (scrubber_of(VALUE), scrubber_of(b"another"), NO_SCRUBBING)
    first, *others = (list(bodies.scrubbed(pieces, each)) for each in scrubbers)
    assert others == [first, first]


@pytest.mark.parametrize("overhang", [0, 1, len(VALUE) - 1, len(VALUE)])
def test_an_endless_line_flows_and_is_never_cut_inside_a_value(overhang):
    line = b"x" * LONGEST_SPELLING + VALUE + b"y" * (LONGEST_SPELLING - overhang)
    first, last = bodies.scrubbed([line], scrubber_of(VALUE))
    assert len(first) >= LONGEST_SPELLING
    assert first + last == line.replace(VALUE, PLACEHOLDER)


def test_half_a_value_is_not_shown_when_the_body_breaks_off():
    def pieces():
        yield b"line\n" + VALUE[:-1]
        raise Failed

    shown = []
    with pytest.raises(Failed):
        shown.extend(bodies.scrubbed(pieces(), scrubber_of(VALUE)))
    assert shown == [b"line\n"]


@given(st.binary(max_size=5), st.binary(max_size=5))
def test_a_value_inside_longer_base64_is_scrubbed(before, after):
    shown = scrubber_of(VALUE).scrub(base64.b64encode(before + VALUE + after))
    assert PLACEHOLDER in shown


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("GZIP", gzip.compress),
        ("gzip", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:])),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("deflate, identity, gzip", lambda data: gzip.compress(zlib.compress(data))),
    ],
)
@given(CUTS)
def test_a_compressed_body_is_read_in_bounded_pieces(encoding, compress, places):
    data = VALUE * 10_000
    pieces = list(bodies.decompressed(cut(compress(data), places), encoding))
    assert b"".join(pieces) == data
    assert max(map(len, pieces)) <= 1 << 16


@pytest.mark.parametrize(
    ("encoding", "data"), [("br", b"x"), ("gzip", b"\x1fnot"), ("gzip", gzip.compress(VALUE)[:-9])]
)
def test_what_cannot_be_decompressed_is_a_failure(encoding, data):
    with pytest.raises(Failed):
        list(bodies.decompressed([data], encoding))
