"""Messages between a worker and its supervisor: a kind, a length, and that many bytes.

The worker chooses the kind, so a guest cannot pass off a question as a result.
"""

import os

from fumehood.sandbox.process import sockets

HEADER_SIZE = 5
# Where a worker finds its end of the channel.
CHANNEL = 3

# From the worker, before any guest code runs.
FOLDER = b"F"  # Its process id, with a descriptor of its private /tmp.
HANDLES = b"H"  # Further descriptors, from a native sandbox.
READY = b"K"  # The names of the walls that it applied.
FAILED = b"E"  # The step that failed, a colon, and why.
# From the supervisor.
RUN = b"R"  # JSON: the program and its inputs.
ANSWER = b"A"  # JSON: the broker's answer to a question.
STOP = b"S"  # To a native sandbox: end the command that is running.
# From the worker, during a run.
ASK = b"Q"  # JSON: the guest's question for the broker.
RESULT = b"D"  # JSON: how the program ended.
EXITED = b"X"  # The status with which the guest ended its whole instance.
TRAPPED = b"T"  # The engine's message.
OUT_OF_MEMORY = b"M"


class StartFailure(Exception):
    """A worker could not get ready. Its arguments are the step and the cause."""


def pack(kind: bytes, body: bytes) -> bytes:
    return kind + len(body).to_bytes(4) + body


def send(kind: bytes, body: bytes = b"") -> None:
    """Write one message to the supervisor."""
    data = memoryview(pack(kind, body))
    while data:
        data = data[os.write(CHANNEL, data) :]


def receive() -> bytes:
    """Wait for the supervisor's next message. Raises `EOFError` once it has gone."""
    return _read(int.from_bytes(_read(HEADER_SIZE)[1:]))


def _read(size: int) -> bytes:
    chunks = []
    while size:
        chunk = os.read(CHANNEL, min(size, 1 << 18))
        if not chunk:
            raise EOFError
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


def announce(folder: int) -> None:
    """Hand the supervisor this worker's /tmp, so that its files outlive a kill."""
    send_with_descriptors(FOLDER, b"%d" % os.getpid(), [folder])


def send_with_descriptors(kind: bytes, body: bytes, descriptors: list[int]) -> None:
    channel = sockets.adopt(CHANNEL)
    try:
        sockets.send_with_descriptors(channel, pack(kind, body), descriptors)
    finally:
        channel.detach()


def receive_with_descriptors() -> tuple[bytes, bytes, list[int]]:
    """The kind and body of the supervisor's next message, and the descriptors that came with it."""
    channel = sockets.adopt(CHANNEL)
    try:
        header, descriptors = sockets.receive_with_descriptors(channel, HEADER_SIZE)
    finally:
        channel.detach()
    header += _read(HEADER_SIZE - len(header))
    return header[:1], _read(int.from_bytes(header[1:])), descriptors


def report(channel: int, error: Exception) -> None:
    """Tell the supervisor why a worker did not get ready."""
    step, cause = error.args if isinstance(error, StartFailure) else ("start", repr(error))
    try:
        os.write(channel, pack(FAILED, f"{step}:{cause}".encode(errors="replace")))
    except OSError:
        pass  # The supervisor has given up on this worker.
