"""What to mend, most harmful first. Things that one change mends are one item."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from fumehood.bench.fixes import without_hardened
from fumehood.report import harm, wording
from fumehood.report.findings import Finding
from fumehood.report.terminal.engine import counted
from fumehood.results.engine import Advisory, Build

_MOST_BREACHES = 3
_WAYS_OUT = ("escape", "host-write", "privilege-escalation", "unclassified")


class Item(NamedTuple):
    subject: str
    findings: list[Finding]
    """One for each name. The first does the most harm."""
    text: str
    fix: str

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.findings]


def items(findings: Iterable[Finding]) -> list[Item]:
    groups: dict[tuple[str, str], dict[str, Finding]] = {}
    for finding in sorted(findings, key=_rank):
        if finding.advisory:
            change = f"upgrade {finding.advisory[0].engine}"
        else:  # A fix begins with its instruction, and may go on to explain it.
            change = without_hardened(finding.fix or "").partition("`. ")[0] or finding.seen
        groups.setdefault((finding.subject, change), {}).setdefault(finding.name, finding)
    return [_item(list(group.values())) for group in groups.values()]


def _rank(finding: Finding) -> int:
    if finding.advisory and finding.advisory[1].advisory_class not in _WAYS_OUT:
        return harm.rank("patching")
    return harm.rank(*reversed(finding.rule.split("/", 1)))


def _item(group: list[Finding]) -> Item:
    first = group[0]
    if first.advisory:
        advisories = [each.advisory[1] for each in group if each.advisory]
        return Item(first.subject, group, *_upgrade(first.advisory[0], advisories))
    if first.gist:
        return Item(first.subject, group, first.gist.text, first.gist.fix or "")
    seen = dict.fromkeys(each.seen.rstrip(".") for each in group)
    text = ". ".join(seen) + "."
    if first.rule.startswith("probe/"):
        parts = "; ".join(seen).split("; ")
        more = f"; and {len(parts) - _MOST_BREACHES} more" if parts[_MOST_BREACHES + 1 :] else ""
        text = "; ".join(parts[:_MOST_BREACHES] if more else parts) + f"{more}."
        text = text[0].upper() + text[1:]
    return Item(first.subject, group, text, without_hardened(first.fix or ""))


def _upgrade(build: Build, advisories: list[Advisory]) -> tuple[str, str]:
    first, name = advisories[0], wording.build_name(build)
    verb = "is open to" if all(each.status == "open" for each in advisories) else "may be open to"
    if len(advisories) == 1:
        return f"{name} {verb} this ({first.advisory_class}). {first.summary}", wording.upgrade(
            first
        )
    classes = Counter(each.advisory_class for each in advisories)
    kinds = ", ".join(f"{count} {kind}" for kind, count in classes.items())
    days = counted(max(each.days_exposed or 0 for each in advisories), "day")
    fix = f"Upgrade {build.engine} to {build.latest} or later."
    if unfixed := [each.id for each in advisories if not each.fixed_in]:
        fix += f" No fixed release is known for {', '.join(unfixed)}."
    return f"{name} {verb} {len(advisories)} advisories ({kinds}), the oldest for {days}.", fix
