"""Serves a session's tools and events between its runs, when only jobs can cause any."""

import threading
from contextlib import suppress

from fumehood._base.errors import FumehoodError
from fumehood.client._callbacks import Callbacks
from fumehood.client._connection import Endpoint, Lines
from fumehood.sandbox.supervisor.run import Input


class Listener:
    def __init__(self, endpoint: Endpoint, callbacks: Callbacks, path: str) -> None:
        self._endpoint, self._callbacks, self._path = endpoint, callbacks, path
        self._lines: Lines | None = None
        self._starting = threading.Lock()

    def start(self) -> None:
        """Returns once the daemon would ask us. It does nothing if that is so already."""
        with self._starting:
            if self._lines is None:
                self._lines = lines = Lines(self._endpoint, self._path)
                threading.Thread(target=self._serve, args=(lines,), daemon=True).start()

    def hang_up(self) -> None:
        if lines := self._lines:
            lines.hang_up()

    def _serve(self, lines: Lines) -> None:
        try:
            with suppress(FumehoodError), lines:
                self._callbacks.serve(lines, Input(None), None)
        finally:
            self._lines = None
