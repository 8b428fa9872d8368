"""Pairs the subjects of two runs, and says of each change whether it is for the worse."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fumehood._base.errors import FumehoodError
from fumehood.report import wording
from fumehood.report.collection import Collection
from fumehood.report.diff import facts
from fumehood.report.diff.facts import Fact, Facts

Effect = Literal["regression", "improvement", "change"]
_ABSENT = Fact("not measured", None)


class Change(NamedTuple):
    effect: Effect
    subject: str
    what: str
    old: str
    new: str
    detail: str = ""


class _Subject(NamedTuple):
    family: tuple[str, ...]
    variant: str | None
    """A wrapper's command line or a repository's path, which may differ between two runs."""
    label: str
    facts: Facts
    control: bool = False
    skipped: bool = False


def compare(old: Collection, new: Collection) -> list[Change]:
    pairs = list(_pairs(list(_subjects(old)), list(_subjects(new))))
    # Any two bench runs share a control, which does not make them comparable.
    only_controls = all(each.control for pair in pairs for each in pair if each)
    if not any(one and other and (only_controls or not one.control) for one, other in pairs):
        raise FumehoodError(
            f"there is nothing to compare: the old results are of {_listed(old)}, "
            f"and the new ones of {_listed(new)}"
        )
    changes = [
        Change("regression", wording.subject_of(saved), "run", "expected whole", "interrupted")
        for saved in new.documents
        if not saved.document.complete
    ]
    for before, after in pairs:
        if before and after:
            changes += _changes(before, after)
        elif before and not (before.control or before.skipped):
            changes.append(Change("regression", before.label, "results", "measured", _ABSENT.text))
        elif after and not (after.control or after.skipped):
            changes.append(Change("change", after.label, "results", _ABSENT.text, "measured"))
    return changes


def _listed(results: Collection) -> str:
    return ", ".join(each.label for each in _subjects(results)) or "no sandbox"


def _subjects(results: Collection) -> Iterator[_Subject]:
    for each in results.sandboxes:
        family = ("sandbox", each.name, each.profile)
        found, control = facts.of_sandbox(each), each.control and not each.audits
        skipped = bool(each.skipped) and not each.audits
        yield _Subject(family, each.wrapper, each.label, found, control, skipped)
    for scan in results.newest_scans:
        label, document = wording.subject_of(scan), scan.document
        yield _Subject(("pins",), document.source, label, facts.of_scan(document))
    engines = [saved.document for saved in results.engines]
    for name in dict.fromkeys(build.engine for build in engines):
        found = Facts()
        facts.add_builds(found, "", [build for build in engines if build.engine == name])
        yield _Subject(("engine", name), None, name, found)


def _pairs(
    old: list[_Subject], new: list[_Subject]
) -> Iterator[tuple[_Subject | None, _Subject | None]]:
    """Exact matches first. Then those that are the only one of their family left on each side."""
    olds = {(each.family, each.variant): each for each in old}
    news = {(each.family, each.variant): each for each in new}
    for key in [key for key in olds if key in news]:
        yield olds.pop(key), news.pop(key)
    in_old, in_new = (Counter(family for family, _ in side) for side in (olds, news))
    for before in olds.values():
        alone = in_old[before.family] == in_new[before.family] == 1
        match = next(key for key in news if key[0] == before.family) if alone else None
        yield before, news.pop(match) if match else None
    yield from ((None, after) for after in news.values())


def _changes(before: _Subject, after: _Subject) -> Iterator[Change]:
    for name in dict.fromkeys([*before.facts.known, *after.facts.known]):
        old, new = before.facts.get(name), after.facts.get(name) or _ABSENT
        if old is None:
            effect: Effect = "regression" if new.alarming else "change"
            old = _ABSENT
        else:
            effect = _effect(old, new)
        if old.text != new.text and not (after.control and _ABSENT in (old, new)):
            effect = "change" if after.control else effect
            yield Change(effect, after.label, name, old.text, new.text, new.detail)


def _effect(old: Fact, new: Fact) -> Effect:
    if new.badness is None:
        # To lose a good answer is a regression. To lose a bad one is no improvement.
        return "regression" if old.badness == 0 else "change"
    if old.badness is None:
        return "regression" if new.badness else "improvement"
    if old.badness != new.badness:
        return "regression" if new.badness > old.badness else "improvement"
    same_engine = old.text.split()[:1] == new.text.split()[:1]
    if same_engine and old.version and new.version and new.version < old.version:
        return "regression"
    return "change"
