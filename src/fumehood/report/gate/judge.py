"""Puts each requirement to every result that it covers, and applies the waivers.

No result hides another: where a question was answered twice, both answers must hold.
"""

import datetime
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fumehood.report import wording
from fumehood.report.collection import Collection, Sandbox, Saved
from fumehood.report.gate import answers, exposure
from fumehood.report.gate.answers import Answer, Status
from fumehood.report.gate.requirements import Requirements, Waiver
from fumehood.results.audit import AuditDocument, UnknownBuild
from fumehood.results.document import Document
from fumehood.results.engine import Build
from fumehood.results.pins import Pin, PinsDocument


class Subject(NamedTuple):
    label: str
    names: tuple[str, ...] = ()
    """What a waiver or `sandboxes` may call it."""

    def is_called(self, name: str) -> bool:
        return name.lower() in (each.lower() for each in (self.label, *self.names))


@dataclass(frozen=True)
class Check:
    requirement: str
    subject: Subject
    status: Status
    detail: str
    item: str | None
    fix: str | None
    file: str | None
    """The results that gave the answer. None where there are none."""


@dataclass(frozen=True)
class Outcome:
    checks: list[Check]
    notes: list[str] = field(default_factory=list)
    """Waivers that have expired or cover nothing, and probes and pins that were not judged."""

    @property
    def status(self) -> Status:
        found = {check.status for check in self.checks}
        if "breach" in found:
            return "breach"
        return "undecided" if "undecided" in found or not found else "met"


_Found = tuple[Subject, Saved[Document] | None, Answer]
_FIRST_PROBES = {
    *("happy-path", "cold-start", "timeout", "memory", "filesystem", "network"),
    *("tool-deny", "reuse", "processes", "disk", "output", "orphans"),
    *("environment", "signals", "unix-sockets", "udp", "symlinks", "neighbours"),
}
_RESULTS = Subject("the results")


def judge(results: Collection, requirements: Requirements, today: datetime.date) -> Outcome:
    gate = _Gate(results, requirements, today)
    checks = []
    for name, wanted in requirements.wanted.items():
        found = list(gate.ask(name, wanted)) or [_missing(_RESULTS, _NEEDS.get(name, "an audit"))]
        checks += [
            Check(name, subject, *answer, saved.path if saved else None)
            for subject, saved, answer in found
        ]
    outcome = _waive(checks, requirements.waivers, today)
    return replace(outcome, notes=[*gate.notes, *outcome.notes])


_NEEDS = {
    "probes": "a bench run of a sandbox",
    **dict.fromkeys(("no_open_advisories", "max_data_age_days"), "an audit, pins or an engine"),
    **dict.fromkeys(("max_pin_age_days", "bump"), "the output of `fumehood pins --json`"),
    "max_results_age_days": "results",
}


def _missing(subject: Subject, needed: str, item: str = "missing") -> _Found:
    return subject, None, Answer("undecided", f"No answer: this needs {needed}.", item)


def _subject(sandbox: Sandbox) -> Subject:
    numbered = [f"{sandbox.name} {sandbox.number}"] if sandbox.number else []
    return Subject(sandbox.label, (sandbox.name, f"{sandbox.name}:{sandbox.profile}", *numbered))


def _trusted(
    subject: Subject, saved: Saved[Document], found: Iterable[Answer], stand_in: bool = False
) -> Iterator[_Found]:
    """The answers, as far as the document that gave them can be relied on."""
    for answer in found:
        if stand_in:
            detail = f"A stand-in answered, not the product. {answer.detail}"
            answer = Answer("undecided", detail, answer.item)
        elif answer.status == "met" and not saved.document.complete:
            answer = Answer("undecided", f"The run was interrupted. {answer.detail}", answer.item)
        yield subject, saved, answer


def _if_seen_from_outside(audit: AuditDocument, answer: Answer) -> Answer:
    """A sandbox's word on itself can show a breach, and no more."""
    if audit.backend == "inside" and answer.status == "met":
        detail = f"Only the sandbox itself says so. {answer.detail}"
        return Answer("undecided", detail, answer.item or "not-known")
    return answer


