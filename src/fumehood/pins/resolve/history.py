"""Dates a pin by finding it again in each earlier revision of its file.

Blame cannot do this. It dates the line, which a rename or a move touches without changing the
version, and which an alias can be pointed away from without touching it at all.
"""

import datetime
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fumehood._base.errors import FumehoodError
from fumehood.pins.finders import registry, submodules
from fumehood.pins.resolve.aliases import link
from fumehood.pins.source.git import SUBMODULE, Change, Commit, Entry, Repository
from fumehood.pins.source.snapshot import as_text
from fumehood.pins.text.match import File, PinMatch
from fumehood.pins.text.paths import base_name, purpose


@dataclass(frozen=True)
class ValueSpan:
    """A run of commits in which a pin had one value."""

    pin_match: PinMatch
    start: Commit | None
    """None where the history is cut off before it."""


class _CutOff(Exception):
    """The repository lacks a revision that the walk needs."""


class History:
    """Places count back along the first parents: 0 is the commit that was asked about."""

    def __init__(self, repository: Repository, commits: list[Commit], paths: Iterable[str]) -> None:
        self._repository = repository
        self._commits = commits
        self._places = {commit.id: place for place, commit in enumerate(commits)}
        self._changes: dict[str, list[tuple[int, Change]]] = {}
        self._matches: dict[tuple[str, Entry], list[PinMatch]] = {}
        self._differences: dict[int, list[Change]] = {}
        self._load(paths)

    def trace(self, pin: PinMatch, *, most: int) -> list[ValueSpan]:
        """The pin's latest `most` values, newest first. Empty if it was never committed."""
        spans: list[ValueSpan] = []
        newest = current = None
        try:
            newest = current = _same_pin(pin, [], self._pins_at(0, pin.files, pin.engine))
            place = 0
            while current and newest and len(spans) < most:
                place = self._next_change(place, current.files)
                earlier, resume = self._before(place, current)
                if earlier is None or earlier.value != current.value:
                    spans.append(ValueSpan(newest, self._commits[place]))
                    newest = earlier
                current, place = earlier, resume
        except _CutOff:
            spans.append(ValueSpan(newest or pin, None))
        return spans

    def first_seen(self, path: str) -> datetime.date | None:
        """The day on which the file at `path` was first committed."""
        self._load([path])
        return self._commits[self._changes[path][-1][0]].date if self._changes[path] else None

    def _before(self, place: int, pin: PinMatch) -> tuple[PinMatch | None, int]:
        """What the pin was before the commit at `place`, and the place at which it was that."""
        if self._commits[place].id in self._repository.cut_off:
            raise _CutOff
        if place + 1 == len(self._commits):
            return None, place
        now = self._pins_at(place, pin.files, pin.engine)
        earlier = _same_pin(pin, now, self._pins_at(place + 1, pin.files, pin.engine))
        if earlier := earlier or self._moved_from(place, pin):
            return earlier, place + 1
        # It may have been taken out for a while, and put back by a revert.
        for older, _ in self._changes[pin.files[0]]:
            if older > place:
                found = self._pins_at(older, pin.files, pin.engine)
                if namesakes := [s for s in found if s.name == pin.name and s.value == pin.value]:
                    return namesakes[0], older
                if any(s.name == pin.name for s in found):
                    return _same_pin(pin, now, found), older
        return None, place

    def _moved_from(self, place: int, pin: PinMatch) -> PinMatch | None:
        """The pin in another file that the same commit took it out of, or pointed away from."""
        if place not in self._differences:
            parent, commit = self._commits[place + 1].id, self._commits[place].id
            self._differences[place] = self._repository.difference(parent, commit)
        before: list[PinMatch] = []
        after: list[PinMatch] = []
        for change in self._differences[place]:
            if change.before and _could_hold(change, pin):
                try:
                    before += self._read(change.path, change.before, place + 1)
                    after += self._read(change.path, change.after, place)
                except _CutOff:
                    continue
        kept = {(s.file, s.name) for s in _of_engine(after, pin.engine)}
        gone = [s for s in _of_engine(before, pin.engine) if (s.file, s.name) not in kept]
        gone.sort(key=lambda s: base_name(s.file) != base_name(pin.file))
        return _same_pin(pin, [], gone)

    def _pins_at(self, place: int, paths: tuple[str, ...], engine: str | None) -> list[PinMatch]:
        self._load(paths)
        found = []
        for path in paths:
            if change := self._last_change(place, path):
                found += self._read(path, change[1].after, change[0])
        return _of_engine(found, engine)

    def _next_change(self, place: int, paths: tuple[str, ...]) -> int:
        self._load(paths)
        changes = [self._last_change(place, path) for path in paths]
        return min((change[0] for change in changes if change), default=len(self._commits) - 1)

    def _last_change(self, place: int, path: str) -> tuple[int, Change] | None:
        changes = self._changes[path]
        index = bisect_left(changes, place, key=lambda change: change[0])
        return changes[index] if index < len(changes) else None

    def _load(self, paths: Iterable[str]) -> None:
        """One walk of the history serves all the paths that it is asked about."""
        new = {path for path in paths if path not in self._changes}
        if new:
            self._changes.update({path: [] for path in new})
            for change in self._repository.changes(self._commits[0].id, sorted(new)):
                if change.commit not in self._places:
                    raise FumehoodError("git's log names a commit that is not in its history")
                if change.path in new:
                    self._changes[change.path].append((self._places[change.commit], change))

    def _read(self, path: str, entry: Entry | None, place: int) -> list[PinMatch]:
        if entry is None:
            return []
        if (path, entry) not in self._matches:
            if entry.mode == SUBMODULE:
                listing = self._repository.read(f"{self._commits[place].id}:.gitmodules") or b""
                address = submodules.addresses(as_text(listing)).get(path)
                found = submodules.find(path, entry.object, address)
            elif (data := self._repository.read(entry.object)) is None:
                raise _CutOff
            else:
                file = File(path, as_text(data))
                wanted = registry.is_promising(file) or path in self._changes
                found = registry.find_all(file) if wanted else []
            self._matches[path, entry] = found
        return self._matches[path, entry]


def _of_engine(matches: list[PinMatch], engine: str | None) -> list[PinMatch]:
    return [s for s in link(matches) if s.engine == engine and s.form != "computed"]


def _could_hold(change: Change, pin: PinMatch) -> bool:
    """A script may have lived under docs/ for a while, but a test's pin is not the product's."""
    if change.before and change.before.mode == SUBMODULE:
        return True
    same_name = base_name(change.path) == base_name(pin.file)
    if same_name and change.after is None:
        return True
    alike = (purpose(change.path) == "test") == (purpose(pin.file) == "test")
    return alike and registry.is_searched(change.path)


def _same_pin(pin: PinMatch, now: list[PinMatch], earlier: list[PinMatch]) -> PinMatch | None:
    """Among `earlier`, the one that became `pin`. The others in `now` have their own pasts."""
    others = {(s.name, s.value) for s in now} - {(pin.name, pin.value)}
    names = {s.name for s in now}
    free = [s for s in earlier if (s.name, s.value) not in others]
    renamed = [s for s in free if s.name not in names and s.ecosystem == pin.ecosystem]
    for candidates in (
        [s for s in free if s.name == pin.name and s.value == pin.value],
        [s for s in free if s.name == pin.name],
        [s for s in free if s.value == pin.value and s.name not in names],
        renamed if len({s.value for s in renamed}) == 1 else [],
    ):
        if candidates:
            return replace(candidates[0], fork=candidates[0].fork or pin.fork)
    return None
