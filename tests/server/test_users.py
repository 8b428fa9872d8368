"""Several users of one daemon: what each can see, touch and use up."""

import json
import os
import re
from contextlib import ExitStack

import pytest

from fumehood import Policy
from fumehood.server import tokens_file
from fumehood.server.capacity import Capacity
from fumehood.server.team import Team
from tests.server.daemons import SPIN, refusal
from tests.server.team import serving, with_token
from tests.waiting import wait_until

USERS = {
    "alice": "metrics = true",
    "bob": 'policy = { timeout = 100, mounts = ["/data:ro"], tools = ["lookup"] }',
}
MADE_UP = "0" * 32


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    pytest.importorskip("mcp")
    folder = tmp_path_factory.mktemp("team")
    for name in ("data", "private"):
        (folder / name).mkdir()
    (folder / "policy.toml").write_text(
        'mounts = ["data:/data:rw", "private:/private"]\ntools = ["lookup", "wipe"]\n'
        'event_log = "events.jsonl"'
    )
    flags = ("--policy", folder / "policy.toml", "--max-runs", 4, "--max-queue", 2)
    command = ("mcp", "--http", "--port", "0")
    with serving(folder, USERS, *flags, "--max-sessions", 6, command=command) as users:
        yield users
        assert re.fullmatch(r".*lets nobody in\n.*2 users share .*/data, .*\n", users[0].errors())


@pytest.fixture
def alice(team):
    yield team[0]
    for user in team:
        for session in user.http.get("/v1/sessions").json()["sessions"]:
            user.http.delete(f"/v1/sessions/{session['id']}")
    wait_until(lambda: team[0].metric("fumehood_running") == 0)


@pytest.fixture
def bob(team, alice):
    return team[1]


def example(schema, document):
    """The least that fits a schema, so that a request gets as far as looking its id up."""
    if "$ref" in schema:
        return example(document["components"]["schemas"][schema["$ref"].split("/")[-1]], document)
    if "anyOf" in schema:
        return example(schema["anyOf"][0], document)
    if schema.get("examples") or schema.get("enum"):
        return (schema.get("examples") or schema["enum"])[0]
    if schema.get("type") == "object":
        return {k: example(schema["properties"][k], document) for k in schema.get("required", ())}
    if schema.get("type") == "array":
        return [example(schema["items"], document)]
    return {"integer": 1, "number": 1, "boolean": True}.get(schema.get("type"), "1")


def request(user, method, path, operation, document, name):
    """`name` takes the place of the path's first parameter."""
    parameters = [each for each in operation.get("parameters", ()) if each.get("required")]
    query = {p["name"]: example(p["schema"], document) for p in parameters if p["in"] == "query"}
    body = operation.get("requestBody", {}).get("content", {}).get("application/json")
    target = re.sub(r"\{\w+\}", "1", re.sub(r"\{\w+\}", name, path, count=1))
    fields = example(body["schema"], document) if body else None
    return user.http.request(method, target, params=query, json=fields)


def test_no_route_shows_or_touches_what_is_another_users(alice, bob):
    document = alice.stranger.get("/openapi.json").json()
    session = alice.open(tools=["lookup"], labels={"who": "alices-label"})
    snapshot = alice.http.post(f"{session}/snapshots").json()["id"]
    with alice.stream(f"{session}/run", code="call_tool('lookup')") as lines:
        question = next(lines)["id"]
        # A route under a new collection fails here, until one of its objects has been added.
        hers = {"sessions": session.split("/")[-1], "snapshots": snapshot, "answers": question}
        walked = 0
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                name = hers[path.split("/")[2]] if "{" in path else ""
                answer = request(bob, method, path, operation, document, name)
                assert not any(each in answer.text for each in (*hers.values(), "alices-label"))
                if name:
                    unknown = request(bob, method, path, operation, document, MADE_UP)
                    assert refusal(answer)[:2] == (404, "not_found"), (method, path)
                    assert answer.text == unknown.text, (method, path)
                    walked += 1
        assert walked >= 15
        restored = bob.http.post(f"{bob.open()}/restore", json={"snapshot": snapshot})
        started = bob.http.post("/v1/sessions", json={"start": snapshot})
        assert [restored.status_code, started.status_code] == [404, 404]
        assert bob.run("1", start=snapshot).status_code in (404, 422)
        assert alice.http.post(f"/v1/answers/{question}", json={"value": 7}).status_code == 204
        assert next(lines)["result"]["value"] == 7
    assert alice.http.get(f"/v1/snapshots/{snapshot}").status_code == 200


