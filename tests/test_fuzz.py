"""A quick, seeded pass over each target. `python -m fuzz` is the long one."""

import random
import shutil

import pytest

from fuzz.mutations import mutate
from fuzz.target import LONGEST_INPUT, Target, scratch_folder
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_read_or_refused(name):
    target, dice = TARGETS[name], random.Random(name)
    if name == "job-reports" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    with scratch_folder():
        for seed in target.seeds:
            target.read(seed)  # A seed that is refused would lead nowhere.
        for _ in range(10 if target.slow else 100):
            data = dice.choice(target.seeds)
            for _ in range(dice.randint(1, 2)):
                data = mutate(data, dice)[:LONGEST_INPUT]
            target.try_input(data)


def test_another_error_than_the_refusal_fails_and_so_does_slowness(monkeypatch):
    Target(int, [], ValueError).try_input(b"x")
    with pytest.raises(ValueError, match="literal"):
        Target(int, []).try_input(b"x")
    monkeypatch.setattr("fuzz.target.MOST_SECONDS", 0.001)
    with pytest.raises(AssertionError, match="too long"):
        Target(lambda _: sum(range(10**6)), []).try_input(b"")


# What the fuzzer has found. Each must be read or refused.
FINDINGS = [
    ("version-ranges", b"*\n" + b"9" * 99),
    ("version-ranges", "< \u0663".encode()),
    ("batch-tasks", b'{"id": 1, "code": "", "language": {"$int": "0x%s"}}' % (b"f" * 5000)),
    ("batch-tasks", b'{"id": {"$int": "0x%s"}}' % (b"f" * 5000)),
    ("daemon-large-bodies", b"[" * 9999),
    ("client-http", b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % 10**30),
    ("client-http", b"HTTP/1.1 400 No\r\nContent-Length: %d\r\n\r\n" % 10**18),
    ("client-http", b"HTTP/1.1 400 No\r\nTransfer-Encoding: chunked\r\n\r\n-2\r\n"),
    ("client-results", b"[]"),
    ("client-results", b'{"stdout": "", "stderr": "", "value": 1}'),
    ("client-errors", b'{"error": {"type": "file", "message": 1}}'),
    ("client-errors", b"[" * 9999),
    ("client-streams", b"{}"),
    ("client-streams", b'{"type": "stdout", "base64": "a"}'),
    ("client-streams", b'{"type": "event"}'),
    ("client-streams", b'{"type": "error"}'),
    ("review-plans", b"[]"),
    ("review-plans", b'{"schema": 1, "workspace": "/project", "steps": [["a", [1], null]]}'),
    ("repositories", b"setup.sh\npip install 'wasmtime>=%s,<30'" % (b"9" * 9999)),
    ("tool-docstrings", b"a\0b"),
]


@pytest.mark.parametrize(("name", "data"), FINDINGS, ids=[name for name, _ in FINDINGS])
def test_an_input_that_once_failed(name, data):
    with scratch_folder():
        TARGETS[name].try_input(data)
