"""One audit, for a terminal: the four answers, then the four qualifications."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fumehood.report.terminal.engine import Row, build_view, card, counted, grid, indented, plain
from fumehood.results.audit import AuditDocument, Identifier, Layer, Primitive, Qualification
from fumehood.results.engine import Build

_STYLES = {
    word: style
    for style, words in {
        "red": "leak reachable open routed unmet off contradicted affected",
        "yellow": "inconclusive undecided partly partial inherited maybe-affected not-known",
        "green": "on met closed confirmed blocked absent virtualized unreadable",
        "dim": "unknown opaque",
    }.items()
    for word in words.split()
}
KERNELS = {
    "host": "the host's",
    "userspace": "in user space",
    "guest": "the guest's own",
    "none": "none",
    None: "not known",
}
_STYLES |= {"way to host": "bold red", "not seen": "yellow"}
_STANDINGS = {
    "way": "way to host",
    "open": "open",
    "meant": "meant",
    "minor": "minor",
    "expected": "expected",
}
_MOST_PROCESSES = 8
_MOST_NAMES = 24


def verdict(word: str, detail: str = "") -> Text:
    return Text.assemble(plain(word, _STYLES.get(word, "")), plain(f"  {detail}" if detail else ""))


def yes_or_no(value: bool | None) -> str:
    return {True: "yes", False: "no", None: "not known"}[value]


def title_of(audit: AuditDocument) -> str:
    return audit.backend + (" (a stand-in, not the vendor's)" if audit.stand_in else "")


def engine_of(audit: AuditDocument) -> str:
    return audit.runtime.engine or ("none" if audit.runtime.engine_class == "none" else "not known")


def threads_of(audit: AuditDocument) -> str:
    wall = audit.wall
    known = wall.threads is not None and wall.filtered_threads is not None
    return f"{wall.filtered_threads} of {wall.threads}" if known else "not known"


def audit_view(audit: AuditDocument) -> RenderableType:
    head = f"Audit of {title_of(audit)}, {audit.profile} profile, {audit.date:%Y-%m-%d}"
    parts: list[RenderableType] = [Group(plain(head, "bold"), plain(audit.command or "", "dim"))]
    parts += [plain(note, "yellow" if audit.enclosed_by else "") for note in audit.notes]
    parts += [_runtime(audit), _build(audit), _wall(audit), _exposure(audit)]
    parts.append(qualifications_view("Qualifications, each read on its own", audit.qualifications))
    return spaced(parts)


def spaced(parts: Sequence[RenderableType]) -> RenderableType:
    return Group(*(each for part in parts for each in (Text(), part)))


def _hanging(*cells: Text, width: int | None = None) -> Table:
    """A label, and a text that wraps beside it."""
    return grid([cells], gap=1, width=width)


def qualifications_view(title: str, qualifications: list[Qualification]) -> RenderableType:
    rows: list[Row] = []
    for each in qualifications:
        summary = each.reason if each.verdict == "met" else ""
        lines: list[RenderableType] = [verdict(each.verdict, summary)]
        fixes = [finding.fix for finding in each.findings]
        for finding, next_fix in zip(each.findings, [*fixes[1:], None], strict=False):
            lines.append(_hanging(Text("-"), plain(finding.text)))
            if finding.fix and finding.fix != next_fix:
                lines.append(_hanging(Text("  fix:", "bold"), plain(finding.fix, "cyan")))
        rows.append((each.id, Group(*lines)))
    return card(plain(title, "bold"), rows)


def _question(title: str, answer: str, rows: list[Row]) -> RenderableType:
    return card(Text.assemble((f"{title}: ", "bold"), plain(answer)), rows)


def _runtime(audit: AuditDocument) -> RenderableType:
    runtime = audit.runtime
    manager = f", under {runtime.manager}" if runtime.manager else ""
    rows: list[Row] = [
        ("engine", plain(engine_of(audit) + manager)),
        ("class", plain(runtime.engine_class or "not known")),
        ("privileged", plain(yes_or_no(runtime.privileged), "red" if runtime.privileged else "")),
    ]
    if runtime.claim:
        claim = runtime.claim
        rows.append(("claim", verdict(claim.verdict, f"Claimed: {claim.claimed}. {claim.reason}")))
    if runtime.evidence:
        rows.append(("evidence", Group(*map(plain, runtime.evidence))))
    if runtime.processes:
        lines = [
            plain(
                f"{each.pid} {each.name}, {counted(each.threads, 'thread')}"
                + (", faces the guest" if each.faces_guest else ""),
                "" if each.faces_guest else "dim",
            )
            for each in runtime.processes[:_MOST_PROCESSES]
        ]
        more = len(runtime.processes) - _MOST_PROCESSES
        rows.append(("processes", Group(*lines, *([plain(f"and {more} more")] * (more > 0)))))
    return _question("1. The real runtime", runtime.summary, rows)


def _build(audit: AuditDocument) -> RenderableType:
    build, binary = audit.build, audit.binary
    rows: list[Row] = [("binary", plain(binary.path))] if binary.path else []
    if binary.evidence:
        rows.append(("evidence", Group(*map(plain, binary.evidence))))
    if not isinstance(build, Build):
        rows += [("package", plain(build.package))] if build.package else []
        rows += [("not known", plain(reason, "yellow")) for reason in build.not_known]
    if kernel := build.host_kernel:
        rows.append(("kernel", plain(f"Linux {kernel.version or '(not known)'}. {kernel.note}")))
    for pin in audit.pins or []:
        since = f", since {pin.since}" if pin.since else ""
        text = f"{pin.version or pin.raw} at {pin.place} ({pin.role}{since}). Bumps: {pin.bump}."
        rows.append(("pin", plain(f"{text} {pin.bump_reason}")))
    if audit.pins == []:
        rows.append(("pin", plain("The source has no pin of this engine.", "yellow")))
    answer = f"{engine_of(audit)} {build.version or ''}"
    known = [indented(build_view(build))] if isinstance(build, Build) else []
    return Group(_question("2. The build", answer, rows), *known)


def _wall(audit: AuditDocument) -> RenderableType:
    wall = audit.wall
    by_reason: dict[str, list[str]] = {}
    for setting in wall.loosened or []:
        by_reason.setdefault(setting.reason, []).append(setting.name)
    looser = [
        Text.assemble(plain(", ".join(names)), plain(f": {reason}", "dim"))
        for reason, names in by_reason.items()
    ]
    more: list[Row] = [("could be tighter", Group(*looser))] if looser else []
    if wall.threads is None:
        reason = wall.layers[0].reason if wall.layers else audit.runtime.summary
        return _question("3. The second wall", f"opaque. {reason}", more)
    rows: list[Row] = [(layer.id, _layer(layer)) for layer in wall.layers] + more
    if wall.unfiltered:
        rows.insert(1, ("  unfiltered", plain(", ".join(wall.unfiltered), "dim")))
    return _question("3. The second wall", f"filtered threads: {threads_of(audit)}", rows)


def _layer(layer: Layer) -> Table:
    opt_in = " (opt-in)" if layer.availability == "opt-in" else ""
    return _hanging(verdict(layer.state) + Text(opt_in), plain(layer.reason, "dim"), width=17)


def _exposure(audit: AuditDocument) -> RenderableType:
    egress = audit.egress
    routed = {True: "routed", False: "not routed", None: "not known"}[egress.link_local_routed]
    rows: list[Row] = [
        ("egress", verdict(egress.verdict, egress.reason)),
        ("link-local", verdict(routed)),
        ("identifiers", _rows(audit.identifiers, ("leak", "virtualized", "unreadable"))),
    ]
    shown = [row for row in audit.identifiers if row.host_value or row.guest_value]
    for row in shown:
        values = f"host: {row.host_value or '-'}; guest: {row.guest_value or '-'}"
        rows.append((f"  {row.id}", plain(values, "dim")))
    rows.append(("primitives", _rows(audit.primitives, ("reachable", "blocked", "absent"))))
    kernels = {row.kernel for row in audit.primitives} - {None}
    if any(row.worker for row in audit.primitives):
        rows.append(("kernel", plain("the host's, tried from native code in the confined worker")))
    elif kernels:
        rows.append(("kernel", plain(", ".join(sorted(KERNELS[each] for each in kernels)))))
    held = "not known" if audit.capabilities is None else ", ".join(audit.capabilities) or "none"
    rows += [("capabilities", plain(held)), ("shared", _shared(audit))]
    answer = (
        f"egress {egress.verdict}; leaks: {tally(audit.identifiers, 'leak')}; "
        f"reachable primitives: {tally(audit.primitives, 'reachable')}; "
        f"known ways to the host: {ways_of(audit)}"
    )
    return _question("4. Exposure", answer, rows)


def ways_of(audit: AuditDocument) -> str:
    ways = sum(each.standing == "way" for each in audit.shared or [])
    if audit.saw_all_shared:
        return str(ways)
    return f"{ways} or more" if ways else "not known"


def _shared(audit: AuditDocument) -> RenderableType:
    """Each thing that matters on a line of its own, and the rest by name alone."""
    if audit.shared is None:
        return verdict("not known")
    lines = []
    for standing, word in _STANDINGS.items():
        things = [each for each in audit.shared if each.standing == standing]
        texts = [
            Text.assemble(plain(each.label), plain(f": {each.why}", "dim"))
            for each in things
            if each.undecided or standing == "meant"
        ]
        # The capabilities stand in a row of their own.
        names = [
            f"{each.name} {each.kind}" if each.kind in ("namespace", "descriptor") else each.name
            for each in things
            if each.kind != "capability"
        ]
        if names and not texts:
            more = len(names) - _MOST_NAMES
            rest = f", and {more} more in the JSON" if more > 0 else ""
            texts = [plain(", ".join(names[:_MOST_NAMES]) + rest, "dim")]
        lines += [_hanging(verdict(word), text, width=13) for text in texts]
    if audit.unseen:
        parts = "; ".join(f"{part}: {why}" for part, why in audit.unseen.items())
        lines.append(_hanging(verdict("not seen"), plain(parts, "dim"), width=13))
    return Group(*lines) if lines else verdict("nothing")


def tally(rows: Sequence[Identifier | Primitive], word: str) -> str:
    """Counted only among the rows that were decided, so that "not tried" never reads as none."""
    decided = [row for row in rows if row.verdict != "inconclusive"]
    found = sum(row.verdict == word for row in decided)
    return f"{found} of {len(decided)} decided" if decided else "not known"


def _rows(rows: Sequence[Identifier | Primitive], order: tuple[str, ...]) -> RenderableType:
    lines = [
        _hanging(verdict(word), plain(", ".join(names)), width=13)
        for word in order
        if (names := [row.id for row in rows if row.verdict == word])
    ]
    undecided: dict[str, list[str]] = {}
    for row in rows:
        if row.verdict == "inconclusive":
            reason = "This host cannot tell, for any sandbox." if row.untestable else row.reason
            undecided.setdefault(reason, []).append(row.id)
    for reason, names in undecided.items():
        listed = f"all {len(rows)}" if len(names) == len(rows) else ", ".join(names)
        text = Text.assemble(plain(listed), plain(f". {reason}", "dim"))
        lines.append(_hanging(verdict("inconclusive"), text, width=13))
    return Group(*lines)
