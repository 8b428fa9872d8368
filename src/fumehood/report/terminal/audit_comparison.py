"""Several audits side by side, for a terminal."""

from collections.abc import Callable, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from fumehood.report.terminal.audit import (
    KERNELS,
    engine_of,
    qualifications_view,
    spaced,
    tally,
    threads_of,
    title_of,
    verdict,
    ways_of,
    yes_or_no,
)
from fumehood.report.terminal.engine import plain
from fumehood.results.audit import AuditDocument, Identifier, Primitive

Cells = dict[str, Text]

_LABEL_WIDTH = 28
_COLUMN_WIDTH = 17
_UNTESTABLE = verdict("inconclusive")


def comparison_view(audits: Sequence[AuditDocument], width: int) -> RenderableType:
    """As many tables as it takes to keep each column readable, then each sandbox's findings."""
    fit = max(2, (width - _LABEL_WIDTH) // _COLUMN_WIDTH)
    parts: list[RenderableType] = [
        _table(audits[start : start + fit]) for start in range(0, len(audits), fit)
    ]
    parts[:0] = [plain(note) for note in dict.fromkeys(n for a in audits for n in a.notes)]
    parts.append(plain("Rows that this host cannot test for any sandbox are left out.", "dim"))
    parts += [qualifications_view(title_of(each), each.qualifications) for each in audits]
    return spaced(parts)


def _table(audits: Sequence[AuditDocument]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column(no_wrap=True)
    for audit in audits:
        name = Text.assemble(plain(title_of(audit)), "\n", plain(audit.profile, "dim"))
        table.add_column(name, overflow="fold")
    for title, section in _SECTIONS.items():
        columns = [section(audit) for audit in audits]
        table.add_row(Text(title, "bold"))
        for label in columns[0]:
            row = [cells.get(label, Text()) for cells in columns]
            if any(cell is not _UNTESTABLE for cell in row):
                table.add_row(plain(f"  {label}"), *row)
    return table


def _runtime(audit: AuditDocument) -> Cells:
    runtime = audit.runtime
    cells = {
        "engine": plain(engine_of(audit)),
        "class": plain(runtime.engine_class or "not known"),
        "kernel": plain(KERNELS[runtime.kernel]),
        "privileged": plain(yes_or_no(runtime.privileged), "red" if runtime.privileged else ""),
    }
    if runtime.claim:
        cells[f"claim: {runtime.claim.claimed}"] = verdict(runtime.claim.verdict)
    return cells


def _build(audit: AuditDocument) -> Cells:
    build = audit.build
    behind = build.releases_behind
    still_open = sum(advisory.status == "open" for advisory in build.advisories)
    at_least = f"{still_open} or more" if still_open else "not known"
    return {
        "version": plain(build.version or "not known"),
        "releases behind": plain("not known" if behind is None else behind),
        "open advisories": plain(at_least if build.not_known else still_open),
        "standing": verdict(build.standing),
        "data from": plain(getattr(build, "data_date", "none")),
        "host's kernel": plain(
            build.host_kernel.version or "not known" if build.host_kernel else "-"
        ),
    }


def _wall(audit: AuditDocument) -> Cells:
    cells = {"filtered threads": plain(threads_of(audit))}
    for layer in audit.wall.layers:
        opt_in = " (opt-in)" if layer.availability == "opt-in" else ""
        cells[layer.id] = Text.assemble(verdict(layer.state), opt_in)
    return cells


def _exposure(audit: AuditDocument) -> Cells:
    def rows(found: Sequence[Identifier | Primitive]) -> Cells:
        return {
            f" {row.id}": _UNTESTABLE if row.untestable else verdict(row.verdict) for row in found
        }

    held = audit.capabilities
    open_ = [each.name for each in audit.shared or [] if each.undecided]
    return {
        "egress": verdict(audit.egress.verdict),
        "link-local routed": plain(yes_or_no(audit.egress.link_local_routed)),
        "leaks": plain(tally(audit.identifiers, "leak").removesuffix(" decided")),
        **rows(audit.identifiers),
        "reachable primitives": plain(
            tally(audit.primitives, "reachable").removesuffix(" decided")
        ),
        **rows(audit.primitives),
        "capabilities": plain("not known" if held is None else ", ".join(held) or "none"),
        "known ways to the host": plain(ways_of(audit)),
        "shared, and open": plain(
            "not known" if audit.shared is None else ", ".join(open_) or "none"
        ),
    }


def _qualifications(audit: AuditDocument) -> Cells:
    return {each.id: verdict(each.verdict) for each in audit.qualifications}


_SECTIONS: dict[str, Callable[[AuditDocument], Cells]] = {
    "1. The real runtime": _runtime,
    "2. The build": _build,
    "3. The second wall": _wall,
    "4. Exposure": _exposure,
    "Qualifications": _qualifications,
}
