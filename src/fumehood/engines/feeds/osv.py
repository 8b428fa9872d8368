"""OSV's API, for the engines that are also a package of some ecosystem."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from fumehood.engines.catalog import Engine
from fumehood.engines.dates import day_of
from fumehood.engines.facts import AdvisoryRecord, Span
from fumehood.engines.feeds.client import MOST_PAGES, FeedError, Service
from fumehood.engines.versions import try_version


def advisories(
    osv: Service, engine: Engine, earlier: Iterable[AdvisoryRecord]
) -> Iterator[AdvisoryRecord]:
    listed = {
        item["id"]: item
        for ecosystem, name in engine.osv_packages
        for item in _query(osv, {"package": {"ecosystem": ecosystem, "name": name}})
    }
    # A query leaves withdrawn records out. Only the record itself can say that it is one.
    for record in earlier:
        if record.id not in listed and not record.withdrawn:
            listed[record.id], _ = osv.ask(f"v1/vulns/{quote(record.id, safe='')}")
    for item in listed.values():
        spans = _spans(engine, item)
        yield AdvisoryRecord(
            id=item["id"],
            aliases=tuple(item.get("aliases") or ()),
            published=day_of(item.get("published") or item["modified"]),
            withdrawn=day_of(item["withdrawn"]) if item.get("withdrawn") else None,
            summary=item.get("summary") or item.get("details", "")[:200],
            affected=tuple(spans or [Span()]),
            range_known=bool(spans),
            sources=(f"https://osv.dev/vulnerability/{item['id']}",),
        )


def _query(osv: Service, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for _ in range(MOST_PAGES):
        page, _ = osv.ask("v1/query", query)
        yield from page.get("vulns", [])
        if not page.get("next_page_token"):
            return
        query = {**query, "page_token": page["next_page_token"]}
    raise FeedError(f"OSV's answer has over {MOST_PAGES} pages, the limit")


def _spans(engine: Engine, item: dict[str, Any]) -> list[Span] | None:
    spans: list[Span] = []
    for affected in item.get("affected") or []:
        package = affected.get("package") or {}
        if (package.get("ecosystem"), package.get("name")) not in engine.osv_packages:
            continue
        ranges = [r for r in affected.get("ranges") or [] if r["type"] in ("SEMVER", "ECOSYSTEM")]
        for versions in ranges:
            found = _from_events(versions["events"])
            if found is None:
                return None
            spans += found
        for text in affected.get("versions") or []:
            if (version := try_version(text)) and not any(span.holds(version) for span in spans):
                spans.append(Span(introduced=text, last_affected=text))
    return spans


def _from_events(events: list[dict[str, str]]) -> list[Span] | None:
    """The schema lets events come in any order. A `limit` is left out, which only widens."""
    ordered = []
    for kind, text in (pair for event in events for pair in event.items() if pair[0] != "limit"):
        version = try_version(text)
        if version is None:
            return None
        ordered.append((version, ("fixed", "introduced", "last_affected").index(kind), kind, text))
    spans: list[Span] = []
    start: str | None = None
    for _, _, kind, text in sorted(ordered):
        if kind == "introduced":
            start = start or text
        elif start:
            spans.append(Span(introduced=start, **{kind: text}))
            start = None
    return spans + ([Span(introduced=start)] if start else [])
