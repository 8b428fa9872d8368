"""A benchmark's results, for a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from fumehood.bench import scorecard_view
from fumehood.report import harm
from fumehood.report.terminal.bench_matrix import VERDICTS, Matrix, label, verdict_word
from fumehood.report.terminal.engine import grid, indented, plain
from fumehood.results.bench import BackendInfo, BenchDocument, Result, Samples

_WIDEST_LABEL = 30
_MEANINGS = {
    "unsupported": "no such setting, and the guest was not stopped",
    "inconclusive": "the harness could not tell",
    "skipped": "not run",
}


def show(document: BenchDocument, console: Console) -> None:
    matrix = Matrix(document, console.width)
    parts: list[RenderableType | None] = [_title(document), *matrix.tables()]
    parts.append(_legend(document, short=matrix.layout.short))
    if not matrix.holds_reasons:
        parts += _reasons(document)
    parts += [_fixes(document), _timings(document), _skipped(document), _not_run(document)]
    for number, part in enumerate(filter(None, parts)):
        if number:
            console.print()
        console.print(part)
    if document.scorecard:
        scorecard_view.show(document.scorecard, console)


def _title(document: BenchDocument) -> Text:
    host = document.host
    facts = f"{document.date:%Y-%m-%d %H:%M %Z}, {host.system} {host.kernel} {host.architecture}"
    title = Text.assemble(("What each sandbox contains", "bold"), plain(f"  {facts}", "dim"))
    if not document.complete:
        title.append("\nThe run was interrupted. An empty cell was not measured.", "yellow")
    return title


def _legend(document: BenchDocument, *, short: bool) -> RenderableType | None:
    ran = {(each.name, each.profile) for each in document.backends if not each.skipped}
    results = [each for each in document.results if (each.backend, each.profile) in ran]
    rows = []
    if any(result.no_api for result in results):
        rows.append(
            [Text("pass*", "green"), _note("the guest's runtime has no API to try it with")]
        )
    for verdict, meaning in _MEANINGS.items():
        full, narrow, style = VERDICTS[verdict]
        if any(result.verdict == verdict for result in results):
            word, note = (narrow, f"{full}: {meaning}") if short else (full, meaning)
            rows.append([Text(word, style), _note(note)])
    if any(result.unstable for result in results):
        rows.append([Text("~"), _note("unstable: the rounds disagree, and this is the worst")])
    if any(backend.control and not backend.skipped for backend in document.backends):
        rows.append([Text("bare"), _note("a control with no sandbox, which has to fail")])
    if any(backend.stand_in for backend in document.backends):
        rows.append([Text("stand-in"), _note("a local imitation, and not the vendor's service")])
    return grid(rows, max_width=_WIDEST_LABEL) if rows else None


def _reasons(document: BenchDocument) -> Iterator[RenderableType]:
    """For each sandbox, then for all the controls at once, why each cell is not a pass."""
    ran = [backend for backend in document.backends if not backend.skipped]
    width = max((len(probe.id) for probe in document.probes), default=0)
    for backend in ran:
        results = _not_passed(document, backend)
        if results and not backend.control:
            rows = [
                [plain(probes.ljust(width)), verdict_word(result), plain(result.reason)]
                for probes, result in _merged(results)
            ]
            yield _section(_name(backend), rows)
    shared: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    controls = [backend for backend in ran if backend.control]
    for result in (each for backend in controls for each in _not_passed(document, backend)):
        if result.verdict != "skipped":
            shared[result.probe, result.verdict, result.reason].append(result)
    order = [probe.id for probe in document.probes]
    rows = []
    for key in sorted(shared, key=lambda key: order.index(key[0])):
        alone = sum(other[0] == key[0] for other in shared) == 1
        who = "" if alone else ", ".join(result.backend for result in shared[key]) + ": "
        word = verdict_word(shared[key][0], control=True)
        rows.append([plain(key[0].ljust(width), "dim"), word, plain(who + key[2], "dim")])
    if rows:
        names = ", ".join(backend.name for backend in controls)
        yield _section(Text.assemble(plain(names, "bold"), _note("  no sandbox")), rows)


def _fixes(document: BenchDocument) -> RenderableType | None:
    """Most harmful first. Advice that is the same for several sandboxes is given once."""
    advice: dict[tuple[str, str], list[str]] = defaultdict(list)
    for backend in (each for each in document.backends if not each.control):
        for result in _not_passed(document, backend):
            if result.fix:
                fix = result.fix.replace(f"{backend.name} has no setting", "It has no setting")
                advice[result.probe, fix].append(" ".join(label(backend)))
    rows = [
        [plain(probe), Text.assemble(plain(", ".join(names), "bold"), plain(f": {fix}"))]
        for (probe, fix), names in sorted(advice.items(), key=lambda each: harm.rank(each[0][0]))
    ]
    return _section(Text("What to change", "bold"), rows) if rows else None


def _not_passed(document: BenchDocument, backend: BackendInfo) -> list[Result]:
    listed = {probe.id for probe in document.probes}
    return [
        result
        for result in document.results
        if (result.backend, result.profile) == (backend.name, backend.profile)
        and result.verdict != "pass"
        and result.probe in listed
    ]


def _merged(results: Sequence[Result]) -> Iterator[tuple[str, Result]]:
    """A sandbox that did not start has one reason for many probes, which is said once."""
    alike: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        alike[result.verdict, result.reason].append(result)
    for group in alike.values():
        if len(group) > 3:
            yield f"{len(group)} probes", group[0]
        else:
            yield from ((result.probe, result) for result in group)


def _timings(document: BenchDocument) -> RenderableType | None:
    backends = {(backend.name, backend.profile): backend for backend in document.backends}
    timings = [each for each in document.timings if (each.backend, each.profile) in backends]
    if not timings:
        return None
    further = any(timing.further_run for timing in timings)
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    table.add_column(overflow="fold")
    headings = ["cold", "second", "p95", "n"] + ["further", "p95", "n"] * further
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("engine", overflow="fold")
    for timing in timings:
        backend = backends[timing.backend, timing.profile]
        cells = _figures(timing.cold_start)[:1] + _figures(timing.second_start)
        cells += _figures(timing.further_run) * further
        table.add_row(plain(" ".join(label(backend))), *cells, _note(_engine(backend)))
    note = "  the first sandbox, later ones (median)" + ", a run in a live one" * further
    return Group(Text.assemble(("Start-up, in ms", "bold"), _note(note)), table)


def _figures(samples: Samples | None) -> list[Text]:
    if samples is None:
        return [Text()] * 3
    median, p95 = (f"{ms:.{1 if ms < 10 else 0}f}" for ms in (samples.median_ms, samples.p95_ms))
    return [Text(median), _note(p95), _note(str(samples.count))]


def _skipped(document: BenchDocument) -> RenderableType | None:
    reasons = {backend.name: backend.skipped for backend in document.backends if backend.skipped}
    rows = [[plain(name), plain(reason)] for name, reason in reasons.items()]
    return _section(Text("Skipped", "bold"), rows) if rows else None


def _not_run(document: BenchDocument) -> RenderableType | None:
    if not document.not_run:
        return None
    advice = _note("  use --backend NAME, or --all for every local one")
    rows = [[plain(name), _note(reason)] for name, reason in document.not_run.items()]
    return _section(Text.assemble(("Run only when named", "bold"), advice), rows)


def _name(backend: BackendInfo) -> Text:
    return Text.assemble(plain(" ".join(label(backend)), "bold"), _note(f"  {backend.summary}"))


def _engine(backend: BackendInfo) -> str:
    return " ".join(filter(None, [backend.engine, backend.engine_version]))


def _note(text: str) -> Text:
    return plain(text, "dim")


def _section(title: Text, rows: Sequence[Sequence[Text]]) -> RenderableType:
    return Group(title, indented(grid(rows, max_width=_WIDEST_LABEL)))
