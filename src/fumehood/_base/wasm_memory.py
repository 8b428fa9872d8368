"""Finds a WebAssembly component's memory and its changed pages, which wasmtime has no call for."""

import os

from fumehood._base import proc

PAGE = 1 << 16
# wasmtime reserves this much for a memory, and keeps what is not in use yet from all access.
RESERVED = 1 << 32
# A page's entry in pagemap has eight bytes, of which the last has these flags.
_PRESENT, _SWAPPED, _OF_A_FILE = 0x80, 0x40, 0x20
_IS_CHANGED = bytes(
    b"01"[bool(flags & (_PRESENT | _SWAPPED)) and not flags & _OF_A_FILE] for flags in range(256)
)


def find(process: str, compiled: str) -> int:
    """Its address in a process with one guest, given as its folder in /proc. 0 if there is none."""
    return min(find_all(proc.read(f"{process}/maps"), compiled), default=0)


def find_all(maps: str, compiled: str) -> set[int]:
    """The address of each guest's memory, from the text of /proc/PID/maps.

    A memory has a writable mapping of the compiled file, with blank pages on either side. A guard
    comes before those, and the rest of the reservation after them.
    """
    name, found = f"/{os.path.basename(compiled)}", set()
    start, has_image = 0, False  # Of what has come since the last guard.
    for line in maps.split("\n"):
        span, _, rest = line.partition(" ")
        if rest.startswith("---p"):
            end = int(span.partition("-")[2], 16)
            if has_image and end - start >= RESERVED:
                found.add(start)
            start, has_image = end, False
        elif start and rest.startswith("rw-p") and name in rest:
            has_image = True
    return found


def changed_pages(pagemap: int, address: int, size: int) -> bytes:
    """A digit for each of the kernel's pages: 1 if it is the process's own, and no longer a file's.

    `pagemap` is a descriptor of /proc/PID/pagemap. The answer is short if the process has gone.
    """
    page = os.sysconf("SC_PAGESIZE")
    return os.pread(pagemap, size // page * 8, address // page * 8)[7::8].translate(_IS_CHANGED)
