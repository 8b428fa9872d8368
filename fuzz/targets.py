"""The table of targets. A new parser gets a function beside its kind, and a row here."""

import gzip
import struct
from base64 import b64encode
from http.client import HTTPException

import h11

from fumehood import FumehoodError
from fumehood.sandbox import protocol
from fumehood.sandbox.broker.task import Denied, Failed
from fumehood.sandbox.errors import FileError
from fumehood.sandbox.protocol import ProtocolError
from fumehood.server.refusal import Refusal
from fuzz import from_guests as guests
from fuzz import from_programs as programs
from fuzz import from_the_daemon as daemon
from fuzz import from_the_field as field
from fuzz import from_the_kernel as kernel
from fuzz import from_the_network as network
from fuzz import from_users as users
from fuzz import seeds
from fuzz.seeds import as_json
from fuzz.stand_in import answers_of
from fuzz.target import Target, samples
from tests.pins.test_finders import PINS
from tests.pins.test_kinds import FORMS

_NEVER = ()  # For a parser that must take any input at all.
# `fumehood refresh` reports each of these as an answer that is not as its API describes.
_MISSHAPEN = (FumehoodError, LookupError, TypeError, ValueError, AttributeError, OverflowError)


TARGETS = {
    # From guests and workers.
    "frames": Target(guests.frames, [b"".join(map(protocol.encode, seeds.REPORTS))], ProtocolError),
    "values": Target(
        guests.data_value,
        as_json([1.5, "é", {"$bytes": "AA=="}, {"a": {"$int": "0xf"}}]),
        ValueError,
    ),
    "end-of-run": Target(guests.end_of_run, as_json({"exit_code": 0, "value": [1]}), ProtocolError),
    "displays": Target(
        guests.display,
        as_json({"type": "text/plain", "text": True, "data": {"$bytes": "YQ=="}, "last": True}),
        ProtocolError,
    ),
    "requests": Target(
        guests.request,
        as_json(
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
    "worker-reports": Target(guests.worker_reports, seeds.FROM_A_WORKER, _NEVER, slow=True),
    "job-reports": Target(guests.job_reports, seeds.FROM_AN_EXECUTOR, _NEVER, slow=True),
    "job-output": Target(guests.job_output, ["a * not-a-*\x1b[0m\nb*"], _NEVER),
    "git-index": Target(guests.git_index, [seeds.GIT_INDEX], _NEVER),
    "git-files": Target(guests.git_files, seeds.GIT, _NEVER),
    "git-programs": Target(guests.git_programs, [seeds.GIT_PROGRAMS], _NEVER),
    "review-plans": Target(guests.review_plan, as_json(seeds.PLAN), _NEVER),
    "file-paths": Target(guests.file_path, ["a/./b", "//tmp/a/"], FileError),
    "memory-maps": Target(guests.memory_map, ["a/b", "a rw-p b ---p c"], _NEVER),
    "process-names": Target(guests.process_name, ["a) Z 0 (b", "1\nVmRSS: 1"], _NEVER),
    "changed-pages": Target(guests.changed_pages, [b"\x55" * 80 + bytes(9) + b"\xff"], _NEVER),
    "packed-keys": Target(
        guests.packed_keys, as_json({"$items": [[1, 2], [[3], {"a": []}]]}), ValueError
    ),
    "mcp-job-output": Target(guests.mcp_job_output, ["a\x1b[1;2m\x1b]0;b\x07\x1b=c\r\n"], _NEVER),
    "mcp-results": Target(
        guests.mcp_result,
        as_json({"a": ["\x1b\n", 1.5]}, "a\nb", {"$bytes": "R0lGODlh"}),
        ValueError,
    ),
    "mcp-files": Target(guests.mcp_file, ["\tsome text, é\n"], _NEVER),
    # From either end of the broker's connections, and of the daemon's.
    "proxy-requests": Target(network.proxy_request, seeds.HTTP, h11.RemoteProtocolError),
    "tls": Target(network.tls_opening, [network.client_hello()], _NEVER),
    "credentials": Target(
        network.credentials,
        [
            b"Authorization: " + each
            for each in (seeds.KEY, b"Basic " + b64encode(b"a:" + seeds.KEY))
        ],
        _NEVER,
    ),
    "upstream-answers": Target(network.upstream_answer, ["HTTP/1.1 200 OK\r\n\r\n"], Failed),
    "response-heads": Target(
        network.response_head,
        [
            "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1, 1\r\n\r\na",
            "HTTP/1.0 200\nA : b\n\tc\nTransfer-Encoding: chunked\n\n0\r\n\r\n",
        ],
        HTTPException,
    ),
    "redirects": Target(network.redirect, ["//b.example:81/../c?d"], _NEVER),
    "compressed-bodies": Target(
        network.compressed_body, [gzip.compress(b"a" * 99_999, mtime=0) * 2], (Denied, Failed)
    ),
    "scrubbed-bodies": Target(network.scrubbed_body, ["a *\nsec* secre"], _NEVER),
    "daemon-bodies": Target(
        network.daemon_body,
        as_json(
            seeds.BODY, {"argv": ["a"], "env": {"A": "b"}}, {"labels": {"a": "b"}}, {"value": [1]}
        ),
        (Refusal, FumehoodError),
    ),
    "daemon-large-bodies": Target(network.large_body, as_json(seeds.BODY), ValueError),
    "daemon-answers": Target(network.daemon_answer, as_json(seeds.BODY), ValueError),
    "daemon-long-bodies": Target(
        network.long_daemon_body, as_json(seeds.BODY, {"argv": ["a"], "value": [1]}), Refusal
    ),
    "daemon-headers": Target(network.daemon_headers, seeds.HEADERS, _NEVER),
    "tunnelled-hosts": Target(network.tunnelled_host, ["A.example.:443"], _NEVER),
    "limited-requests": Target(network.limited_request, ["a/b%2fc/.d;e?f=g&_method=get"], Denied),
    "demo-steps": Target(network.demo_steps, ["a\n# %%\nb\n// %% c\n"], Refusal),
    "canary-requests": Target(network.canary_request, seeds.CANARIES, _NEVER),
    "client-http": Target(network.client_http, seeds.DAEMON_HTTP),
    "client-results": Target(network.client_result, [seeds.RESULT]),
    "client-errors": Target(network.client_error, as_json(*seeds.ERRORS), _NEVER),
    "client-streams": Target(
        network.client_stream, as_json(*seeds.STREAM, seeds.ERRORS[0] | {"type": "x"})
    ),
    "client-sessions": Target(daemon.sessions, daemon.with_routes(daemon.SESSIONS)),
    "client-jobs": Target(daemon.jobs, daemon.with_routes(daemon.JOBS)),
    "client-async": Target(daemon.awaited, daemon.with_routes(daemon.SESSIONS | daemon.JOBS)),
    "client-ports": Target(daemon.port, [daemon.PORT], _NEVER),
    # From users.
    "tokens-file": Target(network.tokens, [seeds.TOKENS]),
    "policy": Target(users.policy, [*samples("sandbox/frozen/policy-1.toml"), seeds.POLICY]),
    "host-rules": Target(users.host_rule, ["*.example.com", "[::1]:80", "bücher.example:8443"]),
    "small-values": Target(users.small_values, ["1.5 GiB", "5ms", "2026-01-01", "[::1]:9"], _NEVER),
    "flags": Target(users.flags, ["--timeout 5 --env A=1 --env B=2 --mount a:/a"], _NEVER),
    "event-log": Target(users.event_log, samples("sandbox/frozen/events-*.jsonl")),
    "hashed-event": Target(
        users.hashed_event, as_json({"schema": 1, "seq": 1, "fragments": [], "prev": "0" * 64})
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
    "wheel-members": Target(users.wheel_members, [f"/b/c.py\n{seeds.METADATA}"]),
    "wheel-file": Target(users.wheel_file, [seeds.wheel()]),
    "source-files": Target(users.source_file, [b"#!/a\n# coding: latin-1\n'\xe9'\r\n", "\ufeff1"]),
    "tool-docstrings": Target(users.tool_docstring, ['Adds "a".\n\n  \\n * / b'], _NEVER),
    # From the sandboxes, repositories and feeds that the harness looks at.
    "pins": Target(field.pins, [f"{name}\n{content}" for name, content, _ in PINS + FORMS], _NEVER),
    "bump-bots": Target(field.bump_bots, seeds.BOTS, _NEVER),
    "versions": Target(field.version, ["1:1.2.0-rc.1+ds1-1", "release-20260810.0"]),
    "version-ranges": Target(field.version_range, [">= 1.0, <= 1.3.2; 2 - 3\n1.2.8, 2.1"], _NEVER),
    "advisories": Target(field.advisories, as_json(seeds.ADVISORY), (*_MISSHAPEN, RecursionError)),
    "engine-cache": Target(field.engine_cache, samples("engines/frozen/cache-*.json")),
    "changelogs": Target(field.changelog, seeds.CHANGELOGS, _NEVER),
    "proc-files": Target(field.proc_files, seeds.PROC_FILES, _NEVER),
    "netlink": Target(field.netlink, [struct.pack("=IH10x", 36, 24) + seeds.ROUTE], _NEVER),
    "probe-reports": Target(
        field.probe_reports,
        as_json({"step": 0, "value": "a"}, {"step": 0, "error": "a", "progress": 1}, {"end": True}),
        _NEVER,
    ),
    "audit-reports": Target(field.audit_reports, samples("audit/frozen/inside-*.json")),
    "serial-lines": Target(field.serial_line, ["@fumehood o eJxLBAAAYgBi"], _NEVER),
    "repositories": Target(field.repository, map("\n".join, seeds.REPOSITORY.items())),
    "source-addresses": Target(field.source_address, ["ssh://a:b@a.example/c"], _NEVER),
    "osv-answers": Target(field.osv_answer, as_json(seeds.OSV), (*_MISSHAPEN, RecursionError)),
    "feed-headers": Target(field.feed_headers, seeds.FEED_HEADERS, _MISSHAPEN),
    "release-tags": Target(
        field.release_tags,
        as_json([{"ref": "refs/tags/v1.2.0-rc.1", "object": {}}]),
        (*_MISSHAPEN, RecursionError),
    ),
    "identifier-files": Target(field.identifier_files, seeds.IDENTIFIER_FILES, _NEVER),
    "redaction": Target(field.redacted_text, ["/a/*.b host-*"], _NEVER),
    "surveys": Target(field.guest_survey, [seeds.SURVEY], _NEVER),
    "command-lines": Target(field.command_line, seeds.COMMAND_LINES, _NEVER),
    "markdown": Target(field.markdown_text, ["a `b`. <c> [d](e) ``f|g"], _NEVER),
    "collector-answers": Target(programs.collector_answer, ["HTTP/1.1 200 OK\r\n\r\nno"]),
    # From the host's programs, and vendors' SDKs.
    "git-output": Target(programs.git_output, answers_of(programs.GIT)),
    "pip-output": Target(
        programs.pip_output, [*answers_of(programs.PIP), "index versions!\nERROR: a\nb\n"], _NEVER
    ),
    "package-owners": Target(
        programs.package_owner, answers_of(programs.DPKG | programs.RPM), _NEVER
    ),
    "container-inspect": Target(programs.container_inspect, [programs.CONTAINER]),
    "container-ids": Target(programs.container_id, answers_of(programs.CONTAINER_ID)),
    "bridges": Target(programs.bridges, [programs.DOCKER_BRIDGE, *programs.PODMAN_BRIDGES]),
    "engine-output": Target(programs.engine_output, answers_of(programs.VERSIONS), _NEVER),
    "engine-files": Target(programs.engine_files, [programs.ENGINE_FILE]),
    "product-logs": Target(programs.product_log, ["denied 127.0.0.2:80\n127.0.0.21\n"], _NEVER),
    "driver-calls": Target(programs.driver_calls, ["a\nb\n"], _NEVER),
    "hosted-output": Target(programs.hosted_output, ["YWJj\nTrue False", "KILL True True"]),
    # From the kernel.
    "cgroup-counters": Target(kernel.counters, answers_of(kernel.COUNTERS)),
    "cgroup-limits": Target(kernel.limits, answers_of(kernel.LIMITS)),
    "mount-names": Target(kernel.mount_names, ["a b - cgroup2 c"], _NEVER),
}
