"""Well-formed inputs, for the fuzzer to start from."""

import io
import json
import struct
import zipfile

from fumehood.sandbox import protocol
from fuzz.target import samples

METADATA = "Name: six\nVersion: 1.0\nRequires-Python: >=3\nRequires-Dist: a[b]>=1; os_name=='a'\n"
REPORTS = (protocol.Request(id=1, body=b"{}"), protocol.Finished(id=2), protocol.Ready(body=b"a"))
ROUTE = bytes([2, 8, 0, 0, 254, 0, 0, 1, 0, 0, 0, 0]) + struct.pack("=HH4B", 8, 1, 127, 0, 0, 0)
PROC_FILES = (
    "36 35 98:0 /a /b\\040c rw,noatime shared:1 - ext4 /dev/root rw,errors=continue\n",
    "Name:\tpython\nUid:\t0\t0\t0\t0\nCapPrm:\t00ff\nNoNewPrivs:\t1\nSeccomp:\t2\n",
    "Max open files            1024                 4096                 files\n",
    "         0       1000          1\n4:cpu,cpuacct:/a\n0::/b\n::1 127.0.0.1",
    "eth0\t00000000\t0100007F\t0003\t0\t0\t0\t00000000\t0\t0\t0\n",
    f"{'0' * 32} 00 {'0' * 32} 00 {'0' * 31}1 00000400 00000001 00000000 00000003     eth0\n",
)
CHANGELOGS = (
    "runc (1.1.5+ds1-1+deb12u1) bookworm; urgency=high\n\n  * Fix CVE-2024-21626\n\n"
    " -- Maintainer <a@example.org>  Fri, 02 Feb 2024 21:02:13 +0000\n",
    "* Thu Feb 01 2024 Maintainer <a@example.org> - 4:1.1.12-1\n- Fixes CVE-2024-21626\n",
)
BOTS = (
    ".github/dependabot.yml\nversion: 2\nupdates:\n- package-ecosystem: cargo\n  directory: /\n"
    '  ignore:\n  - dependency-name: "wasm*"\n    update-types: ["version-update:semver-major"]\n',
    'renovate.json5\n{extends: ["config:base"], ignorePaths: ["a/**"], packageRules: '
    '[{matchPackageNames: ["/^wasm/"], enabled: false}], customManagers: '
    '[{fileMatch: ["toml$"], matchStrings: ["(?<currentValue>[0-9.]+)"]}]}',
    ".github/workflows/bump.yml\non:\n  schedule:\n  - cron: '0 0 * * *'\njobs:\n  bump:\n"
    "    steps:\n    - run: cargo update -p wasmtime && gh pr create\n",
)
HTTP = (
    "POST http://a.example/b HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\nab",
    "PUT /b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
    "CONNECT a.example:443 HTTP/1.0\n\n",
)
FROM_A_WORKER = (
    'Request 1 {"op":"start","id":1,"request":{"op":"tool"}}\nRequest 2 {"op":"wait","timeout":0}',
    'Request 1 {"op":"stdin","size":1}\nFinished 1 {"exit_code":0}',
    *("Exited 1 3", "Trapped 1 why", "OutOfMemory 1 ", "MemoryAt 0 4096", "Started 0 1"),
)
FROM_AN_EXECUTOR = (
    *("JobEnded 1 0 2", "LeftRunning 1 ", "LeftoversKilled 1 2\nExited 1 0", "VariablesLost 1 "),
)
KEY = b"fumehood-secret-KEY-placeholder"
POLICY = (
    'workspace = "data"\nreview = true\nhide = [".env", "*.pem"]\nunprotect = ["Makefile"]\n'
    'cpus = 0.5\nallow_hosts = ["a.example"]\n'
    'upstream_proxy = { url = "http://b.example:3128", bypass = ["*.a.example"] }\n'
)
GIT_INDEX = b"DIRC" + struct.pack(">II", 2, 2) + struct.pack(">60xH2s", 1, b"a") * 2 + bytes(20)
GIT = (
    '[core]\n\tbare = false ; a\n[remote "a\\"b"]\n\turl = "../c"\n[user]\nname = a\\\n b\n',
    "gitdir: ../a\n",
)
TOKENS = (
    f'schema = 1\n[users.a]\ntoken_sha256 = "{"0" * 64}"\nshare = 2\nmetrics = true\n'
    'policy = { timeout = 5, allow_hosts = ["a.example"], tools = ["add"], env = { A = "b" } }\n'
)
BODY = {"code": "1", "inputs": {"a": [1]}, "stdin": {"$bytes": "AA=="}, "timeout": 1} | {
    "policy": {"memory": "64M", "cpus": 1, "allow_hosts": ["a.example:80"], "env": {"A": "b"}},
    "tools": ["own"],
    "signatures": {"own": {"doc": "a", "positional": ["b"]}},
}
ADVISORY = {"ghsa_id": "a", "state": "published", "published_at": "2026-01-01T00:00:00Z"} | {
    "summary": "a",
    "html_url": "https://a.example/",
    "cvss": {"vector_string": "a", "score": 1},
    "vulnerabilities": [{"vulnerable_version_range": "< 1.2", "patched_versions": "1.1.9"}],
}
RESULT = json.dumps(json.loads(samples("sandbox/frozen/result-1.json")[0]))
STREAM = (
    {"type": "stdout", "text": "a", "base64": "YQ=="},
    {"type": "stderr", "text": "a"},
    {"type": "event", "event": {}},
    {"type": "tool", "id": "a", "name": "add", "arguments": {}},
    {"type": "result", "result": json.loads(RESULT)},
)
ERRORS = (
    {"type": "error", "error": {"type": "file", "message": "a", "errno": 2}},
    {"type": "error", "error": {"type": "policy", "message": "a"}},
)
_LINE = f'{{"type":"result","result":{RESULT}}}\n'
# Each is padded, since an answer of an even length is read as a stream.
DAEMON_HTTP = tuple(
    answer + " " * ((len(answer) + plain) % 2)
    for plain, answer in enumerate(
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
            f"{len(_LINE):x}\r\n{_LINE}\r\n0\r\n\r\n",
            f"HTTP/1.1 200 OK\r\nContent-Length: {len(RESULT)}\r\n\r\n{RESULT}",
        )
    )
)
HEADERS = (
    "localhost:1\nhttp://localhost:1\nBearer token",
    *("[::1]:1\n\nbearer token", "A.example\nhttps://a.example\nBearer token"),
)
CANARIES = (
    f"GET /fumehood-canary-{'0' * 32} HTTP/1.1\r\n\r\n",
    f"GET /seen/{'0' * 32} HTTP/1.0\n\n",
)
_VERSION = [0o100644, [1, 2, 3], "a"]
PLAN = {"schema": 1, "workspace": "/project"} | {
    "steps": [["/project/a", _VERSION, None], ["/project/b", None, _VERSION]]
}
GIT_PROGRAMS = '[core]\nhooksPath = b\n[filter "a"]\nclean = "!a/b.py"\n[include]\npath = config\n'
MEMORY_AT = 0x7E0000200000
MAPS = """\
7d0000000000-7e0000200000 ---p 00000000 00:00 0
7e0000200000-7e0000300000 rw-p 00000000 00:00 0
7e0000300000-7e0000400000 rw-p 00001000 fe:01 7    /FOLDER/python.cwasm
7e0000400000-7e0000500000 rw-p 00000000 00:00 0
7e0000500000-7e0102200000 ---p 00000000 00:00 0
7f0000000000-7f0000100000 r-xp 00000000 fe:01 7    /FOLDER/python.cwasm
7f0000100000-7f0000200000 ---p 00000000 00:00 0
"""
REPOSITORY = {
    "README.md": "# Use\nWe ship runc 1.1.10.\n```\nrunc --version\n```\n## Changes\n",
    "run.sh": "sudo firecracker --api-sock a --token=b https://c:d@a.example/\n",
    ".gitmodules": '[submodule "a"]\n\tpath = a\n\turl = https://github.com/google/gvisor\n',
    "flake.nix": '{ inputs.a.url = "github:NixOS/nixpkgs"; b = [ pkgs.firecracker ]; }\n',
    "setup.sh": "apt-get install -y crun=1.8.1-1\npip install 'wasmtime>=20,<30'\n",
    "compose.yml": "services:\n  a:\n    image: denoland/deno:${V:-2.1.0}\n    privileged: true\n",
}
OSV = {"id": "a", "modified": "2026-01-01T00:00:00Z", "aliases": ["b"], "details": "c"} | {
    "affected": [
        {
            "package": {"ecosystem": "Go", "name": "github.com/opencontainers/runc"},
            "ranges": [{"type": "SEMVER", "events": [{"introduced": "0"}, {"fixed": "1.1.5"}]}],
            "versions": ["1.2.0"],
        }
    ]
}
FEED_HEADERS = (
    '200\nlink: <https://a.example/b?page=2>; rel="next"',
    *("301\nlocation: //a.example/c", "429\nretry-after: 5"),
    "403\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 1",
)
IDENTIFIER_FILES = (
    "model name\t: a\nmicrocode\t: 0x2\nMemTotal: 5 kB\nLinux version 6.1\nSeccomp:\t2\n",
    "0.5 0.25 1.0 7\n  0:  12  13  IO-APIC\n 254 0 vda 1 2 3 4\n 254 0 5 vda\n",
    "|-- 127.0.0.2\n   /32 host LOCAL\n02:00:00:00:00:01\n00-ff : System RAM\n",
    *PROC_FILES,
)
_FOLDER = {"path": "/data", "kind": "folder", "device": "98:0", "inode": "2", "writable": True}
SURVEY = json.dumps(
    {"version": 1, "platform": "linux", "native": True, "release": "6.1", "booted": 1.0}
    | {"namespaces": {"user": 1, "net": 2}, "uid": 0, "uid_map": "0 0 1", "held": "ffffffffff"}
    | {"mountinfo": "36 35 98:0 / /data rw - ext4 /dev/a rw\n37 35 0:5 / /sys rw - sysfs a rw\n"}
    | {
        "entries": [
            _FOLDER,
            _FOLDER | {"path": "/data/a.sock", "kind": "socket", "inode": "3"},
            _FOLDER | {"path": "/dev/a", "kind": "block", "inode": "4", "node": "98:0"},
        ],
        "descriptors": [_FOLDER | {"path": "3", "target": "/data"}],
        "landmarks": [["/data", "/data"]],
        "kernel_files": ["/proc/sys/kernel/core_pattern"],
        "device_rules": ["b 98:* rwm"],
        "proxies": [{"name": "a", "host": "127.0.0.1", "port": 1}],
    }
)
COMMAND_LINES = (
    'docker run --name fumehood-0123456789abcdef -v /a:/b c sh -c <guest>  # {"a": [1]} b = "c"',
    "cloud-hypervisor --disk path=a.raw,readonly=on -container-ip 127.0.0.2 -host-ip ::1",
    *("wasmtime run -C compiler=winch", "micro vm"),
)


def wheel() -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("six-1.0.dist-info/METADATA", METADATA)
        archive.writestr("six/__init__.py", "print(6)\n")
    return packed.getvalue()


def as_json(*tables: object) -> list[str]:
    return [json.dumps(each, separators=(",", ":")) for each in tables]
