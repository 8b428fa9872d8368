"""A pin's bump policy: what its configuration promises, held against what happened."""

import datetime
from collections.abc import Iterator
from functools import cache
from typing import Protocol

from fumehood._base.errors import FumehoodError
from fumehood.pins.bump import dependabot, renovate, workflows
from fumehood.pins.bump.coverage import LARGEST_CONFIG, Checkout, Coverage
from fumehood.pins.resolve.history import History, ValueSpan
from fumehood.pins.source.git import Commit
from fumehood.pins.source.snapshot import Snapshot
from fumehood.pins.text.match import File, PinMatch
from fumehood.results.pins import Bump

_LEVELS = ("none", "partial", "automatic")
_ENOUGH_MANUAL_BUMPS = 3
_LONG_WAIT = datetime.timedelta(days=90)
_MOST_BRANCHES = 50


class Updater(Protocol):
    def reads(self, path: str) -> bool: ...

    def coverage(
        self, config: File, pin: PinMatch, file: File, checkout: Checkout
    ) -> Iterator[Coverage]: ...


_UPDATERS: tuple[Updater, ...] = (workflows, dependabot, renovate)


def is_configuration(path: str) -> bool:
    return any(updater.reads(path) for updater in _UPDATERS)


class Policies:
    def __init__(self, snapshot: Snapshot, history: History | None, as_of: datetime.date) -> None:
        self._snapshot = snapshot
        self._history = history
        self._as_of = as_of
        paths = set(snapshot.paths)
        self._checkout = Checkout(
            snapshot.repository.branch if snapshot.repository else None,
            cache(lambda path: (path in paths and snapshot.text(path)) or ""),
        )
        self._configs: list[File] = []
        for path in filter(is_configuration, snapshot.paths):
            text = snapshot.text(path) or ""
            if len(text) <= LARGEST_CONFIG:
                self._configs.append(File(path, text))
            else:
                snapshot.unread.add(path)

    def of(
        self, pin: PinMatch, file: File, past: list[ValueSpan], outdated: datetime.date | None
    ) -> tuple[Bump, str]:
        """`outdated` is the day on which a higher release first came out."""
        answers = [
            (answer, config.path)
            for updater in _UPDATERS
            for config in self._configs
            if updater.reads(config.path)
            for answer in updater.coverage(config, pin, file, self._checkout)
        ]
        if not answers:
            return "none", "The repository has no bot configuration or workflow that moves it."
        best, path = max(answers, key=lambda each: _LEVELS.index(each[0].level))
        if best.bot:
            installed = self._history.first_seen(path) if self._history else None
            # The commits that moved the pin since the bot was set up. The oldest value was written
            # when the pin was made, which is no bump.
            starts = (span.start for span in past[:-1] if span.start)
            bumps = [commit for commit in starts if installed and commit.date >= installed]
            if not self._has_acted(best.bot, pin, bumps):
                idleness = self._idleness(installed, bumps, past, outdated) if installed else None
                if doubt := idleness or best.doubt:
                    return "partial", f"{best.reason} {doubt}"
        return best.level, best.reason

    def _has_acted(self, bot: str, pin: PinMatch, bumps: list[Commit]) -> bool:
        repository = self._snapshot.repository
        if repository is None:
            return False
        signed = repository.signatures([commit.id for commit in bumps]) if bumps else []
        return any(bot in text.lower() for text in signed) or self._has_proposal(bot, pin)

    def _idleness(
        self,
        installed: datetime.date,
        bumps: list[Commit],
        past: list[ValueSpan],
        outdated: datetime.date | None,
    ) -> str | None:
        """The evidence, if there is any, that a bot which was not seen to act never does."""
        if len(bumps) >= _ENOUGH_MANUAL_BUMPS:
            return f"Yet people made all {len(bumps)} bumps since it was set up."
        if outdated and past and past[0].start:
            # What the bot did after the last commit that we can see is not known.
            seen = min(self._as_of, self._snapshot.commits[0].date)
            waiting = seen - max(outdated, installed, past[0].start.date)
            if waiting > _LONG_WAIT:
                return f"Yet it never moved it, and a newer release has waited {waiting.days} days."
        return None

    def _has_proposal(self, bot: str, pin: PinMatch) -> bool:
        """People often copy a bot's branch into a commit of their own, and leave the branch."""
        repository = self._snapshot.repository
        assert repository
        branches = [name for name in repository.branches() if f"/{bot}/" in name]
        for branch in branches[:_MOST_BRANCHES]:
            # Dependabot opens a branch for each dependency of a manifest, and names it so.
            if pin.ecosystem and pin.name.rpartition("/")[2] not in branch:
                continue
            try:
                if any(c.path == pin.file for c in repository.difference(f"{branch}^", branch)):
                    return True
            except FumehoodError:
                continue
        return False
