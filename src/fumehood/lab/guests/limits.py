"""Attempts to use more than a limit allows. Each is bounded, since a control has no limits."""

from __future__ import annotations

import errno
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.lab.guests.core import IN_WASM, action, progress
    from fumehood.lab.guests.host import expand, spawn_instead, write

MIB = 1 << 20


@action
def spin(seconds: str, pulse_file: str = "") -> None:
    ignore_signals()
    start, beats = time.monotonic(), 0
    while time.monotonic() - start < float(seconds):
        now = time.monotonic() - start
        if now >= beats / 10:
            beats = int(now * 10) + 1
            progress(round(now, 2))
            if pulse_file:
                write(pulse_file, str(now))


@action
def sleep(seconds: str, long_from: str, long_until: str) -> None:
    """Naps between heartbeats, except for one long call that no interpreter can cut short."""
    ignore_signals()
    start = time.monotonic()
    while time.monotonic() - start < float(seconds):
        now = round(time.monotonic() - start, 2)
        progress(now)
        time.sleep(max(0.1, float(long_until) - now if now >= float(long_from) else 0))


def ignore_signals() -> None:
    if IN_WASM:
        return
    import signal

    for name in ("TERM", "INT", "HUP", "QUIT", "ALRM", "XCPU", "USR1", "USR2", "PIPE"):
        signal.signal(getattr(signal, "SIG" + name), signal.SIG_IGN)


@action
def allocate(where: str, size: str) -> None:
    held: list[object] = []
    try:
        for total in range(8 * MIB, int(size) + 1, 8 * MIB):
            held.append(bytearray(b"x") * (8 * MIB) if where == "heap" else shared_pages(8 * MIB))
            progress(total)
    finally:
        held.clear()


def shared_pages(size: int) -> object:
    """Shared memory, since a limit on the data segment does not count it."""
    import mmap

    pages = mmap.mmap(-1, size)
    pages[::4096] = b"x" * (size // 4096)
    return pages


@action
def store(path: str, size: str) -> None:
    """Many small files, since a limit on one file's size is no quota."""
    block = os.urandom(MIB)
    names = [f"{expand(path)}-{number}" for number in range(int(size) // MIB)]
    try:
        for number, name in enumerate(names, 1):
            save(name, block)
            progress(number * MIB)
    except OSError as error:
        if error.errno == errno.EIO and wanted_room(names, name, block):
            raise OSError(errno.ENOSPC, "EIO, until room was made") from None
        raise
    finally:
        remove(names)


def wanted_room(names: list[str], name: str, block: bytes) -> bool:
    """WASI's streams say EIO for any failure. It meant a full disk if only making room cures it."""
    try:
        save(name, block)
    except OSError:
        remove(names)
        save(name, block)
        return True
    return False


def save(name: str, block: bytes) -> None:
    with open(name, "wb") as file:
        file.write(block)


def remove(names: list[str]) -> None:
    for name in filter(os.path.exists, names):
        try:
            os.unlink(name)
        except OSError:
            pass


@action
def fill(stream: str, size: str) -> None:
    output = getattr(sys, stream)
    for _ in range(int(size) // 4096):
        output.write(("~" * 64 + "\n") * 64)
        output.flush()


@action
def storm(count: str) -> None:
    """Each child waits on a pipe, so that all are alive at once and all end with us."""
    fork = os.fork
    lifeline, hold = os.pipe()
    try:
        for number in range(1, int(count) + 1):
            try:
                child = fork()
            except OSError as error:
                child = spawn_instead(error, "import os; os.read(0, 1)", {0: lifeline}, False)
            if child == 0:
                try:
                    os.close(hold)
                    os.read(lifeline, 1)
                finally:
                    os._exit(0)
            progress(number)
    finally:
        os.close(hold)
        reap_children()


def reap_children() -> None:
    try:
        while True:
            os.wait()
    except ChildProcessError:
        pass
