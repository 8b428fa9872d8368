import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Policy, PolicyError
from fumehood.sandbox.policy.limits import ALL_LIMITS, LIMITS
from fumehood.sandbox.policy.model import KEYS
from fumehood.server.ceiling import narrow
from fumehood.server.refusal import Refusal
from tests.server.daemons import SECRET, Served, refusal

HOSTS = Policy(
    allow_hosts=[
        "*.a.test",
        "b.test:8443",
        {"host": "c.test", "methods": ["GET"], "paths": ["/open/*"]},
    ]
)
NAMES = ["a.test", "*.a.test", "x.a.test", "*.x.a.test", "xa.test", "b.test", "*.b.test", "c.test"]


def allows(policy, host, port, method, path):
    rules = policy.allow_hosts
    return any(rule.covers(host, port) and not rule.objection(method, path) for rule in rules)


@given(
    st.lists(
        st.tuples(st.sampled_from(NAMES), st.sampled_from(["", ":443", ":8443"])).map("".join)
        | st.text(max_size=8),
        max_size=2,
    )
)
def test_narrowed_hosts_allow_nothing_new(names):
    try:
        policy = narrow(HOSTS, {"allow_hosts": names})
    except Refusal:
        return
    for host in (name.replace("*", "y") for name in NAMES):
        for port in (80, 443, 8443):
            for request in (("GET", "/open/a"), ("POST", "/open/a"), ("GET", "/shut")):
                assert allows(policy, host, port, *request) <= allows(HOSTS, host, port, *request)


@given(st.sampled_from(list(LIMITS)), st.integers() | st.floats() | st.text("0123456789.MGks-e"))
def test_a_narrowed_limit_is_never_higher(name, value):
    try:
        assert getattr(narrow(HOSTS, {name: value}), name) <= getattr(HOSTS, name)
    except Refusal as error:
        assert name in str(error)


def test_one_host_can_be_picked_from_under_a_wildcard():
    policy = narrow(HOSTS, {"allow_hosts": ["x.a.test:443", "c.test"]})
    assert allows(policy, "x.a.test", 443, "POST", "/")
    assert allows(policy, "c.test", 443, "GET", "/open/a")
    assert not allows(policy, "y.a.test", 443, "GET", "/")


def test_a_mount_that_covers_part_of_another_cannot_be_dropped_alone(tmp_path):
    for name in ("data", "blank"):
        (tmp_path / name).mkdir()
    ceiling = Policy(mounts=[f"{tmp_path}/data:/data", f"{tmp_path}/blank:/data/private"])
    with pytest.raises(Refusal, match="only together with /data/private"):
        narrow(ceiling, {"mounts": ["/data"]})


@pytest.mark.parametrize(
    "wider",
    [
        {"timeout": 31},
        {"mounts": Policy(mounts="/usr:/data").mounts},
        {"allow_hosts": Policy(allow_hosts="c.test").allow_hosts},
        {"tools": Policy(tools={"t": "os:system"}).tools},
        {"packages": ["requests"]},
        {"secrets": []},
        {"env": {"A=B": "c"}},
    ],
    ids=lambda wider: next(iter(wider)),
)
def test_the_policy_itself_refuses_what_a_faulty_ceiling_would_let_by(wider):
    with pytest.raises(PolicyError, match=next(iter(wider))):
        HOSTS._narrowed(wider)


def test_a_client_brings_no_tool_past_an_empty_allowlist():
    assert narrow(Policy(tools=[]), {}, ["mine"]).tools == ()


