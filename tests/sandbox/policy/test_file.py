import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy, PolicyError
from tests.sandbox.support import FROZEN

SAMPLE = (FROZEN / "policy-1.toml").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    (folder / "data").mkdir()
    (folder / "out").mkdir()
    return folder / "policy.toml"


def load(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Policy.load(path)


def test_the_frozen_sample_means_what_it_meant(path):
    here = path.parent  # Not the working folder.
    arguments = {
        "text": {"type": "string", "max_length": 1000, "pattern": "[a-z ]*"},
        "width": {"type": "integer", "min": 10, "max": 80},
        "placeholder": {"choices": ["...", ""]},
    }
    expected = Policy(
        timeout=2.5,
        memory=128 << 20,
        output=1 << 20,
        value_size=64 << 10,
        disk=8 << 20,
        files=100,
        processes=8,
        tool_calls=20,
        tool_size=32 << 10,
        requests=10,
        request_size=16 << 10,
        response_size=2 << 20,
        mounts=[f"{here}/data:/data:ro", f"{here}/out:/out:rw"],
        event_log=here / "events.jsonl",
        allow_native=True,
        env={"MODE": "café"},
        allow_hosts=[
            {"host": "api.example.com", "methods": ["GET", "POST"], "paths": "/v1/*"},
            "127.0.0.1:8000",
        ],
        secrets={
            "API_KEY": {
                "hosts": "api.example.com",
                "header": "X-Api-Key",
                "from_env": "EXAMPLE_KEY",
            }
        },
        tools={"shorten": {"function": "textwrap:shorten", "max_calls": 5, "arguments": arguments}},
    )
    assert repr(load(path, SAMPLE)) == repr(expected)
    assert load(path, SAMPLE).env == expected.env


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("allow_hosts", "Allow-Hosts").replace("timeout", "TIMEOUT"),
    ],
    ids=["BOM", "UTF-16", "CRLF", "other case"],
)
def test_a_file_reads_the_same_however_it_was_saved(path, saved):
    assert load(path, saved) == load(path, SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("files", "flies", "line 7: flies: unknown key. Did you mean 'files'?"),
        ("data:", "dta:", "line 14: mounts[0]: there is no folder"),
        ('"127.0.0.1:8000"', '"127.0.0.1:0"', "line 28: allow_hosts[1].host"),
        ("min = 10", 'min = "10"', "line 41: tools.shorten.arguments.width.min"),
        ("from_env", "value", "line 33: secrets.API_KEY.value: keep the secret out of this file"),
        ("schema = 1", "schema = 2", "line 1: schema: this fumehood reads version 1"),
        ('"2.5s"', "2.5s", "not valid TOML"),
        ("[env]", "#" * (1 << 20), "larger than the limit of 1 MiB"),
    ],
    ids=lambda text: text[:12],
)
def test_an_error_names_its_file_and_line(path, old, new, message):
    with pytest.raises(PolicyError) as caught:
        load(path, SAMPLE.replace(old, new))
    assert str(path) in str(caught.value)
    assert message in str(caught.value)


def test_a_key_that_has_slipped_under_the_env_table_is_refused(path):
    with pytest.raises(PolicyError, match=r"line 3: env\.timeout: .* above \[env\]"):
        load(path, '[env]\nMODE = "a"\ntimeout = 5')
    assert load(path, "[env]\nTIMEOUT = 5").env == {"TIMEOUT": "5"}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"cannot read .*missing\.toml"):
        Policy.load(tmp_path / "missing.toml")


@given(st.integers(0, len(SAMPLE)), st.integers(0, 30), st.text('[]{}=".,\n#\\a1', max_size=4))
def test_any_damage_gives_a_policy_or_a_policy_error(path, start, length, text):
    with contextlib.suppress(PolicyError):
        assert isinstance(load(path, SAMPLE[:start] + text + SAMPLE[start + length :]), Policy)
