"""The table of targets. A new parser gets a function beside its kind, and a row here."""

import gzip
import io
import json
import struct
import zipfile
from base64 import b64encode

import h11

from fumehood import FumehoodError
from fumehood.sandbox import protocol
from fumehood.sandbox.broker.task import Denied, Failed
from fumehood.sandbox.protocol import ProtocolError
from fumehood.server.refusal import Refusal
from fuzz import from_guests as guests
from fuzz import from_the_field as field
from fuzz import from_the_network as network
from fuzz import from_users as users
from fuzz.target import Target, samples
from tests.pins.test_finders import PINS
from tests.pins.test_kinds import FORMS

_NEVER = ()  # For a parser that must take any input at all.
_METADATA = "Name: six\nVersion: 1.0\nRequires-Python: >=3\nRequires-Dist: a[b]>=1; os_name=='a'\n"
_REPORTS = (protocol.Request(id=1, body=b"{}"), protocol.Finished(id=2), protocol.Ready(body=b"a"))
_ROUTE = bytes([2, 8, 0, 0, 254, 0, 0, 1, 0, 0, 0, 0]) + struct.pack("=HH4B", 8, 1, 127, 0, 0, 0)
_PROC_FILES = (
    "36 35 98:0 /a /b\\040c rw,noatime shared:1 - ext4 /dev/root rw,errors=continue\n",
    "Name:\tpython\nUid:\t0\t0\t0\t0\nCapPrm:\t00ff\nNoNewPrivs:\t1\nSeccomp:\t2\n",
    "Max open files            1024                 4096                 files\n",
    "         0       1000          1\n4:cpu,cpuacct:/a\n0::/b\n::1 127.0.0.1",
    "eth0\t00000000\t0100007F\t0003\t0\t0\t0\t00000000\t0\t0\t0\n",
    f"{'0' * 32} 00 {'0' * 32} 00 {'0' * 31}1 00000400 00000001 00000000 00000003     eth0\n",
)
_CHANGELOGS = (
    "runc (1.1.5+ds1-1+deb12u1) bookworm; urgency=high\n\n  * Fix CVE-2024-21626\n\n"
    " -- Maintainer <a@example.org>  Fri, 02 Feb 2024 21:02:13 +0000\n",
    "* Thu Feb 01 2024 Maintainer <a@example.org> - 4:1.1.12-1\n- Fixes CVE-2024-21626\n",
)
_BOTS = (
    ".github/dependabot.yml\nversion: 2\nupdates:\n- package-ecosystem: cargo\n  directory: /\n"
    '  ignore:\n  - dependency-name: "wasm*"\n    update-types: ["version-update:semver-major"]\n',
    'renovate.json5\n{extends: ["config:base"], ignorePaths: ["a/**"], packageRules: '
    '[{matchPackageNames: ["/^wasm/"], enabled: false}], customManagers: '
    '[{fileMatch: ["toml$"], matchStrings: ["(?<currentValue>[0-9.]+)"]}]}',
    ".github/workflows/bump.yml\non:\n  schedule:\n  - cron: '0 0 * * *'\njobs:\n  bump:\n"
    "    steps:\n    - run: cargo update -p wasmtime && gh pr create\n",
)
_HTTP = (
    "POST http://a.example/b HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\nab",
    "PUT /b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
    "CONNECT a.example:443 HTTP/1.0\n\n",
)
_FROM_A_WORKER = (
    'Request 1 {"op":"start","id":1,"request":{"op":"tool"}}\nRequest 2 {"op":"wait","timeout":0}',
    'Request 1 {"op":"stdin","size":1}\nFinished 1 {"exit_code":0}',
    *("Exited 1 3", "Trapped 1 why", "OutOfMemory 1 ", "MemoryAt 0 4096", "Started 0 1"),
)
_FROM_AN_EXECUTOR = (
    *("JobEnded 1 0 2", "LeftRunning 1 ", "LeftoversKilled 1 2\nExited 1 0", "VariablesLost 1 "),
)
_KEY = b"fumehood-secret-KEY-placeholder"
_POLICY = (
    'workspace = "data"\nreview = true\nhide = [".env", "*.pem"]\nunprotect = ["Makefile"]\n'
    'cpus = 0.5\nallow_hosts = ["a.example"]\n'
    'upstream_proxy = { url = "http://b.example:3128", bypass = ["*.a.example"] }\n'
)
_GIT_INDEX = b"DIRC" + struct.pack(">II", 2, 2) + struct.pack(">60xH2s", 1, b"a") * 2 + bytes(20)
_GIT = (
    '[core]\n\tbare = false ; a\n[remote "a\\"b"]\n\turl = "../c"\n[user]\nname = a\\\n b\n',
    "gitdir: ../a\n",
)
_TOKENS = (
    f'schema = 1\n[users.a]\ntoken_sha256 = "{"0" * 64}"\nshare = 2\nmetrics = true\n'
    'policy = { timeout = 5, allow_hosts = ["a.example"], tools = ["add"], env = { A = "b" } }\n'
)
_BODY = {"code": "1", "inputs": {"a": [1]}, "stdin": {"$bytes": "AA=="}, "timeout": 1} | {
    "policy": {"memory": "64M", "cpus": 1, "allow_hosts": ["a.example:80"], "env": {"A": "b"}},
    "tools": ["own"],
    "signatures": {"own": {"doc": "a", "positional": ["b"]}},
}
_ADVISORY = {"ghsa_id": "a", "state": "published", "published_at": "2026-01-01T00:00:00Z"} | {
    "summary": "a",
    "html_url": "https://a.example/",
    "cvss": {"vector_string": "a", "score": 1},
    "vulnerabilities": [{"vulnerable_version_range": "< 1.2", "patched_versions": "1.1.9"}],
}
# `fumehood refresh` reports each of these as an answer that is not as its API describes.
_MISSHAPEN = (FumehoodError, LookupError, TypeError, ValueError, AttributeError, OverflowError)


