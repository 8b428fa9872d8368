"""GitHub's Markdown, short enough for a pull request's comment."""

import re
from collections.abc import Iterable, Iterator, Sequence

from fumehood._base.terminal import neutralise
from fumehood.engines.dates import today
from fumehood.report import attention, audit_wording, wording
from fumehood.report.collection import Collection
from fumehood.report.decision import Decision
from fumehood.report.evidence import account
from fumehood.report.field import MARKS, Entry, Field
from fumehood.report.findings import Finding, findings
from fumehood.report.terminal.engine import counted
from fumehood.results.audit import UnknownBuild
from fumehood.results.bench import Result, Samples
from fumehood.results.engine import Build

LONGEST_REPORT = 60_000
_LONGEST_TEXT = 600
_MOST_UNFOLDED = 10
_MOST_WARNINGS = 10
# No markup, link, mention, reference or emoji can be spelled with these alone.
_HARMLESS = re.compile(r"(?!.*www\.)(?:[A-Za-z0-9,.;()'\"/+=%?-]|(?<=\w)_(?=[A-Za-z0-9]))*:?", re.I)
# Advice marks its commands with backticks, and such a phrase counts as one word.
_WORD = re.compile(r"`(?P<code>[^`]+)`(?P<stop>[.,;:]?)(?!\S)|\S+")
_VERDICTS = {"fail": "**FAIL**", "no-api": "pass\\*", "inconclusive": "**inconclusive**"}


def render(results: Collection, decision: Decision | None = None) -> str:
    field, found = Field(results), findings(results, decision)
    # What matters most comes first, since the end is what a long report loses.
    sections = [
        _head(results, decision.headline if decision else field.headline),
        _to_mend("Breaches" if decision else "Needs attention", found, "bad"),
        _decision(decision, found) if decision else [],
        _glance(field),
        _audits(results),
        _pins(results),
        _limits(results),
        _matrix(field),
        _startup(results),
        _claims(results),
        _advisories(results),
        _reasons(field),
    ]
    report = "\n".join(line for section in sections for line in section)
    if len(report) > LONGEST_REPORT:
        report = report[: report.rindex("\n", 0, LONGEST_REPORT)]
        report += "\n\n</details>" * (report.count("\n<details>") > report.count("\n</details>"))
        report += "\n\n**Cut short to fit a comment.** The HTML report has everything.\n"
    return report


def text(words: object) -> str:
    """Any text, as text. A word that could be more than that goes in a code span."""
    shown = neutralise(str(words), one_line=True)
    if len(shown) > _LONGEST_TEXT:
        shown = f"{shown[:_LONGEST_TEXT]} ..."
    return " ".join(map(_word, _WORD.finditer(shown)))


def _word(found: re.Match[str]) -> str:
    if found["code"]:
        return _code(found["code"]) + found["stop"]
    return found[0] if _HARMLESS.fullmatch(found[0]) else _code(found[0])


def _code(word: str) -> str:
    # Even in a code span a pipe ends a table's cell, and parsers differ on how to escape it.
    return "`" + word.replace("|", "\\x7c").replace("`", "\\x60") + "`"


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """The cells are Markdown already. With no rows there is no table."""
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if lines:
        yield from [f"### {title}", ""] if title else []
        yield from [f"| {' | '.join(headings)} |", "|" + " --- |" * len(headings), *lines, ""]


