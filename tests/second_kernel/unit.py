"""The systemd unit, set up by the manual's steps, for `.ci/second-kernel --systemd` alone.

It changes /etc and /opt, so its name keeps it out of every other run.
"""

import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fumehood
from fumehood import Policy, SandboxError, client
from tests.sandbox.native.jobs import read_until
from tests.waiting import wait_until

pytestmark = pytest.mark.timeout(1200)
if not Path("/under-systemd").exists():
    pytest.exit("run this with .ci/second-kernel --systemd", returncode=2)

URL = "http://127.0.0.1:8765"
POLICY, EVENTS = Path("/etc/fumehood/policy.toml"), Path("/var/lib/fumehood/events.jsonl")
MANUAL = Path("docs/deployment.md").read_text().partition("## A container")[0]


def shell(command):
    return subprocess.check_output(command, shell=True, text=True).strip()


def shown(name):
    return shell(f"systemctl show --value -p {name} fumehood")


def is_listening():
    assert shown("ActiveState") != "failed", shell("journalctl -u fumehood -n 30")
    return "Listening on" in shell(f"journalctl _SYSTEMD_INVOCATION_ID={shown('InvocationID')}")


@pytest.fixture(scope="module")
def daemon():
    _install, *steps, start = re.findall(r"\| `(.*)` \|$", MANUAL, re.MULTILINE)
    Path("/opt").mkdir(exist_ok=True)
    Path("/opt/fumehood").symlink_to(sys.prefix)  # The machine has no package index.
    printed = "\n".join(map(shell, steps))
    POLICY.write_text(POLICY.read_text() + "timeout = 300\nallow_native = true\n")
    shell(start)
    wait_until(is_listening)
    return {"url": URL, "token": printed.split()[-1]}


@pytest.mark.parametrize("tier", ["wasm", "native"])
def test_a_guest_has_every_wall_but_cgroups(daemon, tier):
    free = fumehood.run("", Policy(timeout=300), tier=tier)
    with client.Sandbox(tier=tier, **daemon) as box:
        result = box.run("open('/tmp/f', 'w').write('text')")
        assert (result.value, box.get_file("f")) == (4, b"text")
    assert set(result.walls) == set(free.walls) - {"cgroups"}
    assert '"alice"' in EVENTS.read_text()


def test_a_session_forks(daemon):
    with client.Sandbox(**daemon) as box:
        box.run("x = 42")
        with box.fork() as twin:
            assert twin.run("x").value == 42


def test_a_job_has_a_terminal_and_a_port(daemon):
    with client.Sandbox(tier="native", **daemon) as box:
        job = box.start(["python3", "-m", "http.server", "8000"], tty=True)
        read_until(job, b"Serving")
        with socket.create_connection(("127.0.0.1", box.expose(8000))) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert connection.makefile("rb").readline() == b"HTTP/1.0 200 OK\r\n"


def test_a_user_is_added_with_no_restart(daemon):
    token = shell("fumehood token add bob --tokens /etc/fumehood/tokens.toml").split()[-1]

    def runs():
        try:
            return client.run("6 * 7", url=URL, token=token).value == 42
        except SandboxError:
            return False

    wait_until(runs)


def test_it_comes_back_from_a_kill(daemon):
    first = shown("InvocationID")
    os.kill(int(shown("MainPID")), 9)
    wait_until(lambda: shown("InvocationID") not in (first, "") and is_listening())
    assert client.run("6 * 7", **daemon).value == 42


def test_a_stop_lets_a_run_finish(daemon):
    printed = []
    code = "import time; print('begun'); time.sleep(5); 42"
    with ThreadPoolExecutor() as threads:
        run = threads.submit(client.run, code, on_output=lambda *a: printed.append(a), **daemon)
        wait_until(lambda: printed or run.done())
        shell("systemctl stop fumehood")
    assert (run.result().value, shown("Result")) == (42, "success")
    shell(f"fumehood log verify {EVENTS}")
