import base64
import json
from pathlib import Path

import pytest

import fumehood
from tests.server.daemons import SPIN, refusal
from tests.waiting import wait_until

FROZEN = json.loads((Path(__file__).parent / "frozen" / "requests-v1.json").read_text())


def test_the_answer_is_the_json_of_fumehood_run(daemon):
    code = "import sys; print(n); sys.stderr.buffer.write(b'\\xff'); {'b': b'a', 'x': 1e999}"
    theirs = daemon.run(code, inputs={"n": 42}).json()
    ours = fumehood.run(code, inputs={"n": 42}).to_dict()
    varying = dict.fromkeys(("duration", "cpu_time", "peak_memory"))
    assert theirs | varying == ours | varying
    assert theirs["stdout"] == "42\n"


@pytest.mark.parametrize("sample", FROZEN, ids=lambda sample: sample["name"])
def test_requests_of_the_first_release_keep_their_answers(daemon, sample):
    answer = daemon.http.post("/v1/run", json=sample["request"]).json()
    assert {key: answer[key] for key in sample["answer"]} == sample["answer"]


def test_runs_share_nothing(daemon):
    assert daemon.run("x = open('f', 'w').write('a')").json()["status"] == "ok"
    assert daemon.run("import os; ['x' in dir(), os.listdir()]").json()["value"] == [False, []]


def test_a_body_is_json_whatever_curl_calls_it(daemon):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert daemon.http.post("/v1/run", content='{"code": "1"}', headers=form).json()["value"] == 1


