"""What a daemon holds for its users: whose it is, how much there may be, and for how long."""

import base64
import hashlib
import itertools
import json
import os
import shutil
import socket

import pytest

from fumehood import Policy, PolicyError, SandboxError, client
from fumehood.server import tokens_file
from tests.conformance.test_jobs import ECHO, read_until
from tests.server.daemons import Served, refusal
from tests.server.team import serving
from tests.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
USERS = {"ann": "policy.review = true", "bob": "policy.workspace = false\nmetrics = true"}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Each of the two has room for two jobs and two connections."""
    folder, project = tmp_path_factory.mktemp("operator"), tmp_path_factory.mktemp("project")
    (folder / "policy.toml").write_text(f"workspace = '{project}'\nallow_native = true")
    flags = ("--policy", folder / "policy.toml", "--max-jobs", 4, "--max-connections", 4)
    with serving(folder, USERS, *flags, "--warm", 1) as (ann, bob):
        ann.project = project.resolve()
        yield ann, bob
        assert "Traceback" not in ann.errors()


def test_waiting_for_a_job_is_a_use_of_its_session(team):
    ann, _ = team

    def last_use():
        (found,) = client.sessions({"test": "waiting"}, **ann.where)
        return found.age - found.idle  # As seconds since it was opened.

    with client.Sandbox(tier="native", labels={"test": "waiting"}, **ann.where) as box:
        job = box.start(["sleep", "600"])
        before = last_use()
        assert ann.http.get(f"/v1/sessions/{box.id}/jobs/{job.id}?wait=2").json()["running"]
        wait_until(lambda: last_use() > before + 1)


def test_no_route_leads_to_another_users_job_or_connection(team):
    ann, bob = team
    paths = ann.http.get("/openapi.json").json()["paths"]
    routes = [(m, p) for p in paths for m in paths[p] if "{job}" in p or "{connection}" in p]
    with client.Sandbox(tier="native", **ann.where) as box, client.Sandbox(**bob.where) as own:
        read_until(job := box.start(["python3", "-c", ECHO]), b"listening")
        box.expose(8000)
        connect = ("POST", f"/v1/sessions/{box.id}/connections")
        assert refusal(bob.http.request(*connect, json={"port": 8000}))[0] == 404
        with ann.http.stream(*connect, json={"port": 8000}) as response:
            lines = map(json.loads, response.iter_lines())
            names = {"job": job.id, "connection": next(lines)["id"]}
            for (method, path), session in itertools.product(routes, (box.id, own.id)):
                answer = bob.http.request(method, path.format(id=session, **names), json={})
                assert refusal(answer)[:2] == (404, "not_found"), (method, path)
            ann.http.delete(f"{connect[1]}/{names['connection']}/input")
            assert base64.b64decode(next(lines)["base64"]) == hashlib.sha256().digest()
        assert len(routes) >= 10 and job.running


def test_a_job_keeps_its_place_until_its_result_is_read_or_given_up(team):
    ann, bob = team
    with client.Sandbox(tier="native", **bob.where) as box:
        with pytest.raises(SandboxError, match="over 256 KiB"):
            box.start(["echo", *["x" * 100_000] * 3])
        first, second = box.start(["echo", "kept"]), box.start(["true"])
        wait_until(lambda: not box.jobs)
        with pytest.raises(SandboxError, match="your share is at its limit of 2 jobs"):
            box.start(["true"])
        assert client.Sandbox(tier="native", **ann.where).start(["true"]).wait().ok
        assert second.wait().ok
        running = box.start(["cat"])
        assert first.read() == b"kept\n"
        del first
        assert [
            each["id"] for each in bob.http.get(f"/v1/sessions/{box.id}/jobs").json()["jobs"]
        ] == [running.id]
        assert bob.metric("fumehood_jobs") == 1
    assert bob.metric("fumehood_jobs") == 0


def test_a_job_goes_on_for_whoever_attaches(team):
    _, bob = team
    box = client.Sandbox(tier="native", tools={"who": lambda: "opener"}, **bob.where)
    box.start(["python3", "-c", "import fumehood; input(); print(fumehood.call_tool('who'))"])
    with client.Sandbox.attach(box.detach(), tools={"who": lambda: "visitor"}, **bob.where) as box:
        (job,) = box.jobs
        job.write("\n")
        assert job.wait().stdout == "visitor\n"


def test_an_exposed_port_is_the_clients_and_its_connections_are_counted(team):
    psutil = pytest.importorskip("psutil")
    _, bob = team

    def listening():
        found = psutil.Process(bob.process.pid).net_connections("inet")
        return [each.laddr for each in found if each.status == "LISTEN"]

    before = listening()
    with client.Sandbox(tier="native", **bob.where) as box:
        read_until(box.start(["python3", "-c", ECHO]), b"listening")
        unexposed = bob.http.post(f"/v1/sessions/{box.id}/connections", json={"port": 8000})
        assert "not exposed" in refusal(unexposed)[2]
        address = ("127.0.0.1", box.expose(8000))
        assert listening() == before and len(before) == 1
        with socket.create_connection(address), socket.create_connection(address):
            wait_until(lambda: bob.metric("fumehood_tunnels") == 2)
            with socket.create_connection(address, PATIENCE) as third:
                assert third.recv(1) == b""
        wait_until(lambda: bob.metric("fumehood_tunnels") == 0)


def test_a_client_gets_no_more_of_a_workspace_than_the_operator_grants(team, tmp_path):
    ann, bob = team
    granted = {"workspace": str(ann.project), "review": True}
    for user, policy, words in [
        (bob, Policy(**granted), "granted: none"),
        (bob, {"review": True}, "no workspace"),
        (ann, Policy(workspace=tmp_path, review=True), "not granted"),
        (ann, {"workspace": f"{ann.project}/.git"}, "not granted"),
        (ann, Policy(workspace=ann.project), "only under review"),
        (ann, Policy(**granted, hide=[".env"]), "only the operator can hide"),
        (ann, Policy(**granted, unprotect=[".vscode"]), "not granted"),
    ]:
        with pytest.raises(PolicyError, match=words):
            client.Sandbox(policy, **user.where)
    with client.Sandbox(**ann.where) as box:
        box.put_file(ann.project / ".envrc", "true")
        with pytest.raises(SandboxError, match="protected"):
            box.apply([".envrc"])
        with pytest.raises(SandboxError, match="workspace's top"):
            box.apply([ann.project / ".envrc"])
        assert (box.apply(), list(ann.project.iterdir())) == ([], [])


def test_a_daemon_with_listeners_tunnels_and_waits_stops_cleanly():
    with Served("--allow-native", "--warm", 1) as daemon:
        box = client.Sandbox(tier="native", on_event=lambda _: None, **daemon.where)
        read_until(job := box.start(["python3", "-c", ECHO]), b"listening")
        waiting = daemon.http.build_request("GET", f"/v1/sessions/{box.id}/jobs/{job.id}?wait=30")
        with socket.create_connection(("127.0.0.1", box.expose(8000)), PATIENCE) as connection:
            wait_until(lambda: daemon.metric("fumehood_tunnels") == 1)
            with daemon.connect() as poll:
                head = f"Host: localhost\r\nAuthorization: Bearer {daemon.token}\r\n\r\n"
                poll.sendall(f"GET {waiting.url.raw_path.decode()} HTTP/1.1\r\n{head}".encode())
                assert job.running
                daemon.process.terminate()
                assert poll.recv(12) == b"HTTP/1.1 503"
            assert (connection.recv(1), daemon.process.wait(PATIENCE)) == (b"", 0)
        assert daemon.errors() == ""
        box.close()


def test_revoking_a_user_ends_their_jobs_and_connections(tmp_path):
    users = {"ann": "metrics = true", "bob": "", "cy": ""}
    with serving(tmp_path, users, "--allow-native", "--warm", 1) as (ann, bob, cy):
        box, without_jobs = client.Sandbox(tier="native", **bob.where), cy.open()
        pids = [bob.http.get(f"/v1/sessions/{box.id}"), cy.http.get(without_jobs)]
        read_until(box.start(["python3", "-c", ECHO]), b"listening")
        with socket.create_connection(("127.0.0.1", box.expose(8000)), PATIENCE) as connection:
            wait_until(lambda: ann.metric("fumehood_tunnels") == 1)
            for name in ("bob", "cy"):
                tokens_file.revoke(str(ann.path), name)
            assert connection.recv(1) == b""
        wait_until(lambda: not any(os.path.exists(f"/proc/{e.json()['pid']}") for e in pids))
        assert ann.metric(("fumehood_jobs", "fumehood_tunnels", "fumehood_sessions")) == 0
        assert "Traceback" not in ann.errors()
        box.close()
