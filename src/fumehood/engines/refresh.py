"""Brings an engine's releases and advisories from upstream into the user's cache."""

import datetime
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from fumehood._base.errors import FumehoodError
from fumehood.engines import store
from fumehood.engines.catalog import Engine
from fumehood.engines.dates import today
from fumehood.engines.facts import AdvisoryRecord, Refreshed
from fumehood.engines.feeds import github, osv
from fumehood.engines.feeds.client import FeedError, Service
from fumehood.engines.versions import parse_version


@dataclass(frozen=True)
class Feeds:
    github: Service
    osv: Service


@dataclass(frozen=True)
class Gain:
    """What one refresh added to what was known."""

    releases: int
    advisories: int
    withdrawn: int


@contextmanager
def open_feeds(wait: Callable[[float], None] = time.sleep) -> Iterator[Feeds]:
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise FumehoodError("GITHUB_TOKEN holds characters that no token has")
    headers = github.HEADERS | ({"Authorization": f"Bearer {token}"} if token else {})
    advice = "" if token else " Set GITHUB_TOKEN for a higher one, or run this again then."
    github_url = os.environ.get("FUMEHOOD_GITHUB_API") or "https://api.github.com"
    osv_url = os.environ.get("FUMEHOOD_OSV_API") or "https://api.osv.dev"
    with (
        closing(Service("GitHub", github_url, headers, advice=advice, wait=wait)) as first,
        closing(Service("OSV", osv_url, {}, wait=wait)) as second,
    ):
        yield Feeds(first, second)


def stalest_first(engines: Collection[Engine]) -> list[Engine]:
    """So that a run which a rate limit cut short is taken up where it stopped."""
    dates = {engine: old.date for engine in engines if (old := _cached(engine))}
    return sorted(engines, key=lambda engine: dates.get(engine, datetime.date.min))


def refresh(engine: Engine, feeds: Feeds) -> Gain:
    """All or nothing: the cache is replaced in one step, after every feed has answered."""
    shipped, old = store.load_shipped(engine), _cached(engine) or Refreshed(date=today())
    before = store.merged(engine, shipped, old)
    known = {parse_version(release.version) for release in before.releases}
    try:
        releases = list(github.new_releases(feeds.github, engine, known))
        everything = [*before.releases, *releases]
        published = (
            github.advisories(feeds.github, engine, everything) if engine.github_advisories else ()
        )
        new = Refreshed(
            date=today(),
            releases=(*old.releases, *releases),
            github=_updated(old.github, published),
            osv=_updated(old.osv, osv.advisories(feeds.osv, engine, old.osv)),
        )
        after = store.merged(engine, shipped, new)
        store.save_refreshed(engine, new)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise FeedError(f"a feed's answer is not as its API describes ({problem})") from None
    had = {name for record in before.advisories for name in record.ids}
    stood = {name for record in before.advisories if not record.withdrawn for name in record.ids}
    return Gain(
        releases=len(releases),
        advisories=sum(not r.withdrawn and not r.ids & had for r in after.advisories),
        withdrawn=sum(bool(r.withdrawn and r.ids & stood) for r in after.advisories),
    )


def _cached(engine: Engine) -> Refreshed | None:
    try:
        return store.load_refreshed(engine)
    except store.DamagedCache:
        return None


def _updated(
    old: Iterable[AdvisoryRecord], new: Iterable[AdvisoryRecord]
) -> tuple[AdvisoryRecord, ...]:
    """A record that a feed no longer lists is kept: only a withdrawal ends an advisory."""
    return tuple({record.id: record for record in (*old, *new)}.values())
