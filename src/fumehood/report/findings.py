"""Results, or the gate's checks of them, as one flat list of findings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fumehood.report import audit_wording, wording
from fumehood.report.collection import Collection, Sandbox, Saved
from fumehood.report.decision import Decision
from fumehood.report.evidence import account
from fumehood.report.gate.requirements import Waiver
from fumehood.report.grades import Grade, grade
from fumehood.results.audit import AuditDocument, UnknownBuild
from fumehood.results.audit import Finding as AuditFinding
from fumehood.results.engine import Advisory, Build
from fumehood.results.pins import Pin, PinsDocument

_RULES = {
    "audit/claim": "The sandbox is what its vendor says that it is",
    "audit/escape": "The guest does not call the host's kernel, and no known escape is open",
    "audit/reconnaissance": "The guest has no egress, and sees none of the host's identifiers",
    "audit/hardening": "The processes that face the guest are themselves confined",
    "audit/patching": "The engine is current, and no known advisory applies",
    "engine/advisories": "All the advisories that apply to this version are known",
    "engine/behind": "The engine is at its latest release",
    "pins/bump": "A bot proposes every new release for this pin",
    "pins/found": "The repository was searched whole, and has a default pin",
    "pins/unpinned": "Each engine that the repository uses has a default pin",
    "pins/docs-mismatch": "The docs name the version that the code pins",
    "pins/privileged": "No container is started in privileged mode",
    "run/judged": "The results answer every requirement",
    "run/complete": "The run was not interrupted",
}
# The requirements whose item says more than their own name does.
_BY_ITEM = ("allowed_capabilities", "allowed_shared", "blocked_primitives", "no_way_to_host")
_FIXES = {
    "audit/claim": "Ask the vendor, and rely on the class that was measured.",
    "pins/bump": "Have Renovate, Dependabot or a workflow propose every release for that line.",
    "pins/unpinned": "Pin its version, or look up the one in use with `fumehood engine`.",
    "pins/docs-mismatch": "Make the docs name the version that is pinned.",
    "pins/privileged": "Start the container without privileged mode.",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    file: str
    """A file in the scanned repository, or else a made-up path that is the same in every run."""
    key: str = ""
    """Tells it from other subjects at that path, by nothing that changes from run to run."""
    line: int | None = None
    pinned: bool = False
    rule: str = ""
    state: Grade = "good"
    verdict: str = ""
    seen: str = ""
    name: str = ""
    """What a person calls it, such as a probe's id."""
    title: str = ""
    """What the rule asks, where `_RULES` cannot know."""
    evidence: str = ""
    fix: str | None = None
    command: str | None = None
    advisory: tuple[Build, Advisory] | None = None
    gist: AuditFinding | None = None
    """The worst of the things that an audit's qualification rests on."""
    waiver: Waiver | None = None

    @property
    def text(self) -> str:
        return f"{self.verdict}: {self.seen}" if self.verdict else self.seen

    @property
    def rule_title(self) -> str:
        return self.title or _RULES.get(self.rule, self.rule)

    def of(self, rule: str, state: Grade, seen: str, fix: str | None = None) -> "Finding":
        """A finding about the same subject."""
        fix = (fix or _FIXES.get(rule)) if state != "good" else None
        return replace(self, rule=rule, state=state, seen=seen, name=rule.split("/")[-1], fix=fix)


def findings(results: Collection, decision: Decision | None = None) -> list[Finding]:
    """With a decision they are its checks, so that a format agrees with the verdict."""
    return list(_checks(results, decision) if decision else _all(results))


def _all(results: Collection) -> Iterator[Finding]:
    """The bare controls are left out: they have to fail, and no verdict stands unless they do."""
    for saved in results.documents:
        if not saved.document.complete:
            text = "The run was interrupted. What it lacks was not measured."
            yield Finding(wording.subject_of(saved), "results").of(
                "run/complete", "undecided", text
            )
    for sandbox in results.sandboxes:
        found = [] if sandbox.control else list(_probes(results, sandbox))
        found += _audit(_about_sandbox(sandbox), sandbox.audit) if sandbox.audit else []
        yield from map(_from_stand_in, found) if sandbox.stand_in else found
    for scan in results.newest_scans:
        yield from _scan(results, scan)
    for lookup in results.engines:
        yield from _build(_about_engine(lookup.document), lookup.document)


def _about_sandbox(sandbox: Sandbox) -> Finding:
    key = (sandbox.wrapper or "") if sandbox.nameless else ""
    if sandbox.name == "pid":
        key = key.rpartition(" ")[0]  # The program's name, without the id that a restart changes.
    return Finding(sandbox.label, f"sandboxes/{sandbox.name}/{sandbox.profile}", key)


def _about_engine(build: Build) -> Finding:
    return Finding(wording.build_name(build), f"engines/{build.engine}")


def _about_pin(pin: Pin, repository: str = "") -> Finding:
    subject = f"{pin.role} pin at {pin.place}" + f" of {repository}" * bool(repository)
    return Finding(subject, pin.file, f"{pin.engine} {pin.name}", pin.line, pinned=True)


def _from_stand_in(finding: Finding) -> Finding:
    seen = f"A stand-in answered, not the product. {finding.text}"
    return replace(finding, state="undecided", verdict="", seen=seen)


def _probes(results: Collection, sandbox: Sandbox) -> Iterator[Finding]:
    for probe in results.probes.values():
        about, rule = replace(_about_sandbox(sandbox), title=probe.question), f"probe/{probe.id}"
        if cell := sandbox.standing.get(probe.id):
            result, words = cell.result, account(cell.result)
            state = cell.grade if cell.measured or cell.grade == "skipped" else "undecided"
            yield replace(
                about.of(rule, state, words.seen, result.fix),
                verdict=result.verdict + " (no API)" * result.no_api,
                evidence=words.sentence,
                command=result.command,
            )
        elif sandbox.columns:
            yield about.of(rule, "skipped", "not measured")