def mcp(user, method, **parameters):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
    accept = {"Accept": "application/json, text/event-stream"}
    text = user.http.post("/mcp", json=message, headers=accept).text
    return json.loads(re.search(r"\{.*\}", text)[0])["result"]


def test_mcp_keeps_users_apart_and_describes_each_ones_ceiling(alice, bob):
    opened = mcp(alice, "tools/call", name="open_session", arguments={})
    hers = opened["structuredContent"]["session_id"]
    tools, walked = mcp(bob, "tools/list")["tools"], 0
    for tool in tools:
        if "session_id" in tool["inputSchema"]["properties"]:
            arguments = example(tool["inputSchema"], {}) | {"session_id": hers}
            answer = mcp(bob, "tools/call", name=tool["name"], arguments=arguments)
            assert "no such session" in answer["content"][0]["text"], tool["name"]
            walked += 1
    assert walked >= 5
    run = {"name": "run_code", "arguments": {"code": "6 * 7", "session_id": hers}}
    assert "42" in mcp(alice, "tools/call", **run)["content"][0]["text"]
    assert "/private" not in json.dumps(tools)
    assert "/private" in json.dumps(mcp(alice, "tools/list"))


def test_each_has_a_ceiling_of_their_own(alice, bob):
    write = "open('/data/new', 'w').close()"
    assert [user.run(write).json()["status"] for user in (alice, bob)] == ["ok", "error"]
    for wider in ({"timeout": 110}, {"mounts": ["/private"]}):
        assert alice.run("1", policy=wider).status_code == 200
        assert refusal(bob.run("1", policy=wider))[:2] == (403, "policy")
    assert bob.http.get("/v1/policy").json()["policy"]["tools"] == ["lookup"]


def test_the_single_token_and_the_metrics_are_not_for_everyone(alice, bob):
    assert with_token(alice, "not-a-users-token").run("1").status_code == 401
    assert with_token(alice, tokens_file.digest_of(bob.token.encode())).run("1").status_code == 401
    assert refusal(bob.http.get("/metrics"))[:2] == (403, "policy")


def test_events_name_the_user(alice, bob):
    with bob.stream("/v1/run", code="1", events=True, policy={"timeout": 50}) as lines:
        events = [line["event"] for line in lines if line["type"] == "event"]
    assert [(each["event"], each["user"]) for each in events] == [("start", "bob"), ("end", "bob")]
    alice.http.post(f"{alice.open()}/fork")
    log = (alice.path.parent / "events.jsonl").read_text().splitlines()
    named = [(each["event"], each["user"]) for each in map(json.loads, log)]
    assert named[-3:] == [("end", "bob"), ("snapshot", "alice"), ("restore", "alice")]


def test_one_who_fills_their_share_leaves_the_others_theirs(alice, bob):
    first, *_ = [bob.open() for _ in range(3)]
    for path in ("/v1/sessions", f"{first}/fork"):
        assert "your share is at its limit of 3 sessions" in refusal(bob.http.post(path))[2]
    with ExitStack() as runs:
        for _ in range(3):
            runs.enter_context(bob.send("/v1/run", code=SPIN))
        wait_until(lambda: alice.metric("fumehood_queued") == 1)
        assert alice.metric("fumehood_running") == 2
        assert refusal(bob.run("1"))[:2] == (429, "full")
        assert alice.http.post(f"{alice.open()}/run", json={"code": "6 * 7"}).json()["value"] == 42


