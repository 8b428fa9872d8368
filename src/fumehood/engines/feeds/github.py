"""GitHub's REST API: a repository's tags, and the advisories that its maintainers published."""

import datetime
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fumehood.engines.catalog import Engine
from fumehood.engines.dates import day_of
from fumehood.engines.facts import AdvisoryRecord, Release, Span
from fumehood.engines.feeds.client import MOST_PAGES, FeedError, Service
from fumehood.engines.feeds.ranges import parse_range, versions_in, without_patched
from fumehood.engines.versions import Version, parse_version

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_RELEASE_TAG = re.compile(r"refs/tags/(?:v|release-)?(\d{1,9}(?:\.\d{1,9}){1,3}(?:-rc\.?\d{1,3})?)")


class Tag(NamedTuple):
    version: Version
    target: dict[str, str]
    """The type and id of the git object that it points at."""


def release_tags(github: Service, engine: Engine) -> list[Tag]:
    """Releases come from tags, as in the shipped data: not every engine makes GitHub releases."""
    tags = [
        Tag(parse_version(match[1]), reference["object"])
        for reference in _pages(github, f"repos/{engine.repositories[0]}/git/matching-refs/tags")
        if (match := _RELEASE_TAG.fullmatch(reference["ref"]))
    ]
    if not tags:  # Else an empty answer would pass for "nothing new".
        raise FeedError(f"GitHub lists no release tag of {engine.repositories[0]}")
    return tags


def dated(github: Service, engine: Engine, tag: Tag) -> Release:
    """Costs one request."""
    objects, name = f"repos/{engine.repositories[0]}/git", tag.target["sha"]
    if tag.target["type"] == "tag":
        annotated, _ = github.ask(f"{objects}/tags/{name}")
        date, commit = annotated["tagger"]["date"], annotated["object"]["sha"]
    else:
        tagged, _ = github.ask(f"{objects}/commits/{name}")
        date, commit = tagged["committer"]["date"], name
    return Release(version=tag.version.text, date=day_of(date), commit=commit)


def advisory_items(github: Service, engine: Engine) -> list[dict[str, Any]]:
    return list(_pages(github, f"repos/{engine.repositories[0]}/security-advisories?per_page=100"))


def advisories(
    items: list[dict[str, Any]], engine: Engine, releases: list[Release]
) -> Iterator[AdvisoryRecord]:
    for item in items:
        # A maintainer's token also shows drafts, which must not end up in a report.
        if item["state"] not in ("published", "withdrawn") or not item["published_at"]:
            continue
        published = day_of(item["published_at"])
        withdrawn = item.get("withdrawn_at")
        if item["state"] == "withdrawn":
            withdrawn = withdrawn or item["updated_at"]
        spans = _spans(engine, item.get("vulnerabilities") or [])
        yield AdvisoryRecord(
            id=item["ghsa_id"],
            aliases=(item["cve_id"],) if item.get("cve_id") else (),
            published=published,
            withdrawn=day_of(withdrawn) if withdrawn else None,
            summary=item["summary"],
            cvss=_score(item),
            affected=tuple(spans or [_cautious_span(item, published, releases)]),
            range_known=bool(spans),
            sources=(item["html_url"],),
        )


def _pages(github: Service, first: str) -> Iterator[dict[str, Any]]:
    url = first
    for _ in range(MOST_PAGES):
        items, following = github.ask(url)
        if not isinstance(items, list):
            raise FeedError("GitHub's answer is not a list")
        yield from items
        if following is None:
            return
        url = following
    raise FeedError(f"GitHub's answer has over {MOST_PAGES} pages, the limit")


def _spans(engine: Engine, vulnerabilities: list[dict[str, Any]]) -> list[Span] | None:
    """The engine's own ranges. Other packages of its repository have other version numbers."""
    own = {"", *engine.names, *(name for _, name in engine.osv_packages), *engine.repositories}
    spans: list[Span] = []
    for entry in vulnerabilities:
        name = ((entry.get("package") or {}).get("name") or "").lower().replace(" ", "-")
        if name not in own and name.removeprefix("github.com/") not in own:
            continue
        parsed = parse_range(entry.get("vulnerable_version_range") or "")
        if parsed is None:
            return None
        patched = versions_in(entry.get("patched_versions") or "")
        spans += without_patched(parsed, patched, engine.series_digits)
    return spans


def _cautious_span(item: dict[str, Any], published: datetime.date, releases: list[Release]) -> Span:
    """Every release up to the advisory's day, or all of them if it names no fix."""
    entries = item.get("vulnerabilities") or []
    fixed = any(versions_in(entry.get("patched_versions") or "") for entry in entries)
    earlier = [parse_version(release.version) for release in releases if release.date <= published]
    return Span(last_affected=max(earlier).text) if fixed and earlier else Span()


def _score(item: dict[str, Any]) -> float | None:
    severities = item.get("cvss_severities") or {}
    for cvss in (severities.get("cvss_v4"), severities.get("cvss_v3"), item.get("cvss")):
        # An advisory with no vector is given the score 0, which is not a score.
        if cvss and cvss.get("vector_string") and cvss.get("score") is not None:
            return float(cvss["score"])
    return None
