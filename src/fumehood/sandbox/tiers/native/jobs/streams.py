"""Our ends of a job's standard streams: three pipes, or a terminal. All of it runs in the loop."""

import fcntl
import functools
import os
import select
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from fumehood._base import proc
from fumehood.sandbox.supervisor.loop import Loop
from fumehood.sandbox.supervisor.worker import CHUNK
from fumehood.sandbox.tiers.native.jobs.state import JobState

_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_OPEN_TERMINAL = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
_IUTF8 = 0o40000  # Without it, Backspace takes only the last byte of a letter such as é.
_REST = 0.01  # Between two reads from a job whose reader is far behind.
_MOST_LAST_READS = 256


class JobStreams:
    def __init__(self, job: JobState, loop: Loop, terminals: int) -> None:
        """`terminals` is the sandbox's /dev/pts."""
        self._job, self._loop = job, loop
        # We keep the far ends too, or a guest could close its own and have SIGPIPE sent to us.
        self.far_ends: list[int] = []
        self._outputs: dict[int, str] = {}
        self._input = -1
        # Takes the output for as long as the job is still part of a run.
        self.diverted: Callable[[str, bytes], None] | None = None
        self._owned: list[int] = []
        try:
            proc.fill_standard_streams()
            if job.size:
                self._open_terminal(terminals)
            else:
                self._open_pipes()
        except OSError:
            self.close()
            raise
        for descriptor in (self._input, *self._outputs):
            os.set_blocking(descriptor, False)
        self._watch_outputs()

    def resize(self) -> None:
        if self._job.size and self._owned:
            termios.tcsetwinsize(self._owned[0], self._job.size)

    def send_input(self) -> None:
        """Write what the caller has left for the job, as fast as the job takes it."""
        job = self._job
        if self._input < 0:
            return None
        with job.changed:
            with suppress(BlockingIOError):
                sent = job.unsent[: os.write(self._input, job.unsent[:CHUNK])]
                del job.unsent[: len(sent)]
                if job.size and sent:
                    job.output.unfinished.note_typed(bytes(sent))
            more, last = bool(job.unsent), job.input_closed
            job.changed.notify_all()
        if more:
            return self._loop.watch(self._input, self.send_input, select.POLLOUT)
        self._loop.unwatch(self._input)
        if last:
            self._owned.remove(self._input)
            os.close(self._input)
            self._input = -1
        return None

    def drain(self) -> None:
        for descriptor in self._outputs:
            for _ in range(_MOST_LAST_READS):
                if not self._read(descriptor):
                    break

    def close(self) -> None:
        self._loop.cancel(self._watch_outputs)
        self._outputs, self._input = {}, -1
        while self._owned:
            self._loop.unwatch(self._owned[-1])
            os.close(self._owned.pop())

    def _open_pipes(self) -> None:
        for stream in ("stdin", "stdout", "stderr"):
            read, write = os.pipe()
            self._owned += (read, write)
            if stream == "stdin":
                self._input = write
            else:
                self._outputs[read] = stream
            self.far_ends.append(read if stream == "stdin" else write)

    def _open_terminal(self, terminals: int) -> None:
        self._owned.append(master := os.open("ptmx", _OPEN_TERMINAL, dir_fd=terminals))
        fcntl.ioctl(master, _TIOCSPTLCK, bytes(4))
        self._owned.append(far_end := fcntl.ioctl(master, _TIOCGPTPEER, _OPEN_TERMINAL))
        input_modes, *other_modes = termios.tcgetattr(far_end)
        termios.tcsetattr(far_end, termios.TCSANOW, [input_modes | _IUTF8, *other_modes])
        self._input = os.dup(master)  # The loop has one handler for each descriptor.
        self._owned.append(self._input)
        self._outputs, self.far_ends = {master: "stdout"}, [far_end] * 3
        self.resize()

    def _watch_outputs(self) -> None:
        for descriptor in self._outputs:
            self._loop.watch(descriptor, functools.partial(self._on_output, descriptor))

    def _on_output(self, descriptor: int) -> None:
        job = self._job
        behind = job.output.size >= job.backlog
        if (behind and job.lossless) or not self._read(descriptor) or behind:
            self._loop.unwatch(descriptor)
            self._loop.call_at(time.monotonic() + _REST, self._watch_outputs)

    def _read(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, CHUNK)
        except OSError:  # Nothing waits, or the terminal has been hung up.
            return False
        if self.diverted:
            self.diverted(self._outputs[descriptor], data)
        else:
            with self._job.changed:
                self._job.output.add(self._outputs[descriptor], data)
                self._job.changed.notify_all()
        return bool(data)
