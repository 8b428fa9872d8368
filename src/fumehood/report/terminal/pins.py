"""A repository's pins, for a terminal."""

from itertools import groupby, islice

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fumehood.report.terminal.engine import (
    Row,
    advisory_rows,
    card,
    counted,
    data_row,
    grid,
    heading,
    indented,
    plain,
    version_rows,
)
from fumehood.results.pins import Finding, Mention, Period, Pin, PinsDocument

_MOST_EARLIER = 4
_MOST_LISTED = 12
_MOST_MENTIONS = 4
_MOST_TESTS = 3


def pins_view(document: PinsDocument) -> RenderableType:
    commit = f" at {document.commit[:12]}" if document.commit else ""
    parts: list[RenderableType] = [
        plain(f"{document.source}{commit}, as of {document.as_of}", "dim")
    ]
    defaults = [pin for pin in document.pins if pin.role == "default"]
    others = [pin for pin in document.pins if pin.role != "default"]
    tests = [pin for pin in others if pin.role == "test"]
    listed = [pin for pin in others if pin.role != "test"] + tests[:_MOST_TESTS]
    for pin in defaults:
        parts += ["", pin_view(pin)]
    if not defaults:
        found = "No default pin was" if others else "No engine pin was"
        parts += ["", plain(f"{found} found. That does not show that no engine is used.")]
    if document.mentions:
        title = Text("In use, with no default pin: the version is not known", "bold yellow")
        parts += ["", title, _mentions(document.mentions)]
    if others:
        parts += ["", Text("Other pins", "bold"), _others(listed, len(others))]
    if document.warnings:
        parts += ["", Text("Warnings", "bold yellow"), _warnings(document.warnings)]
    for note in document.notes:
        parts += ["", plain(note, "yellow")]
    return Group(*parts)


def pin_view(pin: Pin) -> RenderableType:
    rows: list[Row] = [
        ("pinned at", plain(pin.place)),
        ("value", plain(f"{pin.name} = {pin.raw}")),
    ]
    if pin.note:
        rows.append(("note", plain(pin.note)))
    if pin.bump != "floating":
        rows.append(("since", plain(_since(pin))))
    if earlier := pin.history[:-1][::-1]:
        shown = [f"{_label(p)} ({p.since or 'undated'})" for p in earlier]
        more = f", and {len(shown) - _MOST_EARLIER} more" if len(shown) > _MOST_EARLIER else ""
        gap = pin.usual_gap_days
        usual = "" if gap is None else f"; usually {counted(gap, 'day')} between bumps"
        rows.append(("before", plain(", ".join(shown[:_MOST_EARLIER]) + more + usual)))
    rows.append(("bump", Text.assemble(plain(pin.bump, "bold"), plain(f": {pin.bump_reason}"))))
    if pin.range:
        held = f"{pin.range.lowest} to {pin.range.highest}"
        rows.append(
            ("range", plain(f"{held}, {counted(pin.range.releases, 'release')} in the data"))
        )
    rows += [*version_rows(pin), *advisory_rows(pin), data_row(pin)]
    detail = pin.role if pin.resolution == "exact" else f"{pin.role}, {pin.resolution}"
    return card(heading(pin, detail), rows)


def _label(period: Period) -> str:
    """A commit is shown as its version, but a fork's suffix tells its builds apart."""
    is_commit = period.version and period.version not in period.raw
    return str(period.version) if is_commit else period.raw[:32]


def _since(pin: Pin) -> str:
    if pin.since is None:
        return "not known"
    age = "" if pin.age_days is None else f", {counted(pin.age_days, 'day')}"
    commit = pin.history[-1].commit if pin.history else None
    return f"{pin.since}{age}" + (f" (commit {commit[:12]})" if commit else "")


def _others(pins: list[Pin], count: int) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("role", "engine", "version", "behind"):
        table.add_column(title, no_wrap=True)
    table.add_column("where", overflow="fold")
    for pin in pins[:_MOST_LISTED]:
        behind = "?" if pin.releases_behind is None else pin.releases_behind
        cells = (pin.role, pin.engine, pin.version or pin.resolution, behind, pin.place)
        table.add_row(*map(plain, cells))
    return _listing([table], count - table.row_count)


def _mentions(mentions: list[Mention]) -> RenderableType:
    rows = [
        (plain(engine), plain(f"{each.file}:{each.line}  ") + plain(each.text, "dim"))
        for engine, group in groupby(mentions, key=lambda mention: mention.engine)
        for each in islice(group, _MOST_MENTIONS)
    ]
    return _listing([grid(rows, style="bold")], len(mentions) - len(rows))


def _warnings(warnings: list[Finding]) -> RenderableType:
    lines = [
        Text.assemble(plain(f"{w.file}:{w.line}", "bold"), plain(f": {w.message}"), overflow="fold")
        for w in warnings[:_MOST_LISTED]
    ]
    return _listing([*lines], len(warnings) - len(lines))


def _listing(parts: list[RenderableType], left_out: int) -> RenderableType:
    if left_out:
        parts.append(Text(f"and {left_out} more, which --json lists", "dim"))
    return indented(Group(*parts))