def _folded(title: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return [f"<details><summary>{title}</summary>", "", *body, "</details>", ""] if body else []


def _head(results: Collection, headline: str | None) -> Iterator[str]:
    yield from ["## Sandbox report", ""]
    if headline:
        yield from [f"**Result:** {text(headline)}", ""]
    yield from [f"Measured {wording.dates(results)}, on {text(wording.hosts(results))}.", ""]
    for caution in wording.cautions(results):
        yield from [f"> **Caution.** {text(caution)}", ""]


def _to_mend(title: str, found: list[Finding], state: str) -> Iterator[str]:
    rows = [
        [text(item.subject), text(", ".join(item.names)), text(item.text), text(item.fix)]
        for item in attention.items(each for each in found if each.state == state)
    ]
    headings = ["where", "what", "seen", "fix"]
    yield from _table(f"{title}, most harmful first", headings, rows[:_MOST_UNFOLDED])
    rest = rows[_MOST_UNFOLDED:]
    yield from _folded(f"{len(rest)} more", _table("", headings, rest))


def _decision(decision: Decision, found: list[Finding]) -> Iterator[str]:
    for note in decision.notes:
        yield from [f"> **Caution.** {text(note)}", ""]
    yield from _to_mend("Not decided", found, "undecided")
    rows = ([text(use.what), use.state, text(use.waiver.reason)] for use in decision.waivers)
    yield from _table("Waivers", ["of", "applies", "reason"], rows)
    tally = ", ".join(f"{count} {status}" for status, count in sorted(decision.counts.items()))
    yield from [f"Checked against {text(decision.name)} on {decision.day}: {tally}.", ""]


def _name(entry: Entry) -> str:
    return text(entry.sandbox.label) + " (no sandbox)" * entry.sandbox.control


def _glance(field: Field) -> Iterator[str]:
    def row(entry: Entry) -> list[str]:
        def listed(*marks: str) -> str:
            probes = [probe for mark in marks for probe in entry.containment.get(mark, [])]
            return text(", ".join(probes))

        counts = [str(entry.count(mark)) for mark in ("pass", "no-api")]
        failed = listed("fail")
        if failed and entry.sandbox.control:
            failed = counted(entry.count("fail"), "probe") + ", as a control must"
        undecided = listed("inconclusive", "skipped", "missing")
        return [_name(entry), text(entry.engine), *counts, failed, listed("unsupported"), undecided]

    headings = ["sandbox", "engine", "enforced", "no API", "failed", "unsupported", "undecided"]
    yield from _table("Containment", headings, map(row, field.by_attention + field.bare))
    absent = ([text(name), text(why)] for name, why in field.absent.items())
    yield from _folded("Not run", _table("", ["backend", "why"], absent))


def _matrix(field: Field) -> list[str]:
    entries = field.walled + field.bare

    def word(entry: Entry, probe: str) -> str:
        mark = entry.marks[probe]
        return MARKS[mark].word if entry.sandbox.control else _VERDICTS.get(mark, MARKS[mark].word)

    rows = ([text(p.id), *(word(each, p.id) for each in entries)] for p in field.probes if entries)
    lines = list(_table("", ["probe", *map(_name, entries)], rows))
    if "no-api" in field.legend:
        lines += ["pass\\*: the guest's runtime has no API to try it with.", ""]
    return _folded("Every probe", lines)


def _reasons(field: Field) -> list[str]:
    def words(result: Result) -> list[str]:
        return [text(account(result).seen), text(result.fix or "")]

    rows = (
        [_name(entry), text(probe), MARKS[mark].word, *words(cell.result)]
        for entry in field.walled
        for probe, mark in entry.marks.items()
        if mark not in ("pass", "no-api") and (cell := entry.sandbox.standing.get(probe))
    )
    headings = ["sandbox", "probe", "verdict", "reason", "fix"]
    return _folded("Why each probe did not pass", _table("", headings, rows))


def _startup(results: Collection) -> list[str]:
    def figure(samples: Samples | None) -> str:
        return wording.milliseconds(samples.median_ms) if samples else ""

    lines: list[str] = []
    for run in results.runs:
        rows = (
            [text(sandbox.label), *map(figure, (t.cold_start, t.second_start, t.further_run))]
            for sandbox, t in results.timings(run)
        )
        lines += _table("", [f"run of {run.day}", "cold", "second", "further run"], rows)
    return _folded("Start-up, medians in ms. Compare only within one run", lines)


def _claims(results: Collection) -> list[str]:
    card, claims = results.claims()
    if card is None:
        return []

    rows = []
    for sandbox, by_layer in claims:
        row = [text(sandbox.label)]
        for claim in (by_layer.get(layer.id) for layer in card.layers):
            against = text(", ".join(claim.contradicted_by)) if claim else ""
            row.append(f"{claim.score}{wording.backing(claim, ', ')}" if claim else "")
            row[-1] += (
                f", **contradicted** by {against}" if against else claim.mark if claim else ""
            )
        rows.append(row)
    headings = ["claimed, 0 to 4", *(text(f"{layer.id} {layer.name}") for layer in card.layers)]
    legend = ["", "? unmeasured, (N) measured only as far as N"]
    return _folded(
        "Claims, not measurements (model-labelled)", [*_table("", headings, rows), *legend]
    )


def _audits(results: Collection) -> Iterator[str]:
    rows = []
    for sandbox in results.sandboxes:
        if audit := sandbox.audit:
            answers = [
                text(f"{each.short} ({'; '.join(each.details)})")
                for each in audit_wording.four_answers(audit)
            ]
            if claim := audit.runtime.claim:
                answers[0] += f"; the claim of {text(claim.claimed)} is **{claim.verdict}**"
            verdicts = "; ".join(map(audit_wording.qualification, audit.qualifications))
            rows.append([text(sandbox.label), *answers, verdicts])
    headings = ["sandbox", "runtime", "build", "second wall", "exposure", "qualifications"]
    yield from _table("The four questions", headings, rows)
    for sandbox in results.sandboxes:
        for note in sandbox.audit.notes if sandbox.audit else []:
            yield from [f"**Note:** {text(f'{sandbox.label}: {note}')}", ""]


def _pins(results: Collection) -> Iterator[str]:
    for saved in results.newest_scans:
        scan = saved.document
        yield from [f"### Pins of {text(wording.scan_label(results, saved))} on {scan.as_of}", ""]
        rows = (
            [
                *map(text, (wording.build_name(pin), pin.place, pin.role)),
                "not known" if pin.age_days is None else counted(pin.age_days, "day"),
                wording.age(pin),
                wording.lag(pin),
                pin.bump,
                wording.standing(pin),
            ]
            for pin in scan.pins
            if pin.role != "test"
        )
        headings = ["engine", "where", "role", "unchanged for", "build", "lag", "bump", "standing"]
        yield from _table("", headings, rows)
        notes = [f"{each.file}:{each.line} {each.message}" for each in scan.warnings]
        for note in [*wording.scan_doubts(scan), *notes[:_MOST_WARNINGS]]:
            yield from [f"**Note:** {text(note)}", ""]
        if len(notes) > _MOST_WARNINGS:
            yield from [f"And {counted(len(notes) - _MOST_WARNINGS, 'more warning')}.", ""]
    lookups = (
        [
            text(wording.build_name(build)),
            *(f(build) for f in (wording.age, wording.lag, wording.standing)),
        ]
        for build in (saved.document for saved in results.engines)
    )
    yield from _table("Engines", ["engine", "build", "lag", "standing"], lookups)


def _advisories(results: Collection) -> list[str]:
    builds: list[Build | UnknownBuild] = [s.audit.build for s in results.sandboxes if s.audit]
    builds += (p for scan in results.newest_scans for p in scan.document.pins if p.role != "test")
    builds += (saved.document for saved in results.engines)
    rows = dict.fromkeys(
        (text(wording.build_name(build)), text(words))
        for build in builds
        for words in [*map(wording.advisory_text, build.advisories), *build.not_known]
    )
    return _folded("Advisories, and what is not known", _table("", ["build", "finding"], rows))


def _limits(results: Collection) -> Iterator[str]:
    if age := wording.data_age(results, today()):
        yield from [f"Releases and advisories are known {age}.", ""]
    limits = [*(f"- {limit}" for limit in wording.LIMITS), ""]
    yield from _folded("What this does not establish", limits)