def test_a_long_run_gives_way_to_another_user(alice, bob):
    session, ours = bob.open(), os.sched_getaffinity(0)
    pid, usual = bob.http.get(session).json()["pid"], os.getpriority(os.PRIO_PROCESS, 0)

    def gave_way():
        alice.http.get("/v1/policy")
        confined = len(ours) == 1 or os.sched_getaffinity(pid) < ours
        return confined and os.getpriority(os.PRIO_PROCESS, pid) == min(usual + 10, 19)

    with bob.send(f"{session}/run", code=SPIN):
        wait_until(gave_way)
        wait_until(lambda: os.sched_getaffinity(pid) == ours)  # Once she has been quiet a while.


def test_the_file_is_followed_without_a_restart(tmp_path):
    with serving(tmp_path, {"alice": "metrics = true", "bob": ""}) as (alice, bob):
        path, kept, lost = alice.path, alice.open(), bob.open()
        pid = bob.http.get(lost).json()["pid"]
        bob.http.post(f"{lost}/snapshots").raise_for_status()
        with bob.stream("/v1/run", code=SPIN) as lines:
            next(lines)
            tokens_file.revoke(str(path), "bob")
            assert refusal(bob.http.get(lost))[:2] == (401, "token")
            assert list(lines)[-1]["result"]["stopped_by"] == "cancel"
        wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
        assert "ended the sessions of bob" in alice.errors()
        assert alice.http.get("/v1/policy").json()["capacity"]["sessions"] == 512

        again = with_token(bob, tokens_file.add(str(path), "bob"))
        assert again.http.get("/v1/snapshots").json()["snapshots"] == []
        assert [again.http.get(lost).status_code, bob.run("1").status_code] == [404, 401]
        assert alice.http.get("/v1/policy").json()["capacity"]["sessions"] == 256

        good, wide = path.read_text(), again.open()
        for broken in ("", good + "share = 'many'", good + "policy.timeout = 999", None):
            said = alice.errors().count("STAYS IN FORCE")
            path.unlink() if broken is None else path.write_text(broken)
            wait_until(lambda said=said: alice.errors().count("STAYS IN FORCE") > said)
            assert alice.metric("fumehood_tokens_stale") == 1
            assert again.http.get(wide).status_code == 200

        path.write_text(good + "policy.timeout = 5")
        wait_until(lambda: alice.metric("fumehood_tokens_stale") == 0)
        assert again.http.get(wide).status_code == 404
        assert again.http.get("/v1/policy").json()["policy"]["timeout"] == 5
        assert alice.http.get(kept).status_code == 200
        assert "Traceback" not in alice.errors()


def test_a_revocation_holds_at_once_whatever_else_was_changed(tmp_path):
    path = tmp_path / "tokens.toml"
    tokens = {name: tokens_file.add(str(path), name).encode() for name in ("alice", "bob", "eve")}
    team = Team(str(path), Policy(), Capacity())
    # The second new file could get the inode of the one that was read.
    tokens_file.add(str(path), "carol")
    tokens_file.revoke(str(path), "bob")
    assert team.user_of(tokens["bob"]) is None

    eve = team.user_of(tokens["eve"])
    path.write_text(path.read_text() + "policy.timeout = 9999")
    tokens_file.revoke(str(path), "eve")
    assert team.user_of(tokens["eve"]) is None
    assert eve.revoked and team.stale and team.user_of(tokens["alice"])


def test_editing_the_tokens_file_leaves_its_neighbours_alone(tmp_path):
    (tmp_path / "tokens.toml.new").write_text("a draft")
    for name in ("alice", "bob"):
        tokens_file.add(str(tmp_path / "tokens.toml"), name)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["tokens.toml", "tokens.toml.new"]
    assert (tmp_path / "tokens.toml.new").read_text() == "a draft"
