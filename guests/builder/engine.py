"""Applies guests/javascript/engine.wat to StarlingMonkey's binary."""

import hashlib
import re
from collections.abc import Iterator

import wasmtime

_SHA256 = "6094cd93d966f9bec9b01332db6e0eedbaf22f60b745c9f823f21e33cbd4d365"
_IMPORTED_FUNCTIONS = 81
_CODE_SECTION = 10
_HEADER_SIZE = 8

# The engine caps its objects at 32 MiB in all, whatever memory it may have. This lifts the cap:
# `i32.const 33554432; i32.store` becomes `i32.const -1; i32.store`.
_HEAP_CAP = bytes.fromhex("41 80808010 360200")
_NO_HEAP_CAP = bytes.fromhex("41 ffffff7f 360200")


def amend(engine: bytes, wat: str) -> bytes:
    if hashlib.sha256(engine).hexdigest() != _SHA256 or engine.count(_HEAP_CAP) != 1:
        raise ValueError("this is not the build of StarlingMonkey that engine.wat was written for")
    engine = engine.replace(_HEAP_CAP, _NO_HEAP_CAP)
    bodies = _function_bodies(engine)
    indices = re.findall(r'\(export "(\d+)"\)', wat)
    for index, body in zip(indices, _function_bodies(bytes(wasmtime.wat2wasm(wat))), strict=True):
        bodies[int(index) - _IMPORTED_FUNCTIONS] = body
    code = _number(len(bodies)) + b"".join(map(_sized, bodies))
    return engine[:_HEADER_SIZE] + b"".join(
        bytes([kind]) + _sized(code if kind == _CODE_SECTION else content)
        for kind, content in _sections(engine)
    )


def _sections(module: bytes) -> Iterator[tuple[int, bytes]]:
    position = _HEADER_SIZE
    while position < len(module):
        size, start = _read_number(module, position + 1)
        yield module[position], module[start : start + size]
        position = start + size


def _function_bodies(module: bytes) -> list[bytes]:
    code = dict(_sections(module))[_CODE_SECTION]
    count, position = _read_number(code, 0)
    bodies = []
    for _ in range(count):
        size, start = _read_number(code, position)
        position = start + size
        bodies.append(code[start:position])
    return bodies


def _read_number(data: bytes, position: int) -> tuple[int, int]:
    """An unsigned LEB128 number, and the position after it."""
    low = data[position]
    if low < 0x80:
        return low, position + 1
    high, end = _read_number(data, position + 1)
    return high << 7 | low & 0x7F, end


def _number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)


def _sized(content: bytes) -> bytes:
    return _number(len(content)) + content
