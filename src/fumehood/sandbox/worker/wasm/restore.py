"""Puts a snapshot's pages into a guest's linear memory, behind the walls and before it has run.

The pages are a guest's own data, and go nowhere but into that memory, where WebAssembly holds them
like anything else that a guest writes. Their files are sealed and mapped privately, so nothing
that this worker does reaches another.
"""

from __future__ import annotations

import ctypes
import os
import struct

from fumehood._base import wasm_memory
from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox.protocol import CHANNEL, StartFailure

if TYPE_CHECKING:
    from fumehood.sandbox.protocol import WasmSpec
    from fumehood.sandbox.worker.wasm.binding import Instance

_READ_AND_WRITE, _PRIVATE_AND_FIXED = 0x3, 0x12

_libc = ctypes.CDLL(None, use_errno=True)
_mmap, _preadv = _libc.mmap, _libc.preadv
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)


def restore(instance: Instance, address: int, spec: WasmSpec) -> None:
    """The layers' files are the descriptors that follow the channel."""
    size = spec.memory_size
    if not address or instance.grow(size // wasm_memory.PAGE - instance.grow(0)) < 0:
        raise StartFailure("start", "there is no room for the snapshot's memory")
    for descriptor, (mapped, runs) in enumerate(spec.layers, start=CHANNEL + 1):
        assert all(0 <= at <= size - length for at, length in runs)
        places = [(address + at, length) for at, length in runs]
        if not (_map if mapped else _read)(descriptor, places):
            cause = os.strerror(ctypes.get_errno())
            raise StartFailure("start", f"cannot load the snapshot: {cause}")
        if not spec.reused:  # Otherwise the next sandbox begins with them too.
            os.close(descriptor)


def _map(descriptor: int, places: list[tuple[int, int]]) -> bool:
    offset = 0
    for at, length in places:
        if _mmap(at, length, _READ_AND_WRITE, _PRIVATE_AND_FIXED, descriptor, offset) != at:
            return False
        offset += length
    return True


def _read(descriptor: int, places: list[tuple[int, int]]) -> bool:
    # `os.preadv` would make a newer system call, which the filter does not allow.
    vectors = b"".join([struct.pack("PN", *place) for place in places])
    count: int = _preadv(descriptor, vectors, len(places), ctypes.c_int64(0))
    return count == sum(length for _, length in places)
