"""Amends StarlingMonkey's binary: the constants here, and the functions in engine.wat."""

import hashlib
import re
from typing import NamedTuple

import wasmtime

from guests.builder.wasm_binary import (
    CODE,
    GLOBAL,
    MEMORY,
    Sections,
    bodies,
    rebuilt,
    sized,
    split,
    vector,
)

_SHA256 = "6094cd93d966f9bec9b01332db6e0eedbaf22f60b745c9f823f21e33cbd4d365"
_IMPORTED_FUNCTIONS = 81

_I32_CONST, _I64_CONST = b"\x41", b"\x42"
_LESS, _GREATER, _AT_MOST, _AT_LEAST = b"\x49", b"\x4b", b"\x4d", b"\x4f"
_I32_STORE, _I64_STORE = b"\x36", b"\x37"
_MIB = 1 << 20
_PAGE = 1 << 16
_NESTING = 2400
# Such nesting needs more than the engine's stack of 1 MiB: a level of `eval` takes 1.7 KiB. The new
# stack goes after the pages that the engine starts with, which its allocator never looks at.
_ENGINE_PAGES, _STACK_PAGES = 37, 72


class _Constant(NamedTuple):
    """A number in the engine's code, known by the instruction after it and how often it occurs."""

    old: int
    new: int
    used_by: bytes
    occurrences: int = 1


def _pair(low: int, high: int) -> int:
    """Two neighbouring fields, which the compiler stores as one."""
    return high << 32 | low


_CONSTANTS = (
    # The engine caps its objects at 32 MiB in all, whatever memory it may have.
    _Constant(32 * _MIB, -1, _I32_STORE),
    # It collects garbage as if it had a browser's memory, so garbage alone would reach a small
    # limit. In order: the nursery's largest size, the least that is allocated before a collection
    # (outside the heap, then in it), and the heap sizes between which collections become frequent.
    _Constant(_pair(_MIB // 4, 64 * _MIB), _pair(_MIB // 4, 4 * _MIB), _I64_STORE),
    _Constant(_pair(38 * _MIB, _MIB), _pair(4 * _MIB, _MIB), _I64_STORE),
    _Constant(_pair(27 * _MIB, 100 * _MIB), _pair(4 * _MIB, 2 * _MIB), _I64_STORE),
    _Constant(500 * _MIB, 16 * _MIB, _I32_STORE),
    # It lets its own functions nest 350 deep. A call through `f(...args)`, `apply` or a generator
    # takes one or two of those, so a memoised function could not recurse 400 times.
    _Constant(349, _NESTING - 1, _GREATER, 96),
    _Constant(349, _NESTING - 1, _AT_MOST, 96),
    _Constant(350, _NESTING, _AT_LEAST, 27),
    _Constant(350, _NESTING, _LESS, 2),
)


def amend(engine: bytes, wat: str) -> bytes:
    if hashlib.sha256(engine).hexdigest() != _SHA256:
        raise ValueError("this is not the build of StarlingMonkey that engine.wat was written for")
    for constant in _CONSTANTS:
        engine = _change(engine, constant)
    sections = split(engine)
    functions = bodies(sections)
    indices = re.findall(r'\(export "(\d+)"\)', wat)
    for index, body in zip(indices, bodies(_assemble(wat)), strict=True):
        functions[int(index) - _IMPORTED_FUNCTIONS] = body
    pages = _ENGINE_PAGES + _STACK_PAGES
    stack_pointer = f"(module (global (mut i32) (i32.const {pages * _PAGE})))"
    replaced = {
        MEMORY: dict(_assemble(f"(module (memory {pages}))"))[MEMORY],
        GLOBAL: dict(_assemble(stack_pointer))[GLOBAL],
        CODE: vector(list(map(sized, functions))),
    }
    return rebuilt(engine, [(kind, replaced.get(kind, body)) for kind, body in sections])


def _change(engine: bytes, constant: _Constant) -> bytes:
    # The new number is padded to the old one's width, so that no size changes.
    width = constant.old.bit_length() // 7 + 1
    opcode = _I64_CONST if constant.used_by == _I64_STORE else _I32_CONST
    old, new = (opcode + _signed(each, width) + constant.used_by for each in constant[:2])
    if engine.count(old) != constant.occurrences:
        raise ValueError(f"StarlingMonkey has {constant} {engine.count(old)} times")
    return engine.replace(old, new)


def _assemble(wat: str) -> Sections:
    return split(bytes(wasmtime.wat2wasm(wat)))


def _signed(value: int, width: int) -> bytes:
    """A signed LEB128 number of exactly `width` bytes."""
    return bytes(value >> 7 * at & 0x7F | (0x80 if at < width - 1 else 0) for at in range(width))
