import contextlib
import functools
import json
import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import Policy, PolicyError, Sandbox
from fumehood._base.startup import IMPORT_ROOT
from fumehood.sandbox import built
from fumehood.sandbox.policy.model import KEYS
from fumehood.sandbox.policy.settings import Settings

HUGE = 16**5000
NESTED = functools.reduce(lambda inner, _: [inner, inner], range(5000), [])
API = {"allow_hosts": ["api.test"]}


def limits(**each):
    return {"tools": {"t": {"arguments": {"x": each}}}}


def test_the_default_grants_nothing():
    policy = Policy()
    assert (policy.mounts, policy.allow_hosts, policy.secrets, policy.env) == ((), (), (), {})
    assert not (policy.tools or policy.allow_native or policy.unsafe_allow_missing_walls)


def test_sizes_and_times_read_as_people_type_them():
    assert {Policy(memory=each).memory for each in ("256M", "256 MiB", "256mb", 1 << 28)} == {
        1 << 28
    }
    assert {Policy(timeout=each).timeout for each in ("2s", "2000 ms", "2", 2)} == {2}


def test_type_checkers_know_every_key():
    assert set(Settings.__annotations__) == set(KEYS)


def test_a_policy_cannot_be_changed_but_can_be_copied():
    policy = Policy(timeout=5, env={"A": "1"}, tools=["t"], **API)
    with pytest.raises(AttributeError):
        policy.timeout = 500
    policy.env["A"] = "2"
    assert policy.replace(timeout=1) == Policy(timeout=1, env={"A": "1"}, tools=["t"], **API)


REFUSED = [
    ({"timout": 1}, "timout: unknown key. Did you mean 'timeout'?"),
    ({"timeout": 0}, "timeout: 0 is not between"),
    ({"timeout": float("inf")}, "timeout: inf is not a time"),
    ({"timeout": HUGE}, "timeout: a number of that size is not a time"),
    ({"files": HUGE}, "files: expected a whole number, not a number of that size"),
    ({"memory": NESTED}, "memory: a list is not a size"),
    ({"allow_native": [HUGE]}, "without quotes, not a list"),
    ({"env": {"A": HUGE}}, "env.A: expected text"),
    ({"event_log": "a/" * 500_000}, "the limit is 4096"),
    (limits(max=HUGE), "finite number, not a number of that size"),
    (limits(choices=[HUGE]), "choices: list texts or numbers"),
    (
        {
            "tools": {
                f"t{n}": {"arguments": {"x": {"pattern": rf"\pL{{200}}{n}"}}} for n in range(99)
            }
        },
        "the patterns are too complex",
    ),
    (API | {"secrets": {name: {"hosts": ["api.test"] * 600} for name in "AB"}}, "more hosts"),
    ({"memory": 256}, "did you mean '256M'?"),
    ({"memory": "1,5G"}, "memory: '1,5G' is not a size"),
    ({"files": True}, "files: expected a whole number"),
    ({"allow_native": "false"}, "without quotes"),
    ({"env": {"A": "\ud800"}}, "env.A: must not hold a lone surrogate"),
    ({"env": {"A=B": "c"}}, "env.A=B: not a name"),
    ({"env": {str(n): "" for n in range(1001)}}, "the limit is 1000"),
    ({"event_log": "missing/log"}, "event_log: there is no folder"),
    ({"event_log": "."}, "is not a regular file"),
    ({"mounts": ["missing:/data"]}, "mounts[0]: there is no folder"),
    ({"mounts": ["."]}, "not HOST:GUEST"),
    ({"mounts": [".:/data:wr"]}, "not HOST:GUEST"),
    ({"mounts": [".:data"]}, "must be absolute"),
    ({"mounts": [".:/a/../b"]}, "must be absolute and plain"),
    ({"mounts": [".:/tmp"]}, "the sandbox's own"),
    ({"mounts": ["/:/host"]}, "would show the host's /proc"),
    ({"mounts": ["/proc/self:/host"]}, "would show the host's /proc"),
    ({"mounts": [".:/a", ".:/a/"]}, "mounts[1]: two mounts"),
    ({"mounts": [".:/a:rw", ".:/b"]}, "already writable"),
    ({"allow_hosts": ["https://api.test/v1"]}, "Write 'api.test'"),
    ({"allow_hosts": ["*"]}, "not HOST"),
    ({"allow_hosts": ["*.com"]}, "too wide"),
    ({"allow_hosts": ["api.test:0"]}, "between 1 and 65535"),
    ({"allow_hosts": ["::1"]}, "in brackets"),
    ({"allow_hosts": ["localhost:8000"]}, "Add '127.0.0.1:8000'"),
    ({"allow_hosts": [{"host": "api.test", "methods": []}]}, "allows nothing"),
    ({"allow_hosts": [{"host": "api.test", "methods": ["TRACE"]}]}, "allow_hosts[0].methods[0]"),
    ({"allow_hosts": [{"host": "api.test", "paths": ["v1"]}]}, "can match no request"),
    ({"allow_hosts": [{"host": "api.test", "paths": ["/*/x"]}]}, "can match no request"),
    ({"allow_hosts": [{"host": "a.b.test", "methods": "GET"}, "*.b.test"]}, "cannot take effect"),
    (API | {"requests": 0}, "allow_hosts cannot take effect"),
    ({"secrets": {"K": {"hosts": ["api.test"]}}}, "secrets.K.hosts[0]: api.test is not allowed"),
    (API | {"secrets": {"K": {}}}, "hosts is missing"),
    (API | {"secrets": {"K": {"hosts": "api.test:80"}}}, "only over HTTPS"),
    (API | {"secrets": {"K": {"hosts": "api.test", "header": "Host"}}}, "not a header"),
    (API | {"secrets": {"K": {"hosts": "api.test"}}, "env": {"K": "v"}}, "the same name"),
    (
        API | {"secrets": {"K": {"hosts": "api.test", "from_file": "key"}}, "mounts": ".:/data"},
        "the guest could read",
    ),
    ({"tools": ["t"], "tool_calls": 0}, "tools cannot take effect"),
    ({"tools": {"t": {"max_calls": 101}}}, "above tool_calls = 100"),
    ({"tools": {"t": "missing.py:f"}}, "there is no file"),
    (limits(type="str"), "Did you mean 'string'?"),
    (limits(type="string", min=1), "applies only to"),
    (limits(min=2, max=1), "no value is allowed"),
    (limits(min=float("nan")), "a finite number"),
    (limits(pattern="("), "not a regular expression"),
    (limits(type="integer", choices=["a"]), "that the other limits allow"),
]


