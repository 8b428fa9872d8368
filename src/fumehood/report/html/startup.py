"""Lays out start-up times on a log scale. Positions are percentages of the chart's width."""

import datetime
import math
from typing import NamedTuple

from fumehood.report.collection import Collection, Sandbox
from fumehood.results.bench import Samples

_SHORTEST_MS, _LONGEST_MS = 1e-3, 1e8


class Point(NamedTuple):
    samples: Samples
    at: float


class Row(NamedTuple):
    sandbox: Sandbox
    points: dict[str, Point]
    """By `cold`, `second` and `further`, for those that were measured."""


class Chart(NamedTuple):
    date: datetime.datetime
    ticks: list[tuple[float, str]]
    rows: list[Row]


def charts(results: Collection) -> list[Chart]:
    """One for each run, since only figures from the same run can be compared."""
    made = []
    for run in results.runs:
        measured = [
            (sandbox, figures)
            for sandbox, timing in results.timings(run)
            if (figures := _usable(timing.cold_start, timing.second_start, timing.further_run))
        ]
        if measured:
            made.append(_chart(run.document.date, measured))
    return made


def _usable(*figures: Samples | None) -> dict[str, Samples]:
    return {
        name: samples
        for name, samples in zip(("cold", "second", "further"), figures, strict=True)
        if samples and _SHORTEST_MS <= samples.median_ms <= _LONGEST_MS
    }


def _chart(date: datetime.datetime, measured: list[tuple[Sandbox, dict[str, Samples]]]) -> Chart:
    powers = [math.log10(each.median_ms) for _, figures in measured for each in figures.values()]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)

    def at(ms: float) -> float:
        return round(100 * (math.log10(ms) - low) / (high - low), 2)

    def order(row: Row) -> tuple[bool, float]:
        typical = row.points.get("second") or next(iter(row.points.values()))
        return row.sandbox.control, typical.at

    rows = [
        Row(sandbox, {name: Point(each, at(each.median_ms)) for name, each in figures.items()})
        for sandbox, figures in measured
    ]
    decades = [10.0**power for power in range(low, high + 1)]
    ticks = [(at(ms), f"{ms / 1000:g} s" if ms >= 1000 else f"{ms:g} ms") for ms in decades]
    return Chart(date, ticks, sorted(rows, key=order))
