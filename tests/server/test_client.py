import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import Policy, PolicyError, SandboxError, client
from fumehood.client._policy import narrowing
from fumehood.sandbox.policy.limits import LIMITS
from fuzz.from_the_daemon import answering
from tests.server.daemons import SPIN, Served


def test_a_forgotten_sandbox_is_closed(daemon):
    before = daemon.metric("fumehood_sessions")
    assert client.Sandbox(**daemon.where).run("1").value == 1
    assert daemon.metric("fumehood_sessions") == before


def test_threads_never_get_each_others_answers(daemon):
    def ask(n):
        return client.run("call_tool('mine')", tools={"mine": lambda: n}, **daemon.where).value

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(40))) == list(range(40))


def test_an_older_daemon_is_sent_a_newer_limit_only_if_the_caller_set_it():
    ceiling = {name: getattr(Policy(), name) for name in LIMITS if name != "concurrent_calls"}
    with answering("policy", json.dumps({"policy": ceiling}).encode()) as older:
        assert "concurrent_calls" not in narrowing(Policy(), older, [])
        assert narrowing(Policy(concurrent_calls=1), older, [])["concurrent_calls"] == 1


def test_a_policy_object_gives_up_the_operators_recovery(tmp_path):
    (tmp_path / "policy.toml").write_text("recover = true")
    with Served("--policy", tmp_path / "policy.toml", "--timeout", 120, "--warm", 1) as daemon:
        for policy, recovers in ((None, True), (Policy(), False)):
            with client.Sandbox(policy, **daemon.where) as box:
                assert box.run(SPIN, timeout=0.05).session_alive == recovers


def test_a_page_is_not_taken_for_a_file():
    with (
        answering("file", b"<html>Sign in</html>"),
        client.Sandbox(url="unix:/never-opened", token="token") as box,
        pytest.raises(SandboxError, match="its answer is not a file"),
    ):
        box.get_file("a")


def test_a_tools_error_that_is_too_long_to_send_still_reaches_the_guest():
    def fail():
        raise ValueError("long " * 20_000)

    with Served("--max-body", "64K", "--timeout", 120, "--warm", 1) as daemon:
        result = client.run("fail()", tools=[fail], **daemon.where)
    assert (result.status, "ValueError: long long" in result.stderr) == ("error", True)


def test_a_policy_object_grants_only_what_it_names(generous):
    code = "open('/data/in.txt').read()"
    assert client.run(code, {"timeout": 60}, **generous.where).value == "granted"
    # Its default memory is above this ceiling, which is no error.
    assert "FileNotFoundError" in client.run(code, Policy(timeout=60), **generous.where).stderr
    with pytest.raises(PolicyError, match="above the ceiling"):
        client.run(code, Policy(memory="300M"), **generous.where)
    with pytest.raises(PolicyError, match="operator can set mounts"):
        client.run(code, Policy(mounts=[f"{generous.folder}:/x"]), **generous.where)
    with pytest.raises(PolicyError, match="rules of tools"):
        client.run(code, Policy(tools={"double": {"max_calls": 1}}), **generous.where)


def test_the_operators_allowlist_binds_a_clients_tools(generous):
    tools = {"lookup": lambda: "found", "extra": lambda: "found"}
    with client.Sandbox(tools=tools, **generous.where) as box:
        assert box.run("[call_tool('lookup'), call_tool('double', n=2)]").value == ["found", 4]
        assert "ToolDenied" in box.run("call_tool('extra')").stderr
        assert "ToolDenied" in box.run("call_tool('wipe', n=1)").stderr
    assert (
        client.run("call_tool('wipe', n=1)", approve=lambda *_: True, **generous.where).value == 2
    )


@pytest.mark.parametrize(
    "url", ["localhost:1", "ftp://localhost", "http://", "http://a:b@[", "unix:"]
)
def test_a_bad_url_is_explained(url):
    with pytest.raises(SandboxError, match="looks like"):
        client.run("1", url=url, token="x")


def test_a_wrong_token_and_an_absent_daemon_are_explained(daemon, tmp_path):
    with pytest.raises(SandboxError, match="FUMEHOOD_TOKEN"):
        client.run("1", url=daemon.url, token="wrong")
    with pytest.raises(SandboxError, match="fumehood serve"):
        client.run("1", url=f"unix:{tmp_path}/none", token="x")


def test_the_saved_token_is_not_for_other_machines(tmp_path, monkeypatch):
    from fumehood.client._connection import Endpoint

    (tmp_path / "daemon").mkdir()
    (tmp_path / "daemon" / "token").write_text("saved")
    monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path))
    monkeypatch.delenv("FUMEHOOD_TOKEN", raising=False)
    Endpoint("http://localhost:1", None)  # Making one connects to nothing.
    with pytest.raises(SandboxError, match="no token"):
        Endpoint("http://other.test", None)


def command(daemon, *flags, **options):
    return subprocess.run(
        [sys.executable, "-m", "fumehood", "run", "--daemon", daemon.url, *flags],
        env=os.environ | {"FUMEHOOD_TOKEN": daemon.token},
        capture_output=True,
        timeout=120,
        **options,
    )


def test_the_command_passes_on_input_arguments_output_and_status(daemon, tmp_path):
    script = tmp_path / "a.py"
    script.write_text("import os, sys; print(sys.argv, input(), os.environ['A']); sys.exit(3)")
    done = command(daemon, script, "--env", "A=1", "--", "b", input=b"c\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"['a.py', 'b'] c 1\n", b"")


def test_the_command_does_not_wait_for_input_that_nobody_reads(daemon):
    read, write = os.pipe()
    with open(read) as stdin, open(write):
        assert (
            json.loads(command(daemon, "--json", "-c", "6 * 7", stdin=stdin).stdout)["value"] == 42
        )


@pytest.mark.parametrize(
    ("flags", "status"),
    [(["--timeout", "0.2"], 124), (["--timeout", "500"], 125), (["--mount", ".:/x"], 125)],
)
def test_the_commands_flags_only_narrow(daemon, flags, status):
    assert command(daemon, "-c", SPIN, *flags, input=b"").returncode == status
