"""Collects a run's two output streams, under one limit."""

from __future__ import annotations

import codecs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.broker.secrets import Vault

    OnOutput = Callable[[str, bytes], object]


class Output:
    def __init__(self, limit: int, vault: Vault, on_output: OnOutput | None) -> None:
        self._room = limit
        self._vault = vault
        self._on_output = on_output
        self._kept = {"stdout": bytearray(), "stderr": bytearray()}
        # Bytes that may be the start of a secret or of a character, until more arrive.
        self._held = {"stdout": b"", "stderr": b""}
        self.overflowed = False

    def add(self, stream: str, data: bytes) -> None:
        if len(data) > self._room:
            data, self.overflowed = data[: self._room], True
        self._room -= len(data)
        data = self._vault.scrub(self._held[stream] + data)
        ready = len(data) - max(self._vault.unfinished(data), _unfinished_character(data))
        self._held[stream] = data[ready:]
        self._pass_on(stream, data[:ready])

    def finish(self) -> tuple[bytes, bytes]:
        for stream, data in self._held.items():
            self._pass_on(stream, data)
        return bytes(self._kept["stdout"]), bytes(self._kept["stderr"])

    def _pass_on(self, stream: str, data: bytes) -> None:
        self._kept[stream] += data
        if data and self._on_output:
            self._on_output(stream, data)


def _unfinished_character(data: bytes) -> int:
    tail = data[-3:]
    return len(tail) - codecs.utf_8_decode(tail, "ignore", False)[1]
