"""From a folder, a repository or a URL to the document of its pins."""

import datetime
import statistics
from functools import cache
from itertools import pairwise
from typing import get_args

from fumehood._base.units import format_size
from fumehood.engines.catalog import ENGINES
from fumehood.engines.dates import today
from fumehood.engines.lookup import Knowledge
from fumehood.engines.versions import Version
from fumehood.pins import findings
from fumehood.pins.bump.policy import Policies, is_configuration
from fumehood.pins.mentions import find_mentions
from fumehood.pins.resolve.history import History, ValueSpan
from fumehood.pins.resolve.version import exposures, outdated_on, resolve_version
from fumehood.pins.search import search
from fumehood.pins.source.git import LARGEST_FILE
from fumehood.pins.source.snapshot import Snapshot, open_snapshot, origin_of, without_secret
from fumehood.pins.text.match import File, PinMatch
from fumehood.results.pins import Bump, Period, Pin, PinsDocument, ReleaseRange, Role

MOST_PINS = 500
_MOST_VALUES = 200
_ROLES = get_args(Role)


def scan(source: str, rev: str | None = None, as_of: datetime.date | None = None) -> PinsDocument:
    day = as_of or today()
    knowledge = cache(lambda engine: Knowledge(ENGINES[engine], day))
    with open_snapshot(source, rev, as_of) as snapshot:
        found = search(snapshot)
        matches = sorted(found.pins, key=_order)[:MOST_PINS]
        history = _history(snapshot, matches)
        policies = Policies(snapshot, history, day)
        pins = [
            _pin(
                s, found.files.get(s.file, File(s.file, "")), knowledge(s.engine), history, policies
            )
            for s in matches
        ]
        notes = _notes(snapshot, day, len(found.pins))
    mismatches = [
        warning for file in found.prose for warning in findings.docs_mismatches(file, pins)
    ]
    return PinsDocument(
        source=without_secret(source),
        origin=origin_of(source, snapshot),
        commit=snapshot.commits[0].id if snapshot.commits else None,
        as_of=day,
        pins=pins,
        mentions=[
            mention.model_copy(update={"file": _printable(mention.file)})
            for mention in find_mentions([*found.files.values(), *found.prose], pins)
        ],
        warnings=[
            warning.model_copy(update={"file": _printable(warning.file)})
            for warning in (*mismatches, *found.warnings)
        ],
        releases={pin.engine: knowledge(pin.engine).stable_releases() for pin in pins},
        notes=[_printable(note) for note in notes],
    )


def _order(pin: PinMatch) -> tuple[int, str, str, int]:
    return _ROLES.index(pin.role), pin.engine or "", pin.file, pin.line or 0


def _history(snapshot: Snapshot, matches: list[PinMatch]) -> History | None:
    if not snapshot.repository or not matches:
        return None
    bots = [p for p in snapshot.paths if is_configuration(p) and "/workflows/" not in p]
    paths = [path for pin_match in matches for path in pin_match.files]
    return History(snapshot.repository, snapshot.commits, [*paths, *bots])


def _pin(
    pin_match: PinMatch,
    file: File,
    knowledge: Knowledge,
    history: History | None,
    policies: Policies,
) -> Pin:
    resolved = resolve_version(pin_match, knowledge)
    notes = [pin_match.note, resolved.note]
    past: list[ValueSpan] = []
    if history and not resolved.unbounded and pin_match.form != "computed":
        past = history.trace(pin_match, most=1 if pin_match.role == "test" else _MOST_VALUES)
        if not past or past[0].pin_match.value != pin_match.value:
            past = []
            notes.append("This value is not committed.")
    periods = _periods(past, knowledge)
    since = periods[-1].since if periods else None
    starts = [period.since for period in periods if period.since]
    gaps = [(later - earlier).days for earlier, later in pairwise(starts)]
    bump: Bump = "floating"
    reason = "Each build takes the newest that its source offers."
    if not resolved.unbounded:
        bump, reason = policies.of(pin_match, file, past, outdated_on(resolved.version, knowledge))
    return Pin(
        **dict(resolved.assess(knowledge)),
        file=_printable(pin_match.file),
        line=pin_match.line,
        name=_printable(pin_match.name),
        raw=_printable(pin_match.raw),
        role=pin_match.role or "default",
        resolution=resolved.resolution,
        range=_release_range(resolved.held),
        note=" ".join(filter(None, notes)) or None,
        since=since,
        age_days=(knowledge.as_of - since).days if since and since <= knowledge.as_of else None,
        history=periods,
        usual_gap_days=round(statistics.median(gaps)) if gaps else None,
        bump=bump,
        bump_reason=_printable(reason),
    )


def _release_range(held: tuple[Version, ...]) -> ReleaseRange | None:
    if not held:
        return None
    return ReleaseRange(lowest=held[0].text, highest=held[-1].text, releases=len(held))


def _periods(past: list[ValueSpan], knowledge: Knowledge) -> list[Period]:
    periods: list[Period] = []
    for span in past:
        resolved = resolve_version(span.pin_match, knowledge)
        build = resolved.assess(knowledge)
        since = span.start.date if span.start else None
        until = periods[-1].since if periods else None
        periods.append(
            Period(
                raw=_printable(span.pin_match.raw),
                version=build.version,
                since=since,
                until=until,
                commit=span.start.id if span.start else None,
                file=_printable(span.pin_match.file),
                exposures=exposures(build.advisories, since, until),
            )
        )
    return periods[::-1]


def _notes(snapshot: Snapshot, day: datetime.date, pins: int) -> list[str]:
    notes = []
    if not snapshot.repository:
        notes.append("There is no git history here, so no pin can be dated.")
    elif snapshot.commits[-1].id in snapshot.repository.cut_off:
        notes.append(
            f"The clone is shallow, so a value from {snapshot.commits[-1].date} or before cannot "
            "be dated. Run `git fetch --unshallow`."
        )
    if snapshot.commits and snapshot.commits[0].date > day:
        notes.append(f"The commit is dated {snapshot.commits[0].date}, which is after {day}.")
    if snapshot.unread:
        shown = sorted(snapshot.unread)
        more = f" and {len(shown) - 3} more" if len(shown) > 3 else ""
        notes.append(
            f"Not searched, being missing, unreadable or too large (the limit is "
            f"{format_size(LARGEST_FILE)}): {', '.join(shown[:3])}{more}."
        )
    if pins > MOST_PINS:
        notes.append(f"Only the first {MOST_PINS} of {pins} pins are reported, defaults first.")
    return notes


def _printable(text: str) -> str:
    """A file's name may be any bytes, and JSON holds only Unicode."""
    return text.encode(errors="backslashreplace").decode()
