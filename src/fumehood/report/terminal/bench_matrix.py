"""The table of probes against backends, laid out for the width that there is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from fumehood.report.terminal.engine import plain
from fumehood.results.bench import BackendInfo, BenchDocument, Result

# verdict: (in full, in a narrow column, style)
VERDICTS = {
    "pass": ("pass", "pass", "green"),
    "fail": ("FAIL", "FAIL", "bold red"),
    "unsupported": ("unsupported", "unsup", "yellow"),
    "inconclusive": ("inconclusive", "?", "bold magenta"),
    "skipped": ("skipped", "-", "dim"),
}
_NARROWEST_WITH_REASONS = 24
_WIDEST_WITH_REASONS = 64
# Counts of verdicts, never a score: one hole is enough, and no two probes weigh the same.
_TOTALS = ("enforced", "no API")


class Layout(NamedTuple):
    split_names: bool
    short: bool
    gap: int


_IN_BANDS = Layout(split_names=True, short=True, gap=2)
# From the easiest to read to the narrowest.
_LAYOUTS = (
    Layout(split_names=False, short=False, gap=2),
    Layout(split_names=True, short=False, gap=2),
    _IN_BANDS,
    Layout(split_names=True, short=True, gap=1),
)


def verdict_word(result: Result, *, control: bool = False, short: bool = False) -> Text:
    full, narrow, style = VERDICTS[result.verdict]
    word = narrow if short else full
    if control and result.verdict == "fail":
        word, style = "fail", "dim"  # As it must, so it should not draw the eye.
    return Text(word + "*" * result.no_api + "~" * result.unstable, style)


def label(backend: BackendInfo) -> list[str]:
    """The name, and what must always be read with it."""
    notes = [backend.profile] * (backend.profile != "default") + ["stand-in"] * backend.stand_in
    return [backend.name, *notes]


class Matrix:
    def __init__(self, document: BenchDocument, width: int) -> None:
        self._probes = document.probes
        self._columns = [backend for backend in document.backends if not backend.skipped]
        self._cells = {(r.backend, r.profile, r.probe): r for r in document.results}
        self._first = max(map(cell_len, [*(probe.id for probe in self._probes), *_TOTALS]))
        self._room = width - self._first
        quiet = [c for c in self._columns if all(r.verdict == "pass" for r in self._results(c))]
        spare = self._room - self._needs(quiet, _LAYOUTS[0])
        self._share = spare // max(len(self._columns) - len(quiet), 1) - _LAYOUTS[0].gap
        self.holds_reasons = self._share >= _NARROWEST_WITH_REASONS
        """Each reason stands in its cell. Otherwise the caller lists them below."""
        fitting = (each for each in _LAYOUTS if self._needs(self._columns, each) <= self._room)
        self.layout = next(fitting, _IN_BANDS)

    def tables(self) -> Iterator[Table]:
        """One table, or where even short words do not fit, as few as will do."""
        band: list[BackendInfo] = []
        for column in self._columns:
            if band and self._needs([*band, column], self.layout) > self._room:
                yield self._table(band)
                band = []
            band.append(column)
        if band:
            yield self._table(band)

    def _needs(self, columns: Sequence[BackendInfo], layout: Layout) -> int:
        return sum(self._width(column, layout) + layout.gap for column in columns)

    def _width(self, column: BackendInfo, layout: Layout) -> int:
        words = [verdict_word(each, short=layout.short).plain for each in self._results(column)]
        return max(map(cell_len, [*words, *self._heading(column, layout), *self._totals(column)]))

    def _results(self, column: BackendInfo) -> list[Result]:
        keys = ((column.name, column.profile, probe.id) for probe in self._probes)
        return [self._cells[key] for key in keys if key in self._cells]

    def _heading(self, column: BackendInfo, layout: Layout) -> list[str]:
        name, *notes = (plain(word).plain for word in label(column))
        first, dash, rest = name.partition("-")
        lines = [first, dash + rest] if layout.split_names and rest else [name]
        return [*lines, *notes, *["bare"] * column.control]

    def _totals(self, column: BackendInfo) -> list[str]:
        containment = {probe.id for probe in self._probes if probe.containment}
        ran = [each for each in self._results(column) if each.probe in containment]
        passes = Counter(result.no_api for result in ran if result.verdict == "pass")
        return [str(passes[False]) if ran else "", str(passes[True] or "")]

    def _table(self, columns: Sequence[BackendInfo]) -> Table:
        gap = self.layout.gap
        table = Table(
            box=box.HORIZONTALS, show_edge=False, padding=(0, 0, 0, gap - 1), pad_edge=False
        )
        headings = [self._heading(column, self.layout) for column in columns]
        # rich sets headings on the bottom line, which would scatter the names, so each is padded.
        below = max(map(len, headings)) - 1
        table.add_column(Text("probe" + "\n " * below), no_wrap=True, vertical="top")
        widest = min(self._share, _WIDEST_WITH_REASONS) if self.holds_reasons else None
        for name, *rest in headings:
            heading = Text("\n").join([Text(name), *(Text(line, "not bold") for line in rest)])
            table.add_column(
                heading + "\n " * (below - len(rest)), max_width=widest, overflow="fold"
            )
        for probe in self._probes:
            table.add_row(plain(probe.id), *(self._cell(column, probe.id) for column in columns))
        if sum(probe.containment for probe in self._probes) > 1:
            table.add_section()
            totals = zip(*map(self._totals, columns), strict=True)
            for title, counts in zip(_TOTALS, totals, strict=True):
                if any(counts):
                    table.add_row(title, *counts)
        return table

    def _cell(self, column: BackendInfo, probe: str) -> Text:
        result = self._cells.get((column.name, column.profile, probe))
        if result is None:
            return Text()
        word = verdict_word(result, control=column.control, short=self.layout.short)
        if self.holds_reasons and result.verdict != "pass":
            return Text.assemble(word, "\n", plain(result.reason, "dim"))
        return word
