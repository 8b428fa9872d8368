"""A quick, seeded pass over each target. `python -m fuzz` is the long one."""

import json
import random
import re
import shutil

import pytest

from fumehood import SandboxError, client
from fuzz.from_programs import CONTAINER
from fuzz.from_the_daemon import JOBS, SESSIONS, answering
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


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("<html>Please sign in</html>", "its answer is not JSON"),
        ("", "answer is malformed"),
        ('{"status": "ok"}', "answer.id is missing"),
        (json.dumps(SESSIONS["fork"] | {"policy": {"tools": [1]}}), "answer.policy.tools is mal"),
    ],
    ids=["page", "empty", "other-program", "wrong-type"],
)
def test_the_client_says_what_is_wrong_with_an_answer(answer, cause):
    with answering("sessions", answer.encode()), pytest.raises(SandboxError, match=cause):
        client.Sandbox(url="unix:/never-opened", token="token")


@pytest.mark.parametrize(("answer", "cause"), [("<html>", "is not JSON"), ('{"type', "hung up")])
def test_the_client_tells_a_page_from_a_stream_that_broke_off(answer, cause):
    with answering("run", answer.encode()), pytest.raises(SandboxError, match=cause):
        client.run("1", on_output=print, url="unix:/never-opened", token="token")


def test_the_client_opens_a_session_on_the_first_releases_daemon():
    keys = ("id", "language", "tier", "policy", "alive", "running", "pid")
    with answering("sessions", json.dumps({key: SESSIONS["fork"][key] for key in keys}).encode()):
        with client.Sandbox(url="unix:/never-opened", token="token") as box:
            assert box.alive and box.labels == {}
        with pytest.raises(SandboxError, match=r"answer\.client is missing.*older version"):
            client.Sandbox.attach(box.id, url="unix:/never-opened", token="token")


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
    ("client-sessions", b"{}"),
    ("client-sessions", b'{"route": "policy", "policy": {"timeout": "5"}}'),
    ("client-sessions", b'{"route": "snapshots", "id": "../a", "size": 1, "language": ""}'),
    ("client-sessions", b'{"route": "changes", "changes": [{"path": "a"}]}'),
    ("client-jobs", b'{"route": "result", "stdout_base64": 1}'),
    (
        "client-jobs",
        json.dumps(JOBS["read"] | {"route": "read", "unread": 1, "chunks": []}).encode(),
    ),
    ("client-async", b'{"id": "a"}'),
    ("client-ports", b'{"type": "open"}\n'),
    ("client-ports", b'{"type": "open", "id": "a"}\n{"type": "data", "base64": 1}\n'),
    ("git-output", b"ls-tree\na\0"),
    ("git-output", b"ls-tree\n100644 blob"),
    ("git-output", b"rev-list\n"),
    ("git-output", b"rev-list\n~ a\n"),
    ("git-output", b"rev-list\n1 %s\n" % (b"e" * 40)),
    ("git-output", b"--raw\n:000000 100644\0"),
    ("git-output", b"--batch\na blob []\n"),
    ("pip-output", b"\nAvailable versions: " + b"9" * 5000),
    ("package-owners", b"--search\n../a: /usr/sbin/never-there\n"),
    ("container-inspect", re.sub(r'(?<="Id": ")\w+', "", CONTAINER).encode()),
    ("container-inspect", CONTAINER.replace("127.0.0.2", "a.example").encode()),
    ("container-ids", b"\na"),
    ("bridges", b""),
    ("bridges", b'[{"name": "podman", "subnets": [{"gateway": "127.0.0"}]}]'),
    ("bridges", b"<html>Bad gateway</html>"),
    ("bridges", b'[{"Subnet": "127.0.0.0/24", "Gateway": "../x"}]'),
    ("bridges", b"[{}, true]"),
    ("engine-output", b"bwrap\n\x80"),
    ("engine-output", b"qemu\n" + b"1" * 65000),
    ("engine-output", b"qemu\n1." + b"1" * 5000),
    ("engine-output", b"ldd\n\t" + b"/" * 65000),
    ("engine-files", b"0"),
    ("engine-files", b"[" * 9999),
    ("engine-files", b'{"linux": -1}'),
    ("driver-calls", b"\xff"),
    ("hosted-output", b":#"),
    ("cgroup-counters", b"memory.events\n{}\n"),
    ("cgroup-counters", b"pids.events\nm"),
    ("cgroup-counters", b"cpu.stat\nusage_u"),
    ("cgroup-counters", b'memory.peak\n""\n'),
    ("cgroup-counters", b"cpuacct.usage\n" + b"9" * 400),
    ("cgroup-limits", b"memory.max\n0\n$"),
    ("cgroup-limits", b"cpu.max\n50000 a"),
    ("cgroup-limits", b"cpu.stat\nnr_throttled {}\n"),
    ("cgroup-limits", b"cpu.shares\n/"),
    ("cgroup-limits", b"memory.oom_control\noom_kill_disable ?\n"),
    ("cgroup-limits", b"cpuset.cpus\n[]-1,3\n"),
    ("cgroup-limits", b"cpuset.cpus\n0-1\n"),
    ("mount-names", b"\r"),
    ("mount-names", "\u2028".encode()),
]


@pytest.mark.parametrize(("name", "data"), FINDINGS, ids=[name for name, _ in FINDINGS])
def test_an_input_that_once_failed(name, data):
    with scratch_folder():
        TARGETS[name].try_input(data)
