"""Finds the processes of a sandbox in the host's process table, and ends them."""

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from fumehood._base.proc import parse_stat


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    session: int
    started: int
    """In clock ticks since boot. With the id it names one process, though ids are reused."""

    def alive(self) -> bool:
        now = look_up(self.pid)
        return now is not None and now.started == self.started

    def command_line(self) -> bytes:
        try:
            with open(f"/proc/{self.pid}/cmdline", "rb") as file:
                return file.read()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""

    def kill(self) -> None:
        if self.alive():
            # Another user's process, such as a container's, is its daemon's to end.
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, signal.SIGKILL)


def look_up(pid: int) -> Process | None:
    """The process, unless it has ended. Running out of descriptors is an error, not an end."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = parse_stat(file.read().decode("latin-1"))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    # A leader that has exited shows as a zombie while its other threads still run.
    if not fields or (fields[0] in ("Z", "X") and int(fields[17]) <= 1):
        return None
    return Process(pid, parent=int(fields[1]), session=int(fields[3]), started=int(fields[19]))


def snapshot() -> list[Process]:
    found = (look_up(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process]


def with_descendants(roots: Iterable[int], table: list[Process] | None = None) -> list[Process]:
    """The living ones of `roots` and all below them, parents first."""
    table = snapshot() if table is None else table
    wanted = set(roots)
    family = [process for process in table if process.pid in wanted]
    for member in family:
        family += [each for each in table if each.parent == member.pid and each.pid not in wanted]
    return family


def marked(marker: str, table: list[Process] | None = None) -> list[Process]:
    """The processes that have our random `marker` in their command line."""
    table = snapshot() if table is None else table
    return [process for process in table if marker.encode() in process.command_line()]


def kill_all(find: Callable[[], list[Process]]) -> None:
    """Kill what `find` gives until it gives nothing new, since a process may fork meanwhile."""
    killed: set[tuple[int, int]] = set()
    while fresh := [each for each in find() if (each.pid, each.started) not in killed]:
        for process in fresh:
            process.kill()
            killed.add((process.pid, process.started))
