"""Lays out a pin against upstream's releases: time to the right, newer versions upward.

Positions are percentages, so that the chart fits any width and its labels keep their size.
"""

import datetime
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from fumehood.engines.catalog import try_engine
from fumehood.engines.lookup import Knowledge
from fumehood.engines.versions import Version, try_version
from fumehood.results.pins import Exposure, Pin, UpstreamRelease

_SHORTEST_DAYS, _USUAL_DAYS = 365, 3 * 365
_LEAD_IN = 0.06
_TOP, _BOTTOM = 10, 90
_ROOM_FOR_LABEL = 11
_MOST_TICKS = 7

Scale = Callable[[datetime.date], float]


class Spot(NamedTuple):
    x: float
    y: float
    label: str


class Window(NamedTuple):
    x: float
    width: float
    exposure: Exposure
    summary: str


class Band(NamedTuple):
    """A time of exposure to any number of advisories. Bands never overlap others of a status."""

    x: float
    width: float
    status: str


class Chart(NamedTuple):
    upstream: str
    """An SVG path, as is `pinned`."""
    pinned: str
    releases: list[Spot]
    labels: list[Spot]
    """The pinned versions that have room for a label, and always the last."""
    newest: Spot | None
    windows: list[Window]
    bands: list[Band]
    ticks: list[tuple[float, str]]
    data_ends: float | None


class _Step(NamedTuple):
    day: datetime.date
    version: Version | None


def chart(pin: Pin, releases: list[UpstreamRelease]) -> Chart:
    start, end = _span(pin), pin.as_of

    def x(day: datetime.date) -> float:
        return round(100 * min(max((day - start).days / max((end - start).days, 1), 0), 1), 2)

    released = [_Step(each.date, try_version(each.version)) for each in releases]
    released = sorted(step for step in released if step.version and step.day <= end)
    upstream = _from(start, list(_records(released)))
    pinned = _from(start, _pinned(pin))
    shown = [step for step in released if step.day >= start]
    ladder = sorted({step.version for step in [*upstream, *pinned, *shown] if step.version})

    def spot(step: _Step) -> Spot | None:
        if step.version is None:
            return None
        height = bisect_left(ladder, step.version) / max(len(ladder) - 1, 1)
        return Spot(x(step.day), round(_BOTTOM - (_BOTTOM - _TOP) * height, 2), step.version.text)

    known_to = (x(max([pin.data_date, *(step.day for step in released)])), None)
    pinned_spots = [(x(step.day), spot(step)) for step in pinned]
    windows = list(_windows(pin, start, x))
    return Chart(
        upstream=_stairs([*((x(step.day), spot(step)) for step in upstream), known_to]),
        pinned=_stairs(pinned_spots),
        releases=[
            found._replace(label=f"{found.label}, {step.day}")
            for step in shown
            if (found := spot(step))
        ],
        labels=_labels(pinned_spots),
        newest=spot(upstream[-1]) if upstream else None,
        windows=windows,
        bands=_bands(windows),
        ticks=[(x(day), label) for day, label in _ticks(start, end)],
        data_ends=x(pin.data_date) if pin.data_date < end else None,
    )


def shipped_releases(pins: list[Pin]) -> dict[str, list[UpstreamRelease]]:
    """An audit saves its pins without the releases, so they come from today's data."""
    names = {pin.engine for pin in pins}
    return {name: Knowledge(each).stable_releases() for name in names if (each := try_engine(name))}


def _span(pin: Pin) -> datetime.date:
    """The first day shown. The present value is always there whole, however old it is."""
    ages = [(pin.as_of - period.since).days for period in pin.history if period.since]
    days = max(min(max(ages, default=0), _USUAL_DAYS), *ages[-1:], _SHORTEST_DAYS)
    return datetime.date.fromordinal(max(1, pin.as_of.toordinal() - int(days * (1 + _LEAD_IN))))


def _records(released: list[_Step]) -> Iterator[_Step]:
    """The releases that were the highest so far, which a backport is not."""
    highest = None
    for step in released:
        if step.version and (highest is None or step.version > highest):
            highest = step.version
            yield step


def _pinned(pin: Pin) -> list[_Step]:
    steps: list[_Step] = []
    for period in pin.history:
        version = try_version(period.version or "")
        if period.since and (not steps or steps[-1].version != version):
            steps.append(_Step(period.since, version))
    return steps


def _from(start: datetime.date, steps: list[_Step]) -> list[_Step]:
    """The steps from `start` on, with the one that was in force on that day."""
    earlier = [step for step in steps if step.day <= start]
    return earlier[-1:] + [step for step in steps if step.day > start]


def _stairs(spots: list[tuple[float, Spot | None]]) -> str:
    """A gap is left where the version is not known."""
    path, drawing = [], False
    for left, spot in spots:
        path += [f"H{left}"] * drawing
        if spot:
            path.append(f"V{spot.y}" if drawing else f"M{left} {spot.y}")
        drawing = spot is not None
    return "".join(path + ["H100"] * drawing)


def _labels(spots: list[tuple[float, Spot | None]]) -> list[Spot]:
    earlier = [
        spot
        for (left, spot), (right, _) in pairwise(spots)
        if spot and right - left >= _ROOM_FOR_LABEL
    ]
    return earlier + [spot._replace(x=100) for _, spot in spots[-1:] if spot]


def _windows(pin: Pin, start: datetime.date, x: Scale) -> Iterator[Window]:
    merged: list[Exposure] = []
    for exposure in (each for period in pin.history for each in period.exposures):
        for index, last in enumerate(merged):
            if (last.id, last.status, last.end) == (exposure.id, exposure.status, exposure.start):
                merged[index] = last.model_copy(update={"end": exposure.end})
                break
        else:
            merged.append(exposure)
    engine = try_engine(pin.engine)
    # Results describe only the advisories of the present value. The past ones are in our data.
    summaries = {each.id: each.summary for each in (Knowledge(engine).advisories if engine else [])}
    summaries |= {each.id: each.summary for each in pin.advisories}
    for exposure in merged:
        end = exposure.end or pin.as_of
        if end >= start:
            width = round(x(end) - x(exposure.start), 2)
            yield Window(x(exposure.start), width, exposure, summaries.get(exposure.id, ""))


def _bands(windows: list[Window]) -> list[Band]:
    """Shading is drawn once, since layers of it would add up and hide the lines."""
    bands: list[Band] = []
    spans = (
        ("open" if w.exposure.status == "open" else "conditional", w.x, w.width) for w in windows
    )
    for status, x, width in sorted(spans):
        if bands and (last := bands[-1]).status == status and x <= last.x + last.width:
            bands[-1] = last._replace(width=round(max(last.width, x + width - last.x), 2))
        else:
            bands.append(Band(x, width, status))
    return bands


def _ticks(start: datetime.date, end: datetime.date) -> Iterator[tuple[datetime.date, str]]:
    first, last = start.year * 12 + start.month, end.year * 12 + end.month - 1
    step = next((n for n in (3, 6, 12) if (last - first) / n < _MOST_TICKS - 1), 0)
    step = step or 12 * ((last - first) // (12 * (_MOST_TICKS - 1)) + 1)
    for month in range(first + -first % step, last + 1, step):
        day = datetime.date(month // 12, month % 12 + 1, 1)
        yield day, f"{day:%b}" if day.month > 1 else str(day.year)