@pytest.mark.parametrize(
    "fields",
    [
        {"timeout": 121},
        {"timeout": 3, "policy": {"timeout": 2}},
        {"tier": "native"},
        {"policy": {"memory": "201M"}},
        {"policy": {"allow_hosts": ["127.0.0.1:1"]}},
        {"policy": {"mounts": ["/var/tmp:/data"]}},
        {"policy": {"mounts": ["/data:rw"]}},
        {"policy": {"tools": ["os.system"]}},
        {"policy": {"tools": ["wipe"]}},
        {"policy": {"packages": ["requests"]}},
        {"policy": {"env": {"API_KEY": "mine"}}},
    ],
    ids=json.dumps,
)
def test_a_request_cannot_widen_the_policy(generous, fields):
    assert refusal(generous.run("1", **fields))[:2] == (403, "policy")


def test_every_other_key_of_a_policy_is_the_operators(generous):
    others = set(KEYS) - set(ALL_LIMITS) - {"mounts", "allow_hosts", "tools", "packages", "env"}
    others -= {"recover", "hide", "unprotect"}  # test_holdings.py has those of a workspace.
    assert others >= {"event_log", "venv", "secrets", "allow_native", "unsafe_allow_missing_walls"}
    for key in others:
        assert refusal(generous.run("1", policy={key: True}))[:2] == (403, "policy")


@pytest.mark.parametrize(
    ("code", "narrowing"),
    [
        ("open('/data/in.txt').read()", {"mounts": ["/out"]}),
        ("open('/out/new', 'w').write('x')", {"mounts": ["/out:ro"]}),
        ("from urllib.request import urlopen; urlopen(url).read()", {"allow_hosts": []}),
        ("from urllib.request import urlopen; urlopen(url).read()", {"requests": 0}),
        ("call_tool('double', n=2)", {"tools": ["leak"]}),
        ("call_tool('double', n=2)", {"tools": []}),
    ],
)
def test_what_the_operator_grants_works_until_a_request_gives_it_up(generous, code, narrowing):
    inputs = {"url": f"http://127.0.0.1:{generous.port}/"}
    assert generous.run(code, inputs=inputs).json()["status"] == "ok"
    assert generous.run(code, inputs=inputs, policy=narrowing).json()["status"] == "error"


def test_a_request_adds_variables_to_the_operators(generous):
    code = "import os; [os.environ['REGION'], os.environ['MINE']]"
    assert generous.run(code, policy={"env": {"MINE": "x"}}).json()["value"] == ["north", "x"]


def test_no_secret_token_or_host_path_reaches_a_client(generous):
    code = "import os; print(os.environ, call_tool('leak')); open('/data/none')"
    session = generous.open()
    said = [
        generous.run(code, stream=True, events=True),
        generous.run(code, policy={"allow_hosts": []}),
        generous.run("1", policy={"mounts": ["/none"]}),
        *map(generous.http.get, ("/v1/policy", "/metrics", "/openapi.json", session)),
        generous.http.get(f"{session}/file", params={"path": "/data/none"}),
        generous.http.put(f"{session}/file", params={"path": "/data/new"}, content=b"x"),
    ]
    assert '"event": "start"' in said[0].text
    assert "['fumehood-secret-API_KEY-placeholder', None]" in said[1].text
    for response in said:
        for private in (SECRET, generous.token, str(generous.folder)):
            assert private not in response.text
    assert str(generous.folder) in (generous.folder / "events.jsonl").read_text()


def test_an_error_that_names_a_host_path_goes_to_the_log_alone(tmp_path):
    (tmp_path / "logs").mkdir()
    with Served("--event-log", tmp_path / "logs" / "events.jsonl") as daemon:
        (tmp_path / "logs").rename(tmp_path / "moved")
        status, _, message = refusal(daemon.run("1"))
        assert (status, str(tmp_path) in message) == (503, False)
        assert str(tmp_path) in daemon.errors()


def test_a_stream_does_not_spell_out_a_secret(generous):
    def first_piece(guess):
        code = f"import time; print('a\\n{guess}', end=''); time.sleep(600)"
        with generous.stream("/v1/run", code=code) as lines:
            return next(lines)["text"].replace(guess, "GUESS")

    assert first_piece(SECRET[:6]) == first_piece("wrong-")
