"""What only a daemon's sessions have: labels, attaching, dropped connections and bounds."""

import asyncio
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress

import pytest

import fumehood
from fumehood import PolicyError, SandboxError, client
from tests.server.daemons import SPIN, Served, refusal
from tests.waiting import wait_until


def test_sessions_are_found_by_their_labels(daemon):
    def found(**labels):
        return [each.id for each in client.sessions(labels, **daemon.where)]

    with (
        client.Sandbox(labels={"suite": "labels", "chat": "é =&1"}, **daemon.where) as one,
        client.Sandbox(labels={"suite": "labels"}, **daemon.where) as other,
        one.fork() as twin,
    ):
        assert found(suite="labels") == [one.id, other.id, twin.id]
        assert found(suite="labels", chat="é =&1") == [one.id, twin.id]
        assert found(suite="labels", chat="") == []
        assert len(daemon.http.get("/v1/sessions?label=chat&label=suite").json()["sessions"]) == 2
        used = one.run("1").cpu_time + one.run("2").cpu_time
        info = client.sessions(one.labels, **daemon.where)[0]
        assert (info.runs, info.cpu_time, info.running) == (2, pytest.approx(used), False)
    assert found(suite="labels") == []


@pytest.mark.parametrize(
    "labels", [{"a": 1}, ["a"], {"a=b": ""}, {"a": "x" * 257}, {str(n): "" for n in range(33)}]
)
def test_bad_labels_are_refused(daemon, labels):
    with pytest.raises(SandboxError, match="labels"):
        client.Sandbox(labels=labels, **daemon.where)


def test_a_detached_session_outlives_its_process_and_an_attached_object(daemon):
    script = "from fumehood.client import *; box = Sandbox(); box.run('x = 6'); print(box.detach())"
    env = os.environ | {"FUMEHOOD_URL": daemon.url, "FUMEHOOD_TOKEN": daemon.token}
    name = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip()
    assert client.Sandbox.attach(name, **daemon.where).run("x *= 7").ok
    with client.Sandbox.attach(name, **daemon.where) as box:
        box.detach()
        with pytest.raises(SandboxError, match="detached"):
            box.run("1")

    async def finish():
        async with await client.AsyncSandbox.attach(name, **daemon.where) as box:
            return box.id, (await box.run("x")).value

    assert asyncio.run(finish()) == (name, 42)
    for unknown, words in ((name, "no such session"), ("../policy", "not the id")):
        with pytest.raises(SandboxError, match=words):
            client.Sandbox.attach(unknown, **daemon.where)


def test_whoever_attaches_brings_the_callbacks_or_goes_without(daemon):
    def attached(box, **callbacks):
        return client.Sandbox.attach(box.id, **callbacks, **daemon.where)

    yes = {"approve": lambda *_: True}
    with client.Sandbox(tools={"who": lambda: "opener"}, **yes, **daemon.where) as box:
        tools = {"who": lambda: "visitor"}
        assert attached(box, tools=tools, **yes).run("who()").value == "visitor"
        assert "ToolDenied" in attached(box, tools=tools).run("who()").stderr
        assert "did not bring this tool" in attached(box, **yes).run("who()").stderr
        assert attached(box).run("1").ok and box.run("who()").value == "opener"
    with client.Sandbox(**daemon.where) as box:
        for callbacks in (yes, {"tools": tools}, {"on_event": print}):
            with pytest.raises(PolicyError, match="opened without"):
                attached(box, **callbacks)


