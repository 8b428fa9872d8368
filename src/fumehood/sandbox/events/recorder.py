"""The one point that every event passes."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fumehood.sandbox.broker.secrets import Vault

    OnEvent = Callable[[dict[str, Any]], object]


class Recorder:
    def __init__(self, path: str | None, on_event: OnEvent | None, vault: Vault) -> None:
        self._path, self._on_event, self._vault = path, on_event, vault
        self.active = bool(path or on_event)
        self._session = os.urandom(8).hex()
        self.run = 0

    def record(self, event: str, **fields: object) -> None:
        """Raises if the event cannot be kept, so that what it announces does not happen."""
        if not self.active:
            return
        from datetime import UTC, datetime

        from fumehood.sandbox.events import writer

        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "event": event, "session": self._session, "run": self.run}
        entry |= self._vault.scrub_data(fields)
        if self._path:
            writer.append(self._path, entry)
        if self._on_event:
            self._on_event(entry)