def test_a_lone_surrogate_in_a_value_survives(daemon):
    assert daemon.run("chr(0xD800)").json()["value"] == "\ud800"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "the body"),
        (b"{}", "code: Field required"),
        (b'{"code": 1}', "code"),
        (b'{"code": "1", "memory": "64M"}', 'under "policy"'),
        (b'{"code": "1", "policy": {"memroy": "64M"}}', "Did you mean 'memory'?"),
        (b'{"code": "1", "policy": {"memory": "lots"}}', "policy.memory"),
        (b'{"code": "1", "timeout": -1}', "timeout"),
        (b'{"code": "1", "timeout": NaN}', "timeout"),
        (b'{"code": "1", "inputs": {"a/b": 1}}', "a/b"),
        (b'{"code": "1", "stdin": "\\ud800"}', "surrogate"),
        (b'{"code": "1", "stdin": {"$bytes": "?"}}', "base64"),
        (b'{"code": "1", "filename": "/data/x.py"}', "filename"),
        (b'{"code": "1", "language": "shell"}', "runs only python and javascript"),
        (b'{"code": "1", "tools": ["mine"]}', "stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(daemon, body, words):
    status, kind, message = refusal(daemon.http.post("/v1/run", content=body))
    assert (status, kind) == (422, "request")
    assert words in message


def test_a_stream_gives_output_before_the_end_and_exact_bytes(daemon):
    code = "import sys; print('first'); sys.stdin.read(); sys.stderr.buffer.write(b'\\xff')"
    seen = {"stdout": b"", "stderr": b""}
    question = None
    with daemon.stream("/v1/run", code=code, ask_for_stdin=True) as lines:
        for line in lines:
            if line["type"] in seen:
                exact = line.get("base64")
                seen[line["type"]] += base64.b64decode(exact) if exact else line["text"].encode()
            question = line.get("id", question)
            # The guest cannot end until it has been answered.
            if question and seen["stdout"] == b"first\n":
                assert daemon.http.post(f"/v1/answers/{question}", json={}).status_code == 204
                question = None
    assert seen == {"stdout": b"first\n", "stderr": b"\xff"}
    assert line["result"]["status"] == "ok"


def test_a_stream_that_cannot_start_has_the_status_of_its_error(daemon):
    assert refusal(daemon.run("1", stream=True, tier="native"))[:2] == (403, "policy")


def test_a_session_keeps_state_and_files_until_it_is_closed(daemon):
    session, other = daemon.open(), daemon.open()
    http, data = daemon.http, bytes(range(256)) * 40960
    assert http.put(f"{session}/file", params={"path": "a/b.bin"}, content=data).status_code == 204
    http.post(f"{session}/run", json={"code": "x = len(open('a/b.bin', 'rb').read())"})
    assert http.post(f"{session}/run", json={"code": "x"}).json()["value"] == 10 << 20
    assert "NameError" in http.post(f"{other}/run", json={"code": "x"}).json()["stderr"]
    assert http.get(f"{session}/files").json()["files"] == ["/tmp/a/b.bin"]
    assert http.get(f"{session}/file", params={"path": "/tmp/a/b.bin"}).content == data
    pid = http.get(session).json()["pid"]
    assert pid in [each.pid for each in daemon.family()]
    assert [http.delete(each).status_code for each in (session, other, session)] == [204, 204, 404]
    assert pid not in [each.pid for each in daemon.family()]


def test_the_file_routes_reach_only_the_guests_files(daemon, tmp_path):
    (tmp_path / "canary").write_text("canary")
    session = daemon.open()
    for path in (tmp_path / "canary", f"../..{tmp_path}/canary", "/var/tmp/none", "a\0b", ""):
        response = daemon.http.get(f"{session}/file", params={"path": str(path)})
        assert refusal(response)[1] == "file"


def test_cancel_stops_a_run_and_keeps_its_output_and_files(daemon):
    session = daemon.open()
    with daemon.stream(f"{session}/run", code=f"open('f', 'w').close()\n{SPIN}") as lines:
        assert next(lines)["type"] == "stdout"
        assert daemon.http.get(session).json()["running"]
        second = daemon.http.post(f"{session}/run", json={"code": "1", "stream": True})
        assert refusal(second)[:2] == (409, "conflict")
        assert daemon.http.post(f"{session}/cancel").status_code == 204
        result = list(lines)[-1]["result"]
    assert (result["stopped_by"], result["session_alive"]) == ("cancel", False)
    assert result["stdout"].startswith("spinning")
    assert daemon.http.get(f"{session}/files").json()["files"] == ["/tmp/f"]
    assert refusal(daemon.http.post(f"{session}/run", json={"code": "1"}))[0] == 409


def test_cancel_without_a_run_changes_nothing(daemon):
    session = daemon.open()
    daemon.http.post(f"{session}/cancel")
    assert daemon.http.post(f"{session}/run", json={"code": "1"}).json()["value"] == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("in_session", [False, True])
def test_a_client_that_hangs_up_frees_its_worker(daemon, stream, in_session):
    daemon.run("1")
    path = f"{daemon.open()}/run" if in_session else "/v1/run"
    with daemon.send(path, code=SPIN, stream=stream):
        wait_until(lambda: daemon.metric("fumehood_running") == 1)
    # Well before the deadline of 120 s could have done it.
    wait_until(lambda: daemon.metric("fumehood_running") == 0, 40)


def test_metrics_count_runs_and_refusals(daemon):
    names = (
        'fumehood_runs_total{language="python",status="error",tier="wasm"}',
        'fumehood_refusals_total{type="token"}',
        "fumehood_run_seconds_count",
    )
    before = [daemon.metric(name) for name in names]
    daemon.run("1 / 0")
    daemon.stranger.get("/metrics")
    assert [daemon.metric(name) - 1 for name in names] == before


def test_each_error_status_has_examples_of_its_own(daemon):
    from fumehood.server.refusal import STATUSES

    responses = daemon.http.get("/openapi.json").json()["paths"]["/v1/run"]["post"]["responses"]
    for kind, status in STATUSES.items():
        examples = responses[str(status)]["content"]["application/json"]["examples"]
        assert examples[kind]["value"]["error"]["type"] == kind
        assert {status} == {STATUSES[each] for each in examples if each != "file"}
