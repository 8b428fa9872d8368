"""A run's two output streams: kept under one limit by the loop, and read by the caller's thread.

The loop never waits for the reader, which only follows it through what has been kept.
"""

from __future__ import annotations

import _thread
import codecs
from _queue import SimpleQueue

from fumehood._base.startup import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fumehood.sandbox.broker.secrets import Scrubber, Vault
    from fumehood.sandbox.supervisor.displays import Display, Displays

    OnOutput = Callable[[str, bytes], object]

_CHUNK = 1 << 16
_MOST_NOTES = 256
# No spelling of a secret is longer, or holds any byte but these.
_LONGEST_SECRET = 3 << 14
_PROMPT_ENDS = (b" ", b":", b">", b"?", b"]", b")")
_PRINTABLE = bytes(range(0x20, 0x7F))


class Output:
    def __init__(self, limit: int, vault: Vault, on_output: OnOutput | None) -> None:
        self._room, self._vault, self.on_output = limit, vault, on_output
        self._kept = {"stdout": bytearray(), "stderr": bytearray()}
        # What the reader is given. It differs from what is kept only where there are secrets.
        self._streamed = self._kept
        self._scrubbers: dict[str, StreamScrubber] = {}
        if on_output and vault.all_spellings:
            self._streamed = {stream: bytearray() for stream in self._kept}
            self._scrubbers = {stream: StreamScrubber(vault) for stream in self._kept}
        self._held = {"stdout": b"", "stderr": b""}
        self._delivered = {"stdout": 0, "stderr": 0}
        # For the reader, in order: how far a stream had got, something to call, or the end.
        self._notes: SimpleQueue[tuple[str, int] | Callable[[], object] | None] = SimpleQueue()
        self.overflowed = False
        self._displays: Displays | None = None
        self._lock = _thread.allocate_lock()  # A native guest's displays come through threads.

    def add(self, stream: str, data: bytes) -> None:
        with self._lock:
            if len(data) > self._room:
                data, self.overflowed = self._cut_at_the_limit(stream, data), True
            self._room = max(self._room - len(data), 0)
        self._keep(stream, *holding_back(self._held[stream] + data, self._vault.for_caller()))

    def add_to_display(self, piece: dict[str, Any]) -> dict[str, object]:
        """For any thread. Returns the reply for the guest."""
        from fumehood.sandbox.supervisor.displays import Displays

        with self._lock:
            self._displays = self._displays or Displays()
            if (cost := self._displays.cost(piece)) > self._room:
                self.overflowed = True
                return {"room": 0}
            self._room -= cost
            return self._displays.add(piece) or {"room": self._room}

    def displays(self) -> list[Display]:
        if not self._displays:
            return []
        return [self._vault.for_caller().scrub_data(each) for each in self._displays.finished]

    def after_delivery(self, action: Callable[[], object]) -> bool:
        """Have the reader call `action` once it has caught up. False if it has already."""
        for stream, held in self._held.items():
            self._keep(stream, held, _unfinished_character(held))
        behind = any(self._delivered[name] < len(data) for name, data in self._streamed.items())
        if self.on_output and behind:
            self._notes.put(action)
        return bool(self.on_output and behind)

    def close(self) -> None:
        for stream, held in self._held.items():
            self._keep(stream, held, 0)
        self._notes.put(None)

    def deliver(self) -> None:
        """In the caller's thread: pass the output on as it comes, until `close`."""
        while True:
            note = self._notes.get()
            if isinstance(note, tuple):
                self._deliver(*note)
            if not isinstance(note, tuple) or self._notes.empty():  # `_keep` may have skipped some.
                for stream, data in self._streamed.items():
                    self._deliver(stream, len(data))
            if note is None:
                return
            if callable(note):
                note()

    def whole(self, stream: str) -> bytes:
        return self._vault.for_caller().scrub(bytes(self._kept[stream]))

    def _cut_at_the_limit(self, stream: str, data: bytes) -> bytes:
        """A secret that lies across the limit is kept whole, or its start could not be scrubbed."""
        if self.overflowed:
            return data[: self._room]
        held = self._held[stream]
        _, end = self._vault.for_caller().value_across(held + data, len(held) + self._room)
        return data[: end - len(held)]

    def _keep(self, stream: str, data: bytes, hold: int) -> None:
        ready, self._held[stream] = data[: len(data) - hold], data[len(data) - hold :]
        self._kept[stream] += ready
        if self._scrubbers:
            self._streamed[stream] += self._scrubbers[stream].scrub(ready)[0]
        if self.on_output and ready and self._notes.qsize() < _MOST_NOTES:
            self._notes.put((stream, len(self._streamed[stream])))

    def _deliver(self, stream: str, end: int) -> None:
        while self.on_output and (start := self._delivered[stream]) < end:
            data = bytes(self._streamed[stream][start : min(end, start + _CHUNK)])
            if start + len(data) < end:
                data = data[: len(data) - _unfinished_character(data)]
            self.on_output(stream, data)
            self._delivered[stream] += len(data)


class StreamScrubber:
    """Scrubs a stream piece by piece. Of a secret that began in an earlier one, no more passes."""

    def __init__(self, vault: Vault) -> None:
        self._vault, self._longest = vault, max(map(len, vault.all_spellings), default=0)
        self._shown = b""  # The end of what it has let through.

    def scrub(self, data: bytes) -> tuple[bytes, int]:
        """Also returns how many of the bytes before this piece have proved to be a secret's."""
        if not (data and self._longest):
            return data, 0
        scrubber, shown = self._vault.for_caller(), self._shown
        start, _ = scrubber.value_across(shown + data, len(shown))
        data = scrubber.scrub(shown[start:] + data)
        self._shown = (shown[:start] + data)[-self._longest :]
        return data, len(shown) - start


def holding_back(data: bytes, scrubber: Scrubber) -> tuple[bytes, int]:
    """`data`, and how many of its last bytes must wait for more before anyone sees them."""
    hold = _unfinished_character(data)
    if scrubber.active:
        # Half a secret cannot be scrubbed, so an unfinished line waits, unless it is a prompt.
        # Holding back only what begins a secret would spell it out to whoever is watching.
        line = 0 if data.endswith(_PROMPT_ENDS) else len(data) - len(data.rstrip(_PRINTABLE))
        if line > _LONGEST_SECRET + _CHUNK:
            data, line = scrubber.scrub(data), _LONGEST_SECRET
        hold = max(hold, line)
    return data, hold


def _unfinished_character(data: bytes) -> int:
    tail = data[-3:]
    return len(tail) - codecs.utf_8_decode(tail, "ignore", False)[1]