def _wheel() -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("six-1.0.dist-info/METADATA", _METADATA)
        archive.writestr("six/__init__.py", "print(6)\n")
    return packed.getvalue()


def _json(*tables: object) -> list[str]:
    return [json.dumps(each, separators=(",", ":")) for each in tables]


TARGETS = {
    # From guests and workers.
    "frames": Target(guests.frames, [b"".join(map(protocol.encode, _REPORTS))], ProtocolError),
    "values": Target(
        guests.data_value, _json([1.5, "é", {"$bytes": "AA=="}, {"a": {"$int": "0xf"}}]), ValueError
    ),
    "end-of-run": Target(guests.end_of_run, _json({"exit_code": 0, "value": [1]}), ProtocolError),
    "displays": Target(
        guests.display,
        _json({"type": "text/plain", "text": True, "data": {"$bytes": "YQ=="}, "last": True}),
        ProtocolError,
    ),
    "requests": Target(
        guests.request,
        _json(
            {"op": "tool", "name": "order", "arguments": {"name": "a", "count": 2, "tags": ["b"]}},
            {"op": "tool", "name": "order", "arguments": {"count": 1}, "positional": ["a"]},
            {"op": "http", "method": "POST", "url": "http://a.example/", "timeout": 1}
            | {"headers": [["A", "b"]], "body": {"$bytes": "AA=="}},
        ),
        ProtocolError,
    ),
    "urls": Target(guests.url, ["https://A.example:81/a?b#c", "http://[::1]/"], Denied),
    "scrubbing": Target(guests.scrubbing, ["a * not-a-* not-a-real-secre*"], _NEVER),
    "terminal-text": Target(guests.terminal_text, ["a\x1b[2J\u202e\n"], _NEVER),
    "screen": Target(
        guests.screen, ["a\x1b[1;2m\x1b]0;b\x07\x1b[?25;7l\x1b(0\x1bPc\x1b\\"], _NEVER
    ),
    "error-output": Target(guests.error_output, ["sh: /a: Read-only file system"], _NEVER),
    "worker-reports": Target(guests.worker_reports, _FROM_A_WORKER, _NEVER, slow=True),
    "job-reports": Target(guests.job_reports, _FROM_AN_EXECUTOR, _NEVER, slow=True),
    "job-output": Target(guests.job_output, ["a * not-a-*\x1b[0m\nb*"], _NEVER),
    "git-index": Target(guests.git_index, [_GIT_INDEX], _NEVER),
    "git-files": Target(guests.git_files, _GIT, _NEVER),
    # From either end of the broker's connections, and from the daemon's clients.
    "proxy-requests": Target(network.proxy_request, _HTTP, h11.RemoteProtocolError),
    "tls": Target(network.tls_opening, [network.client_hello()], _NEVER),
    "credentials": Target(
        network.credentials,
        [b"Authorization: " + each for each in (_KEY, b"Basic " + b64encode(b"a:" + _KEY))],
        _NEVER,
    ),
    "upstream-answers": Target(network.upstream_answer, ["HTTP/1.1 200 OK\r\n\r\n"], Failed),
    "redirects": Target(network.redirect, ["//b.example:81/../c?d"], _NEVER),
    "compressed-bodies": Target(
        network.compressed_body, [gzip.compress(b"a" * 99_999, mtime=0) * 2], (Denied, Failed)
    ),
    "scrubbed-bodies": Target(network.scrubbed_body, ["a *\nsec* secre"], _NEVER),
    "daemon-bodies": Target(
        network.daemon_body,
        _json(_BODY, {"argv": ["a"], "env": {"A": "b"}}, {"labels": {"a": "b"}}, {"value": [1]}),
        (Refusal, FumehoodError),
    ),
    "daemon-large-bodies": Target(network.large_body, _json(_BODY), ValueError),
    "daemon-answers": Target(network.daemon_answer, _json(_BODY), ValueError),
    # From users.
    "tokens-file": Target(network.tokens, [_TOKENS]),
    "policy": Target(users.policy, [*samples("sandbox/frozen/policy-1.toml"), _POLICY]),
    "host-rules": Target(users.host_rule, ["*.example.com", "[::1]:80", "bücher.example:8443"]),
    "small-values": Target(users.small_values, ["1.5 GiB", "5ms", "2026-01-01", "[::1]:9"], _NEVER),
    "flags": Target(users.flags, ["--timeout 5 --env A=1 --env B=2 --mount a:/a"], _NEVER),
    "event-log": Target(users.event_log, samples("sandbox/frozen/events-*.jsonl")),
    "hashed-event": Target(
        users.hashed_event, _json({"schema": 1, "seq": 1, "fragments": [], "prev": "0" * 64})
    ),
    "results": Target(
        users.results,
        samples(*(f"*/frozen/{k}-*.json" for k in ("bench", "audit", "pins", "engine"))),
    ),
    "requirements": Target(users.requirements, samples("report/frozen/requirements-*.toml")),
    "backend-file": Target(users.backend_file, samples("backends/frozen/backend-*.toml")),
    "command-template": Target(users.command_template, ["timeout {timeout} jail 'a b' {argv}"]),
    "batch-tasks": Target(users.batch_tasks, samples("batch/frozen/tasks-*.jsonl")[0].splitlines()),
    "batch-results": Target(users.batch_results, samples("batch/frozen/results-*.jsonl")),
    "package-index": Target(users.package_index, samples("packages/frozen/index-*.json")),
    "wheel-members": Target(users.wheel_members, [f"/b/c.py\n{_METADATA}"]),
    "wheel-file": Target(users.wheel_file, [_wheel()]),
    # From the sandboxes, repositories and feeds that the harness looks at.
    "pins": Target(field.pins, [f"{name}\n{content}" for name, content, _ in PINS + FORMS], _NEVER),
    "bump-bots": Target(field.bump_bots, _BOTS, _NEVER),
    "versions": Target(field.version, ["1:1.2.0-rc.1+ds1-1", "release-20260810.0"]),
    "version-ranges": Target(field.version_range, [">= 1.0, <= 1.3.2; 2 - 3\n1.2.8, 2.1"], _NEVER),
    "advisories": Target(field.advisories, _json(_ADVISORY), (*_MISSHAPEN, RecursionError)),
    "engine-cache": Target(field.engine_cache, samples("engines/frozen/cache-*.json")),
    "changelogs": Target(field.changelog, _CHANGELOGS, _NEVER),
    "proc-files": Target(field.proc_files, _PROC_FILES, _NEVER),
    "netlink": Target(field.netlink, [struct.pack("=IH10x", 36, 24) + _ROUTE], _NEVER),
    "probe-reports": Target(
        field.probe_reports,
        _json({"step": 0, "value": "a"}, {"step": 0, "error": "a", "progress": 1}, {"end": True}),
        _NEVER,
    ),
    "audit-reports": Target(field.audit_reports, samples("audit/frozen/inside-*.json")),
    "serial-lines": Target(field.serial_line, ["@fumehood o eJxLBAAAYgBi"], _NEVER),
}
