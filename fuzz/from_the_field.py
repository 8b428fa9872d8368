"""The harness's parsers: of other people's sandboxes, repositories and advisories."""

import json

from fumehood.audit import inside
from fumehood.audit.build.binary import parse_version_output
from fumehood.audit.guest_protocol import Request
from fumehood.backends.local import qemu_serial
from fumehood.engines import store
from fumehood.engines.catalog import ENGINES
from fumehood.engines.feeds import github, ranges
from fumehood.engines.lookup import Knowledge
from fumehood.engines.packages import parse_changelog
from fumehood.engines.versions import parse_version
from fumehood.host import cgroups, mounts, network, procfs
from fumehood.lab import transcript
from fumehood.pins import findings
from fumehood.pins.bump import dependabot, renovate, workflows
from fumehood.pins.bump.coverage import Checkout
from fumehood.pins.finders import registry
from fumehood.pins.resolve.aliases import link
from fumehood.pins.resolve.roles import assign_roles
from fumehood.pins.resolve.version import resolve_version
from fumehood.pins.text.match import File, PinMatch
from fuzz.target import saved, text

_KNOWLEDGE = {name: Knowledge(engine) for name, engine in ENGINES.items()}
_AUDIT = Request(tag="audit ", first=2, second=3)


def _file(data: bytes) -> File:
    """Its path is the first line."""
    path, _, content = text(data).partition("\n")
    return File(path[:255] or "Dockerfile", content)


def pins(data: bytes) -> None:
    file = _file(data)
    list(findings.privileged_containers(file))
    for pin in assign_roles(link(registry.find_all(file)), [file])[:20]:
        knowledge = _KNOWLEDGE[pin.engine]
        knowledge.assess(resolve_version(pin, knowledge).version)
        assert pin.line is None or 1 <= pin.line <= len(file.lines)


def bump_bots(data: bytes) -> None:
    config, checkout = _file(data), Checkout(None, lambda path: "")
    pin = PinMatch("wasmtime", "Cargo.toml", 1, "wasmtime", "48.0.0", ecosystem="cargo")
    for reader in (dependabot, renovate, workflows):
        if reader.reads(config.path):
            list(reader.coverage(config, pin, File("Cargo.toml", 'wasmtime = "48.0.0"'), checkout))


def version(data: bytes) -> None:
    for engine in ("runc", "gvisor", "firecracker"):
        parse_version_output(engine, text(data))
    parsed = parse_version(text(data))
    assert parse_version(parsed.text) == parsed


def version_range(data: bytes) -> None:
    """The affected range, and on the next line the patched versions."""
    affected, _, patched = text(data).partition("\n")
    fixes = ranges.versions_in(patched)
    for span in ranges.without_patched(ranges.parse_range(affected) or [], fixes, 2):
        assert not any(span.holds(fix) for fix in fixes)


def advisories(data: bytes) -> None:
    list(github.advisories([json.loads(data)], ENGINES["runc"], []))


def engine_cache(data: bytes) -> None:
    saved(data, "cache/engines/firecracker.json")
    store.load_facts(ENGINES["firecracker"])


def changelog(data: bytes) -> None:
    for entry in parse_changelog(text(data)):
        entry.claims_fix(frozenset({"CVE-2024-21626"}))


def proc_files(data: bytes) -> None:
    """A guest's own account of /proc goes through these too."""
    content = text(data)
    procfs.parse_thread(1, content)
    for parse in (
        *(mounts.parse_mounts, procfs.parse_rlimits, procfs.mapped_uids, cgroups.memberships),
        *(network.proc_routes, network.proc_routes6, network.own_addresses),
    ):
        parse(content)


def netlink(data: bytes) -> None:
    for parse in (network.netlink_routes, network.netlink_addresses, network.netlink_neighbours):
        parse(data.hex())


def probe_reports(data: bytes) -> None:
    """Each line is a report. A guest can compute the proofs, so they are added."""
    proof = transcript.fold("marker")
    reader = transcript.Transcript("marker", [transcript.Step("read a file", "read")])
    for report in (b'{"begin": true}', *data.split(b"\n")):
        proof = transcript.fold(text(report), proof)
        reader.feed(b"FUMEHOOD %d %s\n" % (proof, report))
    reader.record("hostile").model_dump_json()


def audit_reports(data: bytes) -> None:
    _AUDIT.report(b'audit {"started": 6}\naudit ' + data)
    inside.parse(text(data), "report")


def serial_line(data: bytes) -> None:
    qemu_serial.decode(data)
