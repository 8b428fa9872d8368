"""The phrases that more than one format uses, so that all of them say the same."""

import datetime
import re
from collections.abc import Iterator

from fumehood.report import identity
from fumehood.report.collection import Collection, Saved
from fumehood.report.terminal.engine import counted
from fumehood.results.audit import AuditDocument, UnknownBuild
from fumehood.results.document import Document, Host
from fumehood.results.engine import Advisory, Build
from fumehood.results.pins import Mention, Pin, PinsDocument
from fumehood.results.scorecard import Claim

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


def build_name(build: Build | UnknownBuild) -> str:
    """With the releases that it may be, where it is a range."""
    if isinstance(build, Pin) and build.range:
        return f"{build.engine} {build.range.lowest} to {build.range.highest}"
    return f"{build.engine or 'no known engine'} {build.version or ''}".rstrip()


def admitted(pin: Pin) -> str:
    if (span := pin.range) is None:
        return ""
    releases = counted(span.releases, "release")
    return f"The range {pin.raw} admits {releases}."


def repository_name(scan: PinsDocument) -> str:
    """A URL as it is. Of a local path only the last part, since reports get shared."""
    source = scan.source
    if re.match(r"[\w+.-]+://|[\w.-]+@[\w.-]+:", source) and not source.startswith("file:"):
        return source
    parts = [part for part in source.split("/") if part not in ("", ".", "..", ".git")]
    return parts[-1] if parts else scan.origin.name if scan.origin else "this repository"


def scan_label(results: Collection, saved: Saved[PinsDocument]) -> str:
    """The repository's name, with its number among others of that name."""
    name = repository_name(saved.document)
    alike = [
        identity.of_scan(each.document, each.path)
        for each in results.newest_scans
        if repository_name(each.document) == name
    ]
    own = identity.of_scan(saved.document, saved.path)
    return f"{name} #{alike.index(own) + 1}" if len(alike) > 1 and own in alike else name


def pin_label(results: Collection, pin: Pin, source: Saved[Document]) -> str:
    """As the gate calls it. Two repositories may have the same pin at the same line."""
    label = f"{build_name(pin)} at {pin.place}"
    if isinstance(source.document, PinsDocument) and len(results.newest_scans) > 1:
        return f"{label} of {scan_label(results, Saved(source.path, source.document))}"
    return label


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


def upgrade(advisory: Advisory) -> str:
    if advisory.fixed_in:
        return f"Upgrade to {advisory.fixed_in} or later."
    return "No fixed release is known. Read the advisory for a workaround."


def age(build: Build | UnknownBuild) -> str:
    if not isinstance(build, Build) or build.release_age_days is None:
        return "age not known"
    days = build.release_age_days
    span = f"{days / 365.25:.1f} years" if 730 < days < 10**6 else counted(days, "day")
    return f"{span} old, released on {build.released}"


def standing(build: Build | UnknownBuild) -> str:
    count = sum(advisory.status == "open" for advisory in build.advisories)
    plural = "advisory" if count == 1 else "advisories"
    return f"{count} open {plural}" if count else STANDINGS[build.standing]


def backing(claim: Claim, lead: str = "") -> str:
    """How far the probes show a claim that none contradicts. Empty if they show all of it."""
    if claim.unmeasured:
        return f"{lead}unmeasured"
    partly = claim.backed and claim.backed < claim.score
    return f"{lead}measured as far as {claim.backed}" if partly else ""


def milliseconds(ms: float) -> str:
    return f"{ms:,.{1 if ms < 10 else 0}f}"


def mention_text(mention: Mention) -> str:
    where = f"{mention.file}:{mention.line}"
    return f"{where} uses {mention.engine}, of which no default pin was found."


def scan_doubts(scan: PinsDocument) -> list[str]:
    doubts = list(map(mention_text, scan.mentions))
    if not any(pin.role == "default" for pin in scan.pins):
        doubts.insert(0, "No default pin was found. That does not show that no engine is used.")
    return [*doubts, *scan.notes]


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
    if isinstance(document, PinsDocument):
        return f"scan of {repository_name(document)}"
    return "bench run"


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
    if names := dict.fromkeys(s.name for s in results.sandboxes if s.number and not s.nameless):
        yield f"The results hold several configurations of {', '.join(names)}, which stand apart."
    for sandbox in (each for each in results.sandboxes if not each.control):
        if sandbox.audit and sandbox.audit.enclosed_by:
            yield f"The audit of {sandbox.label} itself ran inside {sandbox.audit.enclosed_by}."
        mended = [
            probe
            for probe, cell in sandbox.standing.items()
            if not cell.failed and any(each.failed for each in sandbox.cells[probe])
        ]
        if mended:
            yield (
                f"An earlier run of {sandbox.label} failed {', '.join(mended)}. The later one is "
                "shown, and `fumehood check` holds it to both."
            )
    older = len(results.scans) - len(results.newest_scans)
    for sandbox in results.sandboxes:
        older += len(sandbox.audits[1:])
        older += sum(len(cells) - 1 for cells in sandbox.cells.values()) * (not sandbox.control)
    if older:
        yield f"Only one answer to each question is shown. Others left out: {older}."
