"""How stale one version of an engine is, and which advisories apply to it."""

import datetime
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from fumehood.engines.catalog import Engine, find_engine
from fumehood.engines.dates import today
from fumehood.engines.facts import AdvisoryRecord, Release
from fumehood.engines.packages import Package
from fumehood.engines.store import load_facts
from fumehood.engines.versions import Version, parse_version, try_version
from fumehood.results.engine import Advisory, AdvisoryStatus, Build, Standing
from fumehood.results.pins import UpstreamRelease

_SHORTEST_COMMIT = 7


def assess(
    name: str,
    version: str | None,
    *,
    as_of: datetime.date | None = None,
    package: Package | None = None,
    fork: bool = False,
    preconditions: Mapping[str, bool] | None = None,
) -> Build:
    """Everything known of `version` of the engine called `name`. See `Knowledge.assess`."""
    knowledge = Knowledge(find_engine(name), as_of)
    return knowledge.assess(version, package=package, fork=fork, preconditions=preconditions)


class Knowledge:
    """An engine's facts as they stood on one day: nothing later can be seen through it."""

    def __init__(self, engine: Engine, as_of: datetime.date | None = None) -> None:
        self.engine = engine
        self.as_of = as_of or today()
        self._facts = load_facts(engine)
        dated = {parse_version(r.version): r for r in self._facts.releases if r.date <= self.as_of}
        self.releases: dict[Version, Release] = dict(sorted(dated.items()))
        self.advisories = [
            record
            for record in self._facts.advisories
            if record.published <= self.as_of < (record.withdrawn or datetime.date.max)
        ]

    @cached_property
    def stable(self) -> list[Version]:
        return [version for version in self.releases if version.stable]

    def stable_releases(self) -> list[UpstreamRelease]:
        """By date."""
        by_date = sorted((self.releases[each] for each in self.stable), key=lambda r: r.date)
        return [UpstreamRelease(version=each.version, date=each.date) for each in by_date]

    def release_of_commit(self, commit: str) -> Release | None:
        """The release tagged at `commit`, which may be abbreviated."""
        if len(commit) < _SHORTEST_COMMIT:
            return None
        tagged = [r for r in self.releases.values() if (r.commit or "").startswith(commit.lower())]
        return tagged[-1] if tagged else None

    def assess(
        self,
        version: str | None,
        *,
        package: Package | None = None,
        fork: bool = False,
        preconditions: Mapping[str, bool] | None = None,
    ) -> Build:
        """Judge `version`; None gives what can be said of the engine without one.

        `package` supplies a distribution's backports. `fork` says that the build is not
        upstream's though its label looks so. `preconditions` holds, by advisory id, those that
        the caller has settled: a met one makes the advisory open, an unmet one rules it out.
        """
        parsed = None if version is None else parse_version(version)
        release = self.releases.get(parsed) if parsed else None
        fork = fork or (parsed is not None and parsed.origin == "fork")
        advisories, ruled_out = [], []
        for record in self.advisories:
            if parsed is None or not record.affects(parsed):
                continue
            met = _settled(record, preconditions or {})
            if met is False:
                ruled_out.append(record.id)
            else:
                status, reason = self._status(record, parsed, package, fork, bool(met))
                advisories.append(self._advisory(record, parsed, status, reason))
        not_known = self._not_known(parsed, release, fork)
        facts = self._facts
        data_date = min(facts.releases_date, facts.advisories_date)
        return Build(
            engine=self.engine.name,
            engine_class=self.engine.engine_class,
            version=release.version if release else parsed.text if parsed else None,
            package=f"{package.name} {package.version}" if package else None,
            fork=fork,
            released=release.date if release else None,
            release_age_days=(self.as_of - release.date).days if release else None,
            latest=self.stable[-1].text if self.stable else None,
            releases_behind=self._behind(parsed),
            standing=_standing(advisories, not_known),
            not_known=not_known,
            advisories=sorted(advisories, key=lambda found: (found.published, found.id)),
            ruled_out=ruled_out,
            advisory_history=dict(Counter(r.advisory_class for r in self.advisories).most_common()),
            fuzzing=facts.fuzzing if facts.fuzzing.seen <= self.as_of else None,
            as_of=self.as_of,
            data_date=data_date,
            data_age_days=max(0, (today() - data_date).days),
            releases_source=facts.releases_source,
        )

    def assess_range(self, versions: Sequence[Version], *, fork: bool = False) -> Build:
        """Judge a build that may be any of `versions`, which are in rising order."""
        advisories = []
        for record in self.advisories:
            affected = [version for version in versions if record.affects(version)]
            if not affected:
                continue
            status, reason = self._status(record, affected[-1], None, fork, met=False)
            in_all = len(affected) == len(versions)
            if not in_all:
                status = "unverified"
                reason = f"It applies to {len(affected)} of the range's {len(versions)} releases."
            elif status == "open":
                reason = "It applies to every release of the range."
            advisory = self._advisory(record, affected[-1], status, reason)
            advisories.append(advisory.model_copy(update={"extent": "all" if in_all else "some"}))
        advisories.sort(key=lambda found: (found.extent, found.published, found.id))
        build = self.assess(None, fork=fork)
        standing = _standing(advisories, build.not_known)
        return build.model_copy(update={"advisories": advisories, "standing": standing})

    def _behind(self, version: Version | None) -> int | None:
        if version is None:
            return None
        higher = sum(stable > version for stable in self.stable)
        return higher if higher or version in self.releases else None

    def _not_known(self, version: Version | None, release: Release | None, fork: bool) -> list[str]:
        """Why the advisories that were found may not be all that apply."""
        title, facts, reasons = self.engine.title, self._facts, []
        if version is None:
            reasons.append("The version is not known.")
        elif release is None and all(version > known for known in self.releases):
            reasons.append(f"{version} is newer than any release in the data.")
        elif release is None:
            reasons.append(f"{version} is not a release in the data.")
        elif release.date > facts.advisories_date:
            reasons.append(f"{version} came out after the data's list of advisories was whole.")
        if fork:
            reasons.append("This is a fork's build, which may differ from upstream either way.")
        if not self.advisories:
            reasons.append(f"The data has no advisory for {title}, which is no evidence of safety.")
        elif release and release.date < facts.advisories_since:
            reasons.append(f"The data may lack advisories from before {facts.advisories_since}.")
        if facts.gap and self.as_of > facts.gap.after:
            reasons.append(facts.gap.reason)
        return reasons

    def _status(
        self,
        record: AdvisoryRecord,
        version: Version,
        package: Package | None,
        fork: bool,
        met: bool,
    ) -> tuple[AdvisoryStatus, str]:
        if package and (mention := self._in_changelog(record, version, package)):
            return mention
        if fork:
            return "unverified", "Only the label matches: the fork may or may not have the fix."
        if not (package.changelog if package else version.origin == "upstream"):
            return "unverified", "The package's changelog is not here to show any backport."
        if not record.range_known:
            return "unverified", "The advisory gives no range that can be read."
        if record.precondition and not met:
            return "conditional", f"Needs: {record.precondition}."
        settled = f" Its precondition is met: {record.precondition}." if record.precondition else ""
        return "open", f"{version} is in the affected range.{settled}"

    def _in_changelog(
        self, record: AdvisoryRecord, version: Version, package: Package
    ) -> tuple[AdvisoryStatus, str] | None:
        """The newest entry that names the advisory decides."""
        for entry in package.changelog:
            claim = entry.claims_fix(record.ids)
            if claim is None or (entry.date and entry.date > self.as_of):
                continue
            # A patch on an earlier upstream version may have been dropped since.
            if claim and try_version(entry.version) == version:
                return "backported", f"Fixed in {package.name} {entry.version}, says its changelog."
            return (
                "unverified",
                f"The changelog of {entry.version} names it, but not as fixed here.",
            )
        return None

    def _advisory(
        self, record: AdvisoryRecord, version: Version, status: AdvisoryStatus, reason: str
    ) -> Advisory:
        fixes = (
            later.text
            for later in self.releases
            if later > version and (later.stable or not version.stable)
            if not record.affects(later)
        )
        return Advisory(
            id=record.id,
            aliases=list(record.aliases),
            status=status,
            reason=reason,
            advisory_class=record.advisory_class,
            summary=record.summary,
            cvss=record.cvss,
            published=record.published,
            days_exposed=None if status == "backported" else (self.as_of - record.published).days,
            fixed_in=next(fixes, None),
            precondition=record.precondition,
            note=record.note,
            sources=list(record.sources),
        )


def _settled(record: AdvisoryRecord, preconditions: Mapping[str, bool]) -> bool | None:
    answers = [preconditions[name] for name in record.ids if name in preconditions]
    return any(answers) if answers and record.precondition else None


def _standing(advisories: list[Advisory], not_known: list[str]) -> Standing:
    statuses = {advisory.status for advisory in advisories}
    if "open" in statuses:
        return "affected"
    if statuses - {"backported"}:
        return "maybe-affected"
    return "not-known" if not_known else "none-known"
