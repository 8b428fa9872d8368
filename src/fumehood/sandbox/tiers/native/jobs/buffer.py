"""A job's unread output: scrubbed as it comes, and bounded whether or not anyone reads."""

from collections import deque

from fumehood.sandbox.broker.secrets import Vault
from fumehood.sandbox.supervisor.output import StreamScrubber, holding_back
from fumehood.sandbox.tiers.native import refusals
from fumehood.sandbox.tiers.native.jobs.unfinished import UnfinishedLines

# Each costs memory beside its bytes, and a guest makes one by changing streams.
_MOST_CHUNKS, _COST_OF_A_CHUNK = 1 << 16, 256
_LAST_WORDS = 4096


class OutputBuffer:
    """Not safe from threads: its job's lock guards it."""

    def __init__(self, limit: int, vault: Vault) -> None:
        self.limit, self._vault = limit, vault
        self._chunks: deque[tuple[str, bytearray]] = deque()
        self._ends = {"stdout": b"", "stderr": b""}  # Read or not. They may show why it failed.
        self._held = {"stdout": b"", "stderr": b""}
        self.unfinished = UnfinishedLines()
        self._scrubbers = {stream: StreamScrubber(vault) for stream in self._held}
        self.size = self.dropped = 0

    @property
    def last_words(self) -> bytes:
        return refusals.last_words(self._ends["stdout"], self._ends["stderr"])

    def add(self, stream: str, new: bytes) -> None:
        """An unfinished line waits for its end, as in a run, unless it is being typed or drawn."""
        scrubber = self._vault.for_caller()
        data, hold = holding_back(self._held[stream] + new, scrubber)
        if scrubber.active and self.unfinished.may_show(data, new):
            hold = 0
        self._held[stream] = data[len(data) - hold :]
        self._keep(stream, data[: len(data) - hold])

    def note_earlier(self, stream: str, data: bytes) -> None:
        """Output of the run that leaves this job behind, in which a secret may begin."""
        self._scrubbers[stream].scrub(data)

    def close(self) -> None:
        for stream, held in self._held.items():
            self._keep(stream, held)
            self._held[stream] = b""

    def take(self, most: int | None = None) -> list[tuple[str, bytes]]:
        """All of it, or else its oldest `most` bytes. Each chunk counts as a few more."""
        chunks = []
        room = float("inf") if most is None else most
        while self._chunks and room > 0:
            stream, data = self._chunks[0]
            size = int(min(len(data), room))
            chunks.append((stream, bytes(data[:size])))
            del data[:size]
            if not data:
                self._chunks.popleft()
            self.size, room = self.size - size, room - size - _COST_OF_A_CHUNK
        return chunks

    def unread(self, stream: str) -> bytes:
        whole = b"".join(data for each, data in self._chunks if each == stream)
        return self._vault.for_caller().scrub(whole)

    def _take_back(self, stream: str, size: int) -> None:
        """The stream's last `size` bytes, as far as they are still unread."""
        index = len(self._chunks)
        while size and index:
            each, data = self._chunks[index := index - 1]
            if each == stream:
                taken = min(size, len(data))
                del data[-taken:]
                self.size, size = self.size - taken, size - taken
                if not data:
                    del self._chunks[index]

    def _keep(self, stream: str, data: bytes) -> None:
        data, too_many = self._scrubbers[stream].scrub(data)
        self._take_back(stream, too_many)
        if not data:
            return
        if not (self._chunks and self._chunks[-1][0] == stream):
            self._chunks.append((stream, bytearray()))
        self._chunks[-1][1].extend(data)
        self._ends[stream] = (self._ends[stream] + data[-_LAST_WORDS:])[-_LAST_WORDS:]
        self.size += len(data)
        while self.size > self.limit or len(self._chunks) > _MOST_CHUNKS:
            oldest = self._chunks[0][1]
            lost = min(len(oldest), self.size - self.limit) if self.size > self.limit else 0
            lost = lost or len(oldest)
            del oldest[:lost]
            self.size, self.dropped = self.size - lost, self.dropped + lost
            if not oldest:
                self._chunks.popleft()
