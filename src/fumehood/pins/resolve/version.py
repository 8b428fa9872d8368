"""Turns a match into a version where it can, and otherwise says why not."""

import datetime
from dataclasses import dataclass

from fumehood.engines.lookup import Knowledge
from fumehood.engines.versions import Version, parse_version
from fumehood.pins.text.match import PinMatch
from fumehood.pins.text.values import admits, ceiling, is_range, kind_of
from fumehood.results.engine import Advisory, Build
from fumehood.results.pins import Exposure, Resolution


@dataclass(frozen=True)
class ResolvedVersion:
    resolution: Resolution
    version: str | None = None
    """As written, so that a fork's or a package's suffix still counts."""
    fork: bool = False
    unbounded: bool = False
    """It takes every new release with no change to the file."""
    note: str | None = None
    held: tuple[Version, ...] = ()
    """The releases that a range admits, lowest first."""

    def assess(self, knowledge: Knowledge) -> Build:
        if self.held:
            return knowledge.assess_range(self.held, fork=self.fork)
        return knowledge.assess(self.version, fork=self.fork)


def resolve_version(pin: PinMatch, knowledge: Knowledge) -> ResolvedVersion:
    if pin.form in ("hidden", "computed"):
        return ResolvedVersion("unresolved", fork=pin.fork)
    kind = "series" if pin.form == "range" else kind_of(knowledge.engine.name, pin.raw)
    if kind == "version":
        return ResolvedVersion("exact", pin.raw, fork=pin.fork)
    if kind == "commit":
        # The same commit is the same code, whoever's copy of the repository it comes from.
        if release := knowledge.release_of_commit(pin.raw):
            return ResolvedVersion(
                "exact", release.version, note=f"The commit of {release.version}."
            )
        return ResolvedVersion(
            "unresolved", fork=pin.fork, note="No release in the data has this commit."
        )
    if kind != "series" or not any(character.isdigit() for character in pin.raw):
        if kind == "series" and not is_range(pin.raw):
            return _unreadable(pin)
        note = None if pin.note else "Chosen at build time, so its lag is not known."
        return ResolvedVersion("floating", fork=pin.fork, unbounded=True, note=note)
    return _of_range(pin, knowledge) if is_range(pin.raw.removeprefix("v")) else _unreadable(pin)


def _unreadable(pin: PinMatch) -> ResolvedVersion:
    return ResolvedVersion("unresolved", fork=pin.fork, note="This is no version or range.")


def _of_range(pin: PinMatch, knowledge: Knowledge) -> ResolvedVersion:
    caret = pin.ecosystem == "cargo" and pin.form == "range"
    held = tuple(version for version in knowledge.stable if admits(pin.raw, version, caret=caret))
    limit = ceiling(pin.raw, caret=caret)
    note = "Chosen at build time, so its lag is not known."
    if limit:
        note = f"Chosen at build time, from the releases below {limit}."
        if beyond := sum(version >= limit for version in knowledge.stable):
            note += f" Releases that this shuts out: {beyond}."
    return ResolvedVersion("floating", None, pin.fork, unbounded=not limit, note=note, held=held)


def outdated_on(version: str | None, knowledge: Knowledge) -> datetime.date | None:
    """The day on which a stable release higher than `version` first came out."""
    if version is None:
        return None
    pinned = parse_version(version)
    higher = (r.date for v, r in knowledge.releases.items() if v.stable and v > pinned)
    return min(higher, default=None)


def exposures(
    advisories: list[Advisory], since: datetime.date | None, until: datetime.date | None
) -> list[Exposure]:
    """Where the time that a value was pinned overlaps the time since each publication."""
    return [
        Exposure(
            id=advisory.id,
            advisory_class=advisory.advisory_class,
            status=advisory.status,
            start=max(advisory.published, since or advisory.published),
            end=until,
        )
        for advisory in advisories
        if advisory.status != "backported" and advisory.extent != "some"
        if until is None or advisory.published < until
    ]