class FaultyNetwork:
    """Relays connections to a daemon, until it is told to drop them."""

    def __init__(self, daemon):
        self._daemon, self._pairs = daemon, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.where = daemon.where | {"url": f"http://127.0.0.1:{self._listener.getsockname()[1]}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self, *, daemon_notices):
        for pair in self._pairs[:]:  # A client that notices may connect again at once.
            for end in pair if daemon_notices else pair[:1]:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.drop(daemon_notices=True)
        for end in (self._listener, *(end for pair in self._pairs for end in pair)):
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._pairs.append(pair := (self._listener.accept()[0], self._daemon.connect()))
                threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, near, far):
        with suppress(OSError, ValueError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(data)


@pytest.mark.parametrize("daemon_notices", [True, False])
@pytest.mark.parametrize("during", ["output", "tool"])
def test_a_dropped_connection_does_not_cost_a_recovering_session(daemon, daemon_notices, during):
    over = threading.Event()

    def drop(*_):
        network.drop(daemon_notices=daemon_notices)

    tools = {"drop": lambda: drop() or over.wait()}
    with (
        closing(FaultyNetwork(daemon)) as network,
        client.Sandbox({"recover": True}, tools=tools, **network.where) as box,
    ):
        box.run("rows = [1]")
        code = "rows.clear()\n" + (SPIN if during == "output" else "drop()")
        with pytest.raises(SandboxError, match="daemon at"):
            box.run(code, on_output=drop)
        over.set()
        assert box.run("rows").value == [1]


def test_a_run_sent_just_as_another_hangs_up_is_no_conflict(daemon):
    session = daemon.open(policy={"recover": True})
    daemon.http.post(f"{session}/run", json={"code": "n = 1"})
    with daemon.send(f"{session}/run", code=f"n = 2\n{SPIN}") as first:
        wait_until(lambda: daemon.http.get(session).json()["running"])
        daemon.process.send_signal(signal.SIGSTOP)  # So that it learns of both at once.
        try:
            second = daemon.send(f"{session}/run", code="n")
            first.close()
        finally:
            daemon.process.send_signal(signal.SIGCONT)
    with second:
        assert second.recv(4096).startswith(b"HTTP/1.1 200")


def test_cancelling_by_name_stops_that_run_alone_even_before_it_arrives(daemon):
    session = daemon.open(policy={"recover": True})
    daemon.http.post(f"{session}/cancel?run=early")
    early = daemon.http.post(f"{session}/run?run=early", json={"code": SPIN})
    assert early.json()["stopped_by"] == "cancel"
    with daemon.stream(f"{session}/run?run=mine", code="input()", ask_for_stdin=True) as lines:
        question = next(lines)["id"]
        daemon.http.post(f"{session}/cancel?run=another")
        daemon.http.post(f"/v1/answers/{question}", json={"value": "on\n"})
        assert list(lines)[-1]["result"]["value"] == "on"
    daemon.http.delete(session)


def test_a_single_run_starts_from_a_snapshot_and_leaves_it_as_it_was(daemon):
    with client.Sandbox(**daemon.where) as box:
        box.run("n = 1")
        point = box.snapshot()
    assert [daemon.run("n += 1; n", start=point.id).json()["value"] for _ in "ab"] == [2, 2]
    assert refusal(daemon.run("1", start="none"))[:2] == (404, "not_found")
    with fumehood.Sandbox() as local, pytest.raises(SandboxError, match="of a local sandbox"):
        client.Sandbox(start=local.snapshot(), **daemon.where)


def test_snapshots_are_counted_and_bounded_until_nothing_rests_on_them():
    with Served("--timeout", 120, "--max-snapshots", 2, "--snapshot-memory", "24M") as daemon:

        def held():
            return daemon.http.get("/v1/snapshots").json()["held"]

        def filled():
            box = client.Sandbox(**daemon.where)
            box.run("big = b'x' * 14_000_000")
            return box

        first, second = filled(), filled()
        points = [first.snapshot(), first.snapshot()]
        assert points[0].size == held() == daemon.metric("fumehood_snapshot_bytes") > 14_000_000
        with pytest.raises(SandboxError, match="limit of 2 snapshots"):
            first.snapshot()
        resting = client.Sandbox(start=points[0], **daemon.where)
        first.close()
        points.clear()
        assert daemon.metric("fumehood_snapshots") == 0
        for attempt in (second.snapshot, second.fork):
            with pytest.raises(SandboxError, match="limit of 24 MiB for snapshots"):
                attempt()
        resting.close()
        wait_until(lambda: held() == 0, 60)
        assert second.fork().run("len(big)").value == 14_000_000
        assert daemon.errors() == ""


def test_a_snapshot_expires_once_neither_it_nor_its_session_is_used():
    with Served("--timeout", 120, "--idle-timeout", 2) as daemon:
        box = client.Sandbox(**daemon.where)
        point = box.snapshot()
        box.run("import time; time.sleep(2.2)")
        assert daemon.http.get("/v1/snapshots").json()["snapshots"][0]["age"] > 2
        wait_until(lambda: not client.sessions(**daemon.where), 60)  # Listing is no use.
        wait_until(lambda: daemon.metric("fumehood_snapshots") == 0, 60)
        with pytest.raises(SandboxError, match="lay unused for 2 s"):
            client.Sandbox(start=point, **daemon.where)
