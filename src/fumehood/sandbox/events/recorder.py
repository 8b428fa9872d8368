"""Stamps a session's events, scrubs secrets from them, and gives them to the log and the caller."""

from __future__ import annotations

import os

from fumehood._base.startup import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fumehood.sandbox.broker.secrets import Vault

    OnEvent = Callable[[dict[str, Any]], object]


class Recorder:
    def __init__(
        self, path: str | None, on_event: OnEvent | None, vault: Vault, user: str | None = None
    ) -> None:
        self._path, self._on_event, self._vault = path, on_event, vault
        self._user = {"user": user} if user else {}
        self.active = bool(path or on_event)
        self._session = os.urandom(8).hex()
        self.run = 0
        # The run's. It shortens the wait for a log that another writer has locked.
        self.deadline: float | None = None
        self._found_locked = False

    def record(self, event: str, **fields: object) -> None:
        """Raises if the event cannot be kept, so that what it announces does not happen."""
        if not self.active:
            return
        from datetime import UTC, datetime

        from fumehood.sandbox.events import writer

        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "event": event, "session": self._session, "run": self.run}
        entry |= self._user
        if self._path:
            try:
                # After one wait in vain, the events that report the failure wait only briefly.
                logged = entry | self._vault.for_log.scrub_data(fields)
                writer.append(self._path, logged, 0 if self._found_locked else self.deadline)
            except writer.LogLockedError:
                self._found_locked = True
                raise
            self._found_locked = False
        if self._on_event:
            self._on_event(entry | self._vault.for_caller().scrub_data(fields))
