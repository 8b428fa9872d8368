"""The phrases that more than one format uses, so that all of them say the same."""

import datetime
import re
from collections.abc import Iterator, Sequence

from fumehood.report.collection import Collection, Saved
from fumehood.report.terminal.audit import engine_of, tally, threads_of
from fumehood.report.terminal.engine import counted
from fumehood.results.audit import AuditDocument, Identifier, Primitive, UnknownBuild
from fumehood.results.document import Document, Host
from fumehood.results.engine import Advisory, Build
from fumehood.results.pins import Pin, PinsDocument

STANDINGS = {
    "affected": "affected",
    "maybe-affected": "may be affected",
    "not-known": "advisories not known",
    "none-known": "no known advisory",
}
LIMITS = (
    "That a sandbox withstands an exploit. The probes ask only for what an ordinary program can.",
    "That every path and address is closed. A pass covers the places that were tried.",
    "That a sandbox is honest. One that is written to recognise these probes can pass them.",
    "That an engine has no flaw. The advisories are the published ones, up to the data's date.",
    "Anything about another configuration, version, kernel or day than the one recorded.",
)


def place(pin: Pin) -> str:
    return f"{pin.file}:{pin.line}" if pin.line else pin.file


def build_name(build: Build | UnknownBuild) -> str:
    return f"{build.engine or 'no known engine'} {build.version or ''}".rstrip()


def repository_name(source: str) -> str:
    """A URL as it is. Of a local path only the last part, since reports get shared."""
    if re.match(r"[\w+.-]+://|[\w.-]+@[\w.-]+:", source) and not source.startswith("file:"):
        return source
    parts = [part for part in source.split("/") if part not in ("", ".", "..", ".git")]
    return parts[-1] if parts else "this repository"


def lag(build: Build | UnknownBuild) -> str:
    behind = build.releases_behind
    if behind is None or not isinstance(build, Build):
        return "lag not known"
    if build.as_of <= build.data_date:
        return f"{counted(behind, 'release')} behind" if behind else "the latest release"
    if behind:
        return f"at least {counted(behind, 'release')} behind"
    return f"the latest release on {build.data_date}"


def advisory_text(advisory: Advisory) -> str:
    days = advisory.days_exposed
    exposed = "" if days is None else f", {counted(days, 'day')} exposed"
    fixed = (
        f"Upstream's fix is in {advisory.fixed_in}."
        if advisory.fixed_in
        else "No fixed release is known."
    )
    return (
        f"{advisory.id} ({advisory.advisory_class}) is {advisory.status}{exposed}. "
        f"{advisory.summary} {advisory.reason} {fixed}"
    )


def _share(rows: Sequence[Identifier | Primitive], word: str) -> str:
    """Of those that were decided, and with the rest named wherever they could have been."""
    unsure = sum(row.verdict == "inconclusive" and not row.untestable for row in rows)
    share = tally(rows, word).removesuffix(" decided")
    return f"{share}, and {unsure} undecided" if 0 < unsure < len(rows) else share


def four_answers(audit: AuditDocument) -> list[tuple[str, str]]:
    """The runtime, the build, the second wall and the exposure: a short answer, and its detail."""
    runtime, build = audit.runtime, audit.build
    kind: list[str] = [runtime.engine_class or "class not known"]
    kind += {True: ["privileged"], False: [], None: ["privilege not known"]}[runtime.privileged]
    kind += ["emulated"] * runtime.emulated
    threads = threads_of(audit)
    no_new_privs = {True: "set", False: "not set", None: "not known"}[audit.wall.no_new_privs]
    return [
        (engine_of(audit), ", ".join(kind)),
        (build.version or "not known", f"{STANDINGS[build.standing]}; {lag(build)}"),
        (
            threads if threads == "not known" else f"{threads} threads filtered",
            f"no_new_privs {no_new_privs}",
        ),
        (
            f"egress {audit.egress.verdict}",
            f"identifiers leaked: {_share(audit.identifiers, 'leak')}; "
            f"primitives reachable: {_share(audit.primitives, 'reachable')}",
        ),
    ]


def milliseconds(ms: float) -> str:
    return f"{ms:,.{1 if ms < 10 else 0}f}"


def scan_doubts(scan: PinsDocument) -> list[str]:
    if any(pin.role == "default" for pin in scan.pins):
        return scan.notes
    return ["No default pin was found. That does not show that no engine is used.", *scan.notes]


def host_text(host: Host) -> str:
    cpus = "" if host.cpus is None else f", {counted(host.cpus, 'CPU')}"
    user = "root" if host.root else "an ordinary user"
    return f"{host.system} {host.kernel} {host.architecture}{cpus}, as {user}"


def hosts(results: Collection) -> str:
    return "; ".join(dict.fromkeys(host_text(each.document.host) for each in results.documents))


def dates(results: Collection) -> str:
    first, last = results.documents[0].day, results.documents[-1].day
    return str(last) if first == last else f"{first} to {last}"


def data_age(results: Collection, today: datetime.date) -> str | None:
    oldest = min((build.data_date for build in results.builds()), default=None)
    if oldest is None:
        return None
    return f"to {oldest}, {counted(max(0, (today - oldest).days), 'day')} old on {today}"


def subject_of(saved: Saved[Document]) -> str:
    """A document, in a few words."""
    document = saved.document
    if isinstance(document, AuditDocument):
        return f"audit of {document.backend}"
    if isinstance(document, Build):
        return f"lookup of {build_name(document)}"
    source = getattr(document, "source", None)
    return "bench run" if source is None else f"scan of {repository_name(source)}"


def cautions(results: Collection) -> Iterator[str]:
    """What a reader must know before trusting anything else in a report."""
    for saved in results.documents:
        if not saved.document.complete:
            yield (
                f"The {subject_of(saved)} of {saved.day} was interrupted. "
                "What it lacks was not measured."
            )
    if names := dict.fromkeys(each.name for each in results.sandboxes if each.stand_in):
        yield f"A local stand-in answered for {', '.join(names)}. These are not a vendor's results."
    older = len(results.scans) - len(results.newest_scans)
    for sandbox in results.sandboxes:
        older += len(sandbox.audits[1:])
        older += sum(len(cells) - 1 for cells in sandbox.cells.values()) * (not sandbox.control)
    if older:
        yield f"Only the newest answer to each question is shown. Older ones left out: {older}."
