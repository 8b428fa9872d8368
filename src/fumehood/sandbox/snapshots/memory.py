"""Copies the changed pages of a guest's linear memory out of its worker.

A worker maps all of that memory privately, from the compiled guest and from any snapshot that it
began with. So the pages that it has changed are its anonymous ones, which the kernel lists in
/proc/PID/pagemap. They are copied into a sealed file in memory, a layer, which later workers map on
top of the layers before it. The worker takes no part in this, and gets no further right for it.

What is copied is the guest's own data. We never read it, and it only ever becomes linear memory.
"""

import ctypes
import errno
import fcntl
import os
import re
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from fumehood._base.wasm_memory import PAGE as WASM_PAGE
from fumehood._base.wasm_memory import RESERVED, changed_pages

PAGE = os.sysconf("SC_PAGESIZE")
# Each layer is a descriptor, and each of its runs a mapping, in every worker that starts from it.
_MOST_LAYERS, _MOST_RUNS = 6, 256
# Up to this size a layer is the pages that any run writes, scattered all over. A new worker reads
# those in, which is quicker than to map them.
_SMALL = 2 << 20
_CHUNK = 1 << 18
# By number, since portable builds of Python, such as conda's, lack these names and the call.
_CLOEXEC_AND_SEALABLE = 0b11
_ADD_SEALS, _SEALS = 1033, 0b1111  # Against further seals, shrinking, growing and writing.
_libc = ctypes.CDLL(None, use_errno=True)
_read_process = _libc.process_vm_readv
_read_process.restype = ctypes.c_ssize_t
_VECTORS = (ctypes.c_void_p, ctypes.c_ulong)
_read_process.argtypes = (ctypes.c_int, *_VECTORS, *_VECTORS, ctypes.c_ulong)


class Layer:
    """Some pages of a memory, one after another in a file that nobody can change."""

    def __init__(self, pages: int) -> None:
        """Bit n of `pages` stands for page n."""
        self.mapped = pages.bit_count() * PAGE > _SMALL
        self.runs = _runs(pages, self.mapped)  # Each one's offset in the memory, and its length.
        self.pages = sum(((1 << size // PAGE) - 1) << at // PAGE for at, size in self.runs)
        self.size = sum(size for _, size in self.runs)
        self.descriptor: int = _libc.memfd_create(b"fumehood-snapshot", _CLOEXEC_AND_SEALABLE)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, self.descriptor)

    @classmethod
    def holding(cls, pages: int, data: bytes) -> Self:
        layer = cls(pages)
        layer.fill([memoryview(data)])
        return layer

    def fill(self, chunks: Iterable[memoryview]) -> None:
        for left in chunks:
            while left:
                left = left[os.write(self.descriptor, left) :]
        fcntl.fcntl(self.descriptor, _ADD_SEALS, _SEALS)

    def read(self) -> bytes:
        offsets = range(0, self.size, _CHUNK)
        return b"".join([os.pread(self.descriptor, _CHUNK, offset) for offset in offsets])


class MemoryImage(NamedTuple):
    size: int
    layers: tuple[Layer, ...]  # The lowest first.


# Gets an image whose top layer is still empty. A worker can map it, as long as no guest runs there.
BeforeCopying = Callable[[MemoryImage], object]


class WorkerMemory:
    """The linear memory at `address` in the process `pid`, which began as the image `start`."""

    def __init__(self, pid: int, address: int, start: MemoryImage | None) -> None:
        self._pid, self._address = pid, address
        self._size, self._below = start or MemoryImage(0, ())

    def capture(self, before_copying: BeforeCopying | None = None) -> MemoryImage:
        """The caller must check afterwards that the process lives, or its id may be another's."""
        self._size = size = self._measure()
        changed = covered = self._changed_pages(size)
        below: list[Layer] = []
        for layer in reversed(self._below):
            # Keep no layer for the sake of a few pages.
            if (visible := layer.pages & ~covered).bit_count() * PAGE <= _SMALL // 8:
                changed |= visible
            else:
                below.insert(0, layer)
            covered |= layer.pages
        if len(below) >= _MOST_LAYERS or sum(layer.size for layer in below) > 2 * size:
            changed, below = covered, []
        top = Layer(changed)
        image = MemoryImage(size, (*below, top))
        if before_copying and top.mapped:
            before_copying(image)
        top.fill(self._copy(top.runs))
        return image

    def _measure(self) -> int:
        """The memory only grows, and what follows it is mapped with no access."""
        low, high = self._size // WASM_PAGE, RESERVED // WASM_PAGE
        byte, page = ctypes.create_string_buffer(1), low
        while low < high:
            if self._read(byte, [(page * WASM_PAGE, 1)]):
                low = page + 1
            else:
                high = page
            page = (low + high) // 2
        return low * WASM_PAGE

    def _changed_pages(self, size: int) -> int:
        pagemap = os.open(f"/proc/{self._pid}/pagemap", os.O_RDONLY)
        try:
            digits = changed_pages(pagemap, self._address, size)
        finally:
            os.close(pagemap)
        if not digits or len(digits) != size // PAGE:
            raise OSError(errno.ESRCH, "its memory is gone")
        return int(digits[::-1], 2)

    def _copy(self, runs: list[tuple[int, int]]) -> Iterator[memoryview]:
        buffer = ctypes.create_string_buffer(_CHUNK)
        for pieces, size in _chunks(runs):
            if self._read(buffer, pieces) != size:
                raise OSError(errno.EFAULT, "its memory cannot be read")
            yield memoryview(buffer)[:size]

    def _read(self, buffer: "ctypes.Array[ctypes.c_char]", pieces: list[tuple[int, int]]) -> int:
        ours = array("Q", (ctypes.addressof(buffer), len(buffer)))
        theirs = array("Q", [n for at, size in pieces for n in (self._address + at, size)])
        count: int = _read_process(
            self._pid, ours.buffer_info()[0], 1, theirs.buffer_info()[0], len(pieces), 0
        )
        if count < 0 and (number := ctypes.get_errno()) != errno.EFAULT:
            raise OSError(number, f"process_vm_readv: {os.strerror(number)}")
        return max(count, 0)


def _runs(pages: int, few: bool) -> list[tuple[int, int]]:
    """With `few`, runs take in the small gaps between them."""
    bits, gap = f"{pages:b}"[::-1], 2
    runs = [found.span() for found in re.finditer("1+", bits)]
    while few and len(runs) > _MOST_RUNS:
        runs = [found.span() for found in re.finditer(f"1+(?:0{{1,{gap}}}1+)*", bits)]
        gap *= 2
    return [(start * PAGE, (end - start) * PAGE) for start, end in runs]


def _chunks(runs: list[tuple[int, int]]) -> Iterator[tuple[list[tuple[int, int]], int]]:
    """The runs, cut and grouped so that each group fills one buffer. Also gives its size."""
    pieces: list[tuple[int, int]] = []
    room = _CHUNK
    for at, size in runs:
        while size:
            taken = min(size, room)
            pieces.append((at, taken))
            at, size, room = at + taken, size - taken, room - taken
            if not room:
                yield pieces, _CHUNK
                pieces, room = [], _CHUNK
    if pieces:
        yield pieces, _CHUNK - room