def _added_since(sandbox: Sandbox, probes: list[str]) -> list[str]:
    """Those of `probes` that the first release lacked, if only it measured, and others are left."""
    runs = [run.document for _, run in sandbox.columns]
    listed = {probe.id for run in runs for probe in run.probes}
    if not runs or any(run.known_probes is not None for run in runs) or listed - _FIRST_PROBES:
        return []
    added = [probe for probe in probes if probe not in _FIRST_PROBES]
    return added if added != probes else []


class _Gate:
    def __init__(self, results: Collection, wanted: Requirements, today: datetime.date) -> None:
        self.results, self.today, self.roles = results, today, wanted.pin_roles
        self.notes: list[str] = []
        # Controls come with every run and have to fail. One that was audited was asked about.
        self.sandboxes = [each for each in results.sandboxes if each.audits or not each.control]
        if wanted.sandboxes is not None:
            self.sandboxes = list(self._named(wanted.sandboxes))

    def _named(self, names: list[str]) -> Iterator[Sandbox]:
        """One that the results lack is still held to everything, and so is undecided."""
        there = self.results.sandboxes
        yield from (each for each in there if any(map(_subject(each).is_called, names)))
        for name in dict.fromkeys(names):
            if not any(_subject(each).is_called(name) for each in there):
                backend, _, profile = name.partition(":")
                yield Sandbox(backend, profile or "default")

    def ask(self, requirement: str, wanted: Any) -> Iterator[_Found]:
        questions: dict[str, Callable[[], Iterator[_Found]]] = {
            "probes": lambda: self._probes(wanted),
            "classes": lambda: self._audits(lambda each: answers.engine_class(each, wanted)),
            "second_wall": lambda: self._audits(lambda each: answers.second_wall(each, wanted)),
            "max_leaks": lambda: self._audits(lambda each: answers.leaks(each, wanted)),
            "egress": lambda: self._audits(lambda each: exposure.egress(each, wanted)),
            "blocked_primitives": lambda: self._audits(lambda a: exposure.primitives(a, wanted)),
            "allowed_capabilities": lambda: self._audits(
                lambda a: exposure.capabilities(a, wanted)
            ),
            "allowed_shared": lambda: self._audits(lambda each: exposure.shared(each, wanted)),
            "no_way_to_host": lambda: self._audits(exposure.ways),
            "qualifications": lambda: self._audits(lambda a: exposure.qualifications(a, wanted)),
            "no_open_advisories": lambda: self._builds(lambda b: answers.advisories(b, wanted)),
            "max_pin_age_days": lambda: self._pins(lambda pin: answers.pin_age(pin, wanted)),
            "bump": lambda: self._pins(lambda pin: answers.bump(pin, wanted)),
            "max_results_age_days": lambda: self._ages(wanted),
            "max_data_age_days": lambda: self._builds(
                lambda build: answers.data_age(build, wanted, self.today)
            ),
        }
        yield from questions[requirement]()
        if requirement == "no_open_advisories" and "alternative" not in self.roles:
            self.notes += self._affected_alternatives()
        if requirement in ("max_pin_age_days", "bump", "max_results_age_days"):
            absent = (each for each in self.sandboxes if not each.columns and not each.audits)
            yield from (_missing(_subject(each), "results for it") for each in absent)

    def _probes(self, probes: list[str]) -> Iterator[_Found]:
        for sandbox in self.sandboxes:
            subject = _subject(sandbox)
            spared = _added_since(sandbox, probes)
            if spared:
                self.notes.append(
                    f"{subject.label} was measured by an earlier release, and is judged on the "
                    f"probes that it had. Not judged: {', '.join(spared)}. Measure it again."
                )
            for probe in probes:
                if probe not in sandbox.cells and probe not in spared:
                    yield _missing(subject, "a bench run with this probe", probe)
                for cell in sandbox.answers(probe):
                    found = [answers.probe(cell)]
                    yield from _trusted(subject, cell.run, found, cell.backend.stand_in)

    def _audits(self, question: Callable[[AuditDocument], Iterable[Answer]]) -> Iterator[_Found]:
        for sandbox in self.sandboxes:
            if not sandbox.audits:
                yield _missing(_subject(sandbox), "an audit of it")
            for saved in sandbox.audits:
                audit = saved.document
                found = (_if_seen_from_outside(audit, answer) for answer in question(audit))
                yield from _trusted(_subject(sandbox), saved, found, audit.stand_in)

    def _builds(
        self, question: Callable[[Build | UnknownBuild], Iterable[Answer]]
    ) -> Iterator[_Found]:
        yield from self._audits(lambda audit: question(audit.build))
        yield from self._pins(question)
        for saved in self.results.engines:
            subject = Subject(wording.build_name(saved.document), (saved.document.engine,))
            yield from _trusted(subject, saved, question(saved.document))

    def _pins(self, question: Callable[[Pin], Iterable[Answer]]) -> Iterator[_Found]:
        sources: list[tuple[Subject, Saved[Document], list[Pin], list[str]]] = [
            (self._repository(each), each, each.document.pins, each.document.notes)
            for each in self.results.scans
        ]
        for sandbox in self.sandboxes:
            for audit in sandbox.audits:
                if audit.document.pins is not None:
                    sources.append((_subject(sandbox), audit, audit.document.pins, []))
        for scan in self.results.scans:
            for engine in dict.fromkeys(each.engine for each in scan.document.mentions):
                detail = f"It uses {engine}, and no pin of that engine was found."
                answer = Answer("undecided", detail, f"unpinned-{engine}")
                yield self._repository(scan, engine), scan, answer
        for source, saved, pins, notes in sources:
            held = [pin for pin in pins if pin.role in self.roles]
            if not held:
                yield _missing(source, f"a pin whose role is {' or '.join(self.roles)}")
            if notes:
                detail = f"The search was limited. {' '.join(notes)}"
                yield source, saved, Answer("undecided", detail, "search")
            for pin in held:
                names = pin.engine, pin.file, f"{wording.build_name(pin)} at {pin.place}"
                subject = Subject(wording.pin_label(self.results, pin, saved), names)
                yield from _trusted(subject, saved, question(pin))

    def _repository(self, scan: Saved[PinsDocument], *names: str) -> Subject:
        label = f"scan of {wording.scan_label(self.results, scan)}"
        return Subject(label, (wording.subject_of(scan), *names))

    def _affected_alternatives(self) -> list[str]:
        """Roles come from rules over text, so a pass should not hide what it left aside."""
        return [
            f"Not judged: {wording.build_name(pin)} at {pin.place} has an open advisory. "
            'To hold it too, add "alternative" to pin_roles.'
            for scan in self.results.scans
            for pin in scan.document.pins
            if pin.role == "alternative" and pin.standing == "affected"
        ]

    def _ages(self, most: int) -> Iterator[_Found]:
        counted = {
            id(cell.run.document)
            for sandbox in self.sandboxes
            for probe in sandbox.cells
            for cell in sandbox.answers(probe)
        }
        for saved in self.results.documents:
            document = saved.document
            interrupted = document.kind == "bench" and not document.complete
            if interrupted and counted and id(document) not in counted:
                continue  # An interrupted run that no answer rests on casts no doubt.
            # With --as-of, a new file describes an old day.
            day = min(saved.day, getattr(document, "as_of", saved.day))
            what = wording.subject_of(saved)
            audited = (document.backend,) if isinstance(document, AuditDocument) else ()
            answer = answers.age(f"The {what}", day, most, self.today)
            yield from _trusted(Subject(saved.path, (document.kind, *audited)), saved, [answer])
        for sandbox in self.sandboxes:
            if sandbox.stand_in or (sandbox.skipped and not sandbox.audits):
                yield _missing(_subject(sandbox), "a run of the product itself")


def covers(waiver: Waiver, check: Check) -> bool:
    return (
        check.status != "met"
        and waiver.requirement == check.requirement
        and (waiver.item is None or waiver.item.lower() == (check.item or "").lower())
        and (waiver.subject is None or check.subject.is_called(waiver.subject))
    )


def _waive(checks: list[Check], waivers: Iterable[Waiver], today: datetime.date) -> Outcome:
    waived, notes = list(checks), []
    for waiver in waivers:
        what = " ".join(filter(None, [waiver.requirement, waiver.item, waiver.subject]))
        covered = [index for index, check in enumerate(checks) if covers(waiver, check)]
        if waiver.expires < today:
            notes.append(
                f"The waiver of {what} expired on {waiver.expires}, and no longer applies."
            )
        elif not covered:
            notes.append(f"The waiver of {what} covers nothing in these results.")
        else:
            for index in covered:
                detail = f"Until {waiver.expires}: {waiver.reason} ({checks[index].detail})"
                waived[index] = replace(checks[index], status="waived", detail=detail)
    return Outcome(waived, notes)
