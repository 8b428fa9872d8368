"""A WebAssembly worker that serves one sandbox after another, for `Pool(reuse=N)`.

Each sandbox gets a new store and instance, so no global, table or handle passes to the next. The
supervisor empties /tmp, and decides whether a worker is fit to go on. Any error here ends it.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from fumehood._base import wasm_memory
from fumehood.sandbox.protocol import MemoryAt, WasmSpec
from fumehood.sandbox.worker import channel
from fumehood.sandbox.worker.walls import namespaces
from fumehood.sandbox.worker.wasm.binding import Instance
from fumehood.sandbox.worker.wasm.host import Host

_PAGE = os.sysconf("SC_PAGESIZE")
_MOST_PAGES_TO_KEEP = (4 << 20) // _PAGE
_FLUSH = b'{"flush": true}'
# MAYMOVE, FIXED and DONTUNMAP. The last leaves no gap that another thread could map something in.
_MOVE_PAGES = 0b111

_mremap = ctypes.CDLL(None, use_errno=True).mremap
_mremap.restype, _mremap.argtypes = ctypes.c_long, [ctypes.c_long] * 5


class ReusableHost(Host):
    def _grant(self, folders: list[tuple[int, str, bool]]) -> None:
        """Open all that later sandboxes need, while the walls are still going up."""
        self._folders = folders
        super()._grant([])  # The fork parent's guest is kept for `_flush`.
        self._memories = _Memories(self._spec)
        self._instance = self._load_again()
        self._memories.keep_as_original(self._memories.find_new())
        self._instance.replace()  # That first one is never run, and never freed.
        self._address = self._memories.find_new()

    def _load_again(self) -> Instance:
        """Each instance maps the compiled file, so it stays open: on a mount that is read-only."""
        if self._spec.scratch:
            return Instance(self._guest.engine, self._spec.compiled)
        folder, name = os.path.split(os.path.realpath(self._spec.compiled))
        mount = namespaces.bind(folder, writable=False, executable=True)
        try:
            return Instance(self._guest.engine, f"/proc/self/fd/{mount}/{name}")
        finally:
            os.close(mount)

    def _renew(self) -> None:
        free_old, old = self._instance.replace(), self._address
        self._address = self._memories.find_new()
        self._memories.pass_on_pages(old, self._address)
        free_old()
        self._memories.known.remove(old)
        self._flush()

    def _get_ready(self, warm_up: bool) -> None:
        super()._grant(self._folders)
        super()._get_ready(warm_up)
        channel.send(MemoryAt(body=b"%d" % self._address))

    def _flush(self) -> None:
        """wasmtime buffers standard output for the whole process, and a guest need not flush it.

        An empty line drives out whatever is left there. The supervisor expects that line alone.
        """
        self._guest.instance.run(_FLUSH)


class _Memories:
    """The guests' memories in this process.

    Most of a new guest's cost is the page faults of its first run. To save those, the last guest's
    pages are overwritten with the original contents, and moved into the new guest's memory.
    """

    def __init__(self, spec: WasmSpec) -> None:
        self._compiled = os.path.realpath(spec.compiled)
        self._maps = os.open("/proc/self/maps", os.O_RDONLY)
        *_, maps = self._read_maps()
        self.known = wasm_memory.find_all(maps, self._compiled)
        # Opened by root outside a user namespace, pagemap would show physical addresses.
        keeps_pages = not (spec.scratch or spec.layers) and os.path.exists("/proc/self/pagemap")
        self._pagemap = os.open("/proc/self/pagemap", os.O_RDONLY) if keeps_pages else None

    def find_new(self) -> int:
        found = (wasm_memory.find_all(maps, self._compiled) for maps in self._read_maps())
        (address,) = next(each - self.known for each in found if each - self.known)
        self.known.add(address)
        return address

    def keep_as_original(self, address: int) -> None:
        """Also note where each of its mappings ends, since only one can be moved at a time."""
        self._original, self._bounds = address, [0]
        *_, maps = self._read_maps()
        for start, end in re.findall(r"^(\w+)-(\w+) rw-p", maps, re.MULTILINE):
            if int(start, 16) == address + self._bounds[-1]:
                self._bounds.append(int(end, 16) - address)

    def pass_on_pages(self, old: int, new: int) -> None:
        """If in doubt it does nothing, which leaves the new memory as wasmtime has made it."""
        if self._pagemap is None:
            return
        size = self._bounds[-1]  # What the guest has added beyond this is freed with its store.
        pages = wasm_memory.changed_pages(self._pagemap, old, size)
        # Every guest changes some, so a kernel that shows none is not telling.
        if len(pages) * _PAGE != size or not 0 < pages.count(b"1") <= _MOST_PAGES_TO_KEEP:
            return
        used, original = _view(old, size), _view(self._original, size)
        end = 0
        while (start := pages.find(b"1", end)) >= 0:
            end = pages.find(b"0", start) % (len(pages) + 1)  # -1 becomes the length.
            used[start * _PAGE : end * _PAGE] = original[start * _PAGE : end * _PAGE]
        for start, end in pairwise(self._bounds):
            length = end - start
            if _mremap(old + start, length, length, _MOVE_PAGES, new + start) < 0:
                raise OSError(ctypes.get_errno(), "cannot move the guest's pages")

    def _read_maps(self) -> Iterator[str]:
        """Ever more of it. The memories come early, and the rest is slow to read."""
        os.lseek(self._maps, 0, os.SEEK_SET)
        text = ""
        while lines := os.read(self._maps, 1 << 16):
            yield (text := text + lines.decode(errors="surrogateescape"))


def _view(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def prepare(spec: WasmSpec) -> Callable[[int], None]:
    return ReusableHost(spec).serve