def _audit(about: Finding, audit: AuditDocument) -> Iterator[Finding]:
    about = replace(about, command=audit.command)
    if claim := audit.runtime.claim:
        text = f"The claim of {claim.claimed} is {claim.verdict}. {claim.reason}"
        yield about.of("audit/claim", grade(claim.verdict), text)
    for each in audit.qualifications:
        found = each.findings if each.verdict != "met" else []
        seen = " ".join([*([one.text for one in found] or [each.reason]), *audit.notes[:1]])
        fix = " ".join(dict.fromkeys(one.fix for one in found if one.fix))
        finding = about.of(f"audit/{each.id}", grade(each.verdict), seen, fix)
        name = audit_wording.qualification(each)
        yield replace(finding, verdict=each.verdict, name=name, gist=found[0] if found else None)
    yield from _build(about, audit.build)
    for pin in audit.pins or []:
        yield from _pin(pin)


def _build(about: Finding, build: Build | UnknownBuild) -> Iterator[Finding]:
    name = wording.build_name(build)
    for advisory in build.advisories:
        assert isinstance(build, Build)  # An unknown one has none.
        text, fix = f"{name}: {wording.advisory_text(advisory)}", wording.upgrade(advisory)
        finding = about.of(f"advisory/{advisory.id}", grade(advisory.status), text, fix)
        yield replace(finding, title=advisory.summary, advisory=(build, advisory))
    if build.not_known or not isinstance(build, Build):
        yield about.of("engine/advisories", "undecided", f"{name}: {' '.join(build.not_known)}")
    else:
        text = f"{name} was looked up in data up to {build.data_date}."
        yield about.of("engine/advisories", "good", text)
    if isinstance(build, Build) and build.releases_behind is not None:
        state: Grade = "weak" if build.releases_behind else "good"
        text = f"{name} is {wording.lag(build)}; {wording.age(build)}."
        yield about.of("engine/behind", state, text, f"Upgrade to {build.latest} or later.")


def _scan(results: Collection, saved: Saved[PinsDocument]) -> Iterator[Finding]:
    scan, name = saved.document, wording.scan_label(results, saved)
    about = Finding(f"scan of {name}", "repository")
    if doubts := wording.scan_doubts(scan.model_copy(update={"mentions": []})):
        yield about.of("pins/found", "undecided", " ".join(doubts))
    for each in scan.mentions:
        at_line = replace(about, file=each.file, key=each.engine, line=each.line, pinned=True)
        yield at_line.of("pins/unpinned", "undecided", wording.mention_text(each))
    for pin in scan.pins:
        yield from _pin(pin, name if len(results.newest_scans) > 1 else "")
    for warning in scan.warnings:
        at_line = replace(about, file=warning.file, line=warning.line, pinned=True)
        yield at_line.of(f"pins/{warning.id}", "weak", warning.message)


def _pin(pin: Pin, repository: str = "") -> Iterator[Finding]:
    """A version in a test is not shipped, so it is no finding."""
    if pin.role == "test":
        return
    about = _about_pin(pin, repository)
    yield from _build(about, pin)
    since = f" It has not changed since {pin.since}." if pin.since else ""
    text = f"Bumps of {wording.build_name(pin)}: {pin.bump}. {pin.bump_reason}{since}"
    yield about.of("pins/bump", grade(pin.bump), text)


def _checks(results: Collection, decision: Decision) -> Iterator[Finding]:
    """A probe or an advisory keeps the rule and the place that it has with no requirements."""
    subjects = {each.label: _about_sandbox(each) for each in results.sandboxes}
    for build in results.builds():
        if not isinstance(build, Pin):
            subjects.setdefault(wording.build_name(build), _about_engine(build))
    for saved in results.documents:
        for pin in getattr(saved.document, "pins", None) or []:
            subjects[wording.pin_label(results, pin, saved)] = _about_pin(pin)
    plain = {(each.file, each.key, each.rule): each for each in _all(results)}
    for note in decision.notes:
        yield Finding("the results", "results").of("run/judged", "skipped", note)
    for check in decision.outcome.checks:
        label, item, waiver = check.subject.label, check.item, decision.waiver_of(check)
        about = replace(subjects.get(label) or Finding(label, "results"), subject=label)
        family = {"probes": "probe", "no_open_advisories": "advisory"}.get(check.requirement)
        rule = f"{family or check.requirement}/{item}" if item else check.requirement
        same = plain.get((about.file, about.key, rule), about)
        detail = check.detail
        if check.requirement == "probes":
            detail = detail.removeprefix("fail: ").removeprefix("unsupported: ")
        elif check.requirement == "second_wall" and item != "missing":
            family, detail = check.requirement, f"Second wall, {detail[:1].lower()}{detail[1:]}"
        name = " ".join(filter(None, [check.requirement, item]))
        itemised = family or check.requirement in _BY_ITEM or (item or "").startswith("unpinned-")
        if itemised and item and item not in ("missing", "not-known", "search"):
            name = item
        yield replace(
            about.of(rule, "skipped" if waiver else grade(check.status), detail, check.fix),
            verdict=check.status,
            name=name,
            title=same.title or f"The requirement {check.requirement} is met",
            evidence=same.evidence if same.seen and same.seen in check.detail else "",
            command=same.command,
            advisory=same.advisory if same.state == grade(check.status) else None,
            waiver=waiver,
        )
