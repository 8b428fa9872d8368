"""The harness's parsers: of other people's sandboxes, repositories and advisories."""

import contextlib
import copy
import functools
import json
import re
import shutil
from typing import Any, cast

import httpx
from pydantic import ValidationError

from fumehood import FumehoodError
from fumehood.audit import inside
from fumehood.audit.build import advisories as preconditions
from fumehood.audit.build.binary import parse_version_output
from fumehood.audit.document import Options
from fumehood.audit.exposure import identifiers, redaction
from fumehood.audit.exposure.identifier_list import IDENTIFIERS
from fumehood.audit.guest_protocol import LONGEST_READ, Answer, Request
from fumehood.audit.runtime import published, recognition
from fumehood.audit.runtime.enclosure import enclosures
from fumehood.backends.local import qemu_serial
from fumehood.engines import store
from fumehood.engines.catalog import ENGINES
from fumehood.engines.feeds import github, osv, ranges
from fumehood.engines.feeds.client import Service
from fumehood.engines.lookup import Knowledge
from fumehood.engines.packages import parse_changelog
from fumehood.engines.versions import parse_version, try_version
from fumehood.host import cgroups, mounts, network, procfs
from fumehood.lab import survey, transcript
from fumehood.pins import findings, scan
from fumehood.pins.bump import dependabot, renovate, workflows
from fumehood.pins.bump.coverage import Checkout
from fumehood.pins.finders import registry
from fumehood.pins.resolve.aliases import link
from fumehood.pins.resolve.roles import assign_roles
from fumehood.pins.resolve.version import resolve_version
from fumehood.pins.source.snapshot import without_secret
from fumehood.pins.text.match import File, PinMatch
from fumehood.report import markdown
from fumehood.results import commands
from fuzz import seeds
from fuzz.target import saved, text

_KNOWLEDGE = {name: Knowledge(engine) for name, engine in ENGINES.items()}
_AUDIT = Request(tag="audit ", first=2, second=3)
_OWN_SURVEY = survey.Survey.model_validate_json(seeds.SURVEY)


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
    inside.judge(inside.parse(text(data), "report"), Options(), "audit").model_dump_json()


def serial_line(data: bytes) -> None:
    qemu_serial.decode(data)


def repository(data: bytes) -> None:
    """A whole scan, of a folder with one pin and this file. Its first line picks its name."""
    kind, _, content = data.partition(b"\n")
    shutil.rmtree("repository", ignore_errors=True)
    saved(b"ARG RUNC_VERSION=1.1.12\n", "repository/Dockerfile")
    name = text(kind) if text(kind) in seeds.REPOSITORY else "README.md"
    saved(content, f"repository/{name}")
    scan.scan("repository").model_dump_json()


def source_address(data: bytes) -> None:
    """It is never fetched. No password in it reaches a report."""
    without_secret(text(data))
    user = re.sub(r"[/\s]", "", text(data))
    assert without_secret(f"https://{user}:secret@a.example/b") == "https://a.example/b"


class _Feed:
    """Stands in for a `Service`, with one answer to every question."""

    def __init__(self, answer: object) -> None:
        self._answer = answer

    def ask(self, url: str, body: object = None) -> tuple[Any, None]:
        return self._answer, None


def osv_answer(data: bytes) -> None:
    """A record never affects nothing, and always affects each version that it lists."""
    engine, item = ENGINES["runc"], json.loads(data)
    (record,) = osv.advisories(cast(Service, _Feed({"vulns": [item]})), engine, [])
    assert record.affected
    for each in item.get("affected") or ():
        package = each.get("package") or {}
        if (package.get("ecosystem"), package.get("name")) in engine.osv_packages:
            for listed in filter(None, map(try_version, each.get("versions") or ())):
                assert any(span.holds(listed) for span in record.affected)


def feed_headers(data: bytes) -> None:
    """A status, and a header on each line. None leads to another host, or to a long wait."""
    status, *lines = data.split(b"\n")
    headers = [(name, value) for name, _, value in (line.partition(b": ") for line in lines)]

    def answer(request: httpx.Request) -> httpx.Response:
        assert request.url.host == "a.example"
        return httpx.Response(int(status[:3]), headers=headers, content=b"[]")

    def wait(seconds: float) -> None:
        assert 0 <= seconds <= 90

    feed = copy.copy(_service())
    feed._wait = wait
    feed._client = httpx.Client(base_url=feed._base, transport=httpx.MockTransport(answer))
    with contextlib.suppress(FumehoodError):
        if following := feed.ask("b")[1]:
            feed.ask(following)


@functools.cache
def _service() -> Service:
    return Service("a feed", "https://a.example", {})


def release_tags(data: bytes) -> None:
    assert github.release_tags(cast(Service, _Feed(json.loads(data))), ENGINES["runc"])


def identifier_files(data: bytes) -> None:
    """Where the guest has read just what the host has, no verdict says that it is hidden."""
    answer = Answer(value=text(data)[:LONGEST_READ])
    sources = {name: answer for each in IDENTIFIERS for name in each.sources}
    enclosures(sources, answer.value, {"pid": 1})
    same = identifiers.Readings(sources, [sources])
    for row in identifiers.judge_identifiers(same, same, show=True):
        assert row.verdict in ("leak", "inconclusive"), row


def redacted_text(data: bytes) -> None:
    """Each `*` is the host's name."""
    words = text(data).replace("*", " host.example ")
    assert " host.example " not in redaction.redact_text(words, ["host", "host.example"])


def guest_survey(data: bytes) -> None:
    """Set against a host that is made up, so that no path is looked up here."""
    try:
        seen = survey.Survey.model_validate_json(data)
    except ValidationError:  # Which must not come from the comparison, too.
        return
    files = {each.path: each for each in _OWN_SURVEY.entries}
    survey.compare(seen, survey.Host(_OWN_SURVEY, files), ["/data"]).model_dump_json()


def command_line(data: bytes) -> None:
    """Of an engine's process, or as results hold it."""
    line = text(data)
    assert all(commands.flags_of(line)) and all(commands.settings_of(line))
    survey.paths_in(line)
    preconditions._cloud_hypervisor(argv := line.split(" "))
    preconditions._wasmtime(argv)
    published.forwarded([argv], f"|-- 127.0.0.2\n /32 host LOCAL\n{line}")
    with contextlib.suppress(FumehoodError):
        recognition.parse_claim(line[:1000])


def markdown_text(data: bytes) -> None:
    """Outside code spans there is no tag, link or image, and it stays on one line."""
    shown = markdown.text(text(data))
    outside = re.sub(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)", " ", shown)
    assert "\n" not in shown and not re.search(r"<[A-Za-z/!?]|\]\(|://|`", outside)