@pytest.mark.parametrize(("keys", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_bad_or_idle_rule_is_refused_with_its_place(tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PolicyError) as caught:
        Policy(**keys)
    assert message in str(caught.value)


def test_a_misplaced_secret_stays_out_of_the_error():
    with pytest.raises(PolicyError) as caught:
        Policy(secrets={"K": "canary-value"})
    assert "canary-value" not in str(caught.value)


def test_a_sandbox_takes_only_a_policy():
    with pytest.raises(PolicyError, match=r"See Policy\.load"):
        Sandbox("policy.toml")


def refusal(folder, policy=None, **keys):
    policy = policy or Policy()
    assert policy.replace(mounts=f"{folder}:/data", **keys)
    with pytest.raises(PolicyError) as caught:
        policy.replace(mounts=f"{folder}:/data:rw", **keys)
    return str(caught.value)


def test_no_writable_mount_may_hold_what_the_host_trusts(tmp_path, monkeypatch):
    (tmp_path / "policy.toml").touch()
    (tmp_path / "tools.py").touch()
    assert "the policy file" in refusal(tmp_path, Policy.load(tmp_path / "policy.toml"))
    assert "the event log" in refusal(tmp_path, event_log=tmp_path / "events.jsonl")
    assert "a tool's code" in refusal(tmp_path, tools={"t": f"{tmp_path}/tools.py:t"})
    for folder in (IMPORT_ROOT, built.FOLDER, sys.prefix, os.path.dirname(os.__file__)):
        assert "fumehood's installation" in refusal(folder)
    monkeypatch.setenv("SSL_CERT_DIR", f"/etc/ssl/certs:{tmp_path}/roots")
    assert "the certificates" in refusal(tmp_path, allow_hosts=["example.com"])
    monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path / "not" / "made" / "yet"))
    assert "the compile cache" in refusal(tmp_path)


def test_no_writable_mount_may_hold_a_link_to_the_policy_file(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "policy.toml").touch()
    (tmp_path / "out" / "link.toml").symlink_to("../policy.toml")
    assert "the policy file" in refusal(tmp_path / "out", Policy.load(tmp_path / "out/link.toml"))


def test_no_writable_mount_may_lie_where_the_host_imports_from(tmp_path, monkeypatch):
    for name in ("ssl", "out"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    assert "could plant a module" in refusal(tmp_path)
    assert "could plant a module" in refusal(tmp_path / "ssl")
    assert Policy(mounts="out:/out:rw").mounts[0].writable


WORDS = st.sampled_from(
    [
        *("host", "guest", "writable", "methods", "paths", "hosts", "header", "value", "from_file"),
        *("function", "arguments", "max_calls", "type", "min", "choices", "pattern", "max_length"),
        *("api.test", "*.a.test", "[::1]:1", "GET", "/a/*", "/usr:/a", "64M", "string", "K", "~x"),
        *("os:getpid", "\0", "\ud800", "x" * 5000),
    ]
)
JUNK = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
TABLES = st.dictionaries(WORDS, JUNK, max_size=3)
SETTINGS = st.one_of(
    st.dictionaries(st.sampled_from(KEYS), JUNK, max_size=2),
    TABLES.map(lambda table: limits(**table)),
    TABLES.map(lambda table: {"allow_hosts": [{"host": "api.test"} | table]}),
    TABLES.map(lambda table: API | {"secrets": {"K": {"hosts": "api.test"} | table}}),
)


@settings(max_examples=500)
@given(SETTINGS)
def test_any_settings_give_a_policy_or_a_policy_error(keys):
    policy = None
    with contextlib.suppress(PolicyError):
        policy = Policy(**keys)
    if policy:
        assert policy.replace() == policy
        json.dumps(policy._summary(), allow_nan=False)
