"""Edits a core module inside a component.

Nothing changes its index, so no instruction needs rewriting. The encoding is that of
the WebAssembly specification's "Binary Format".
"""

import io
from collections.abc import Iterator

from wasmtime import wat2wasm

_PREAMBLE = 8
_CORE_MODULE = 1  # A section of a component. The rest are sections of a core module.
_CUSTOM, _IMPORT, _FUNCTION, _GLOBAL, _EXPORT, _CODE = 0, 2, 3, 6, 7, 10
_END, _GLOBAL_GET, _I32_CONST, _I32_ADD = 0x0B, 0x23, 0x41, 0x6A
_FUNCTION_NAMES = 1
_A_FUNCTION, _A_TABLE, _A_GLOBAL = 0, 1, 3

Sections = list[tuple[int, bytes]]


class _Reader(io.BytesIO):
    def number(self) -> int:
        byte = self.read(1)[0]
        return byte & 0x7F | self.number() << 7 if byte & 0x80 else byte

    def signed(self) -> int:
        start, number = self.tell(), self.number()
        bits = 7 * (self.tell() - start)
        return number - (number >> (bits - 1) << bits)

    def expression(self, variables: list[int]) -> int:
        """The value of a constant expression, which here is a sum of numbers and globals."""
        total = 0
        while (operation := self.number()) != _END:
            if operation == _I32_CONST:
                total += self.signed()
            elif operation == _GLOBAL_GET:
                total += variables[self.number()]
            elif operation != _I32_ADD:
                raise ValueError(f"the instruction {operation:#x} is in a constant expression")
        return total

    def sized(self) -> bytes:
        return self.read(self.number())

    def sections(self) -> Sections:
        found = []
        while kind := self.read(1):
            found.append((kind[0], self.sized()))
        return found


def _number(number: int) -> bytes:
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _number(rest) if rest else bytes([low])


def _sized(data: bytes) -> bytes:
    return _number(len(data)) + data


def _split(binary: bytes) -> Sections:
    return _Reader(binary[_PREAMBLE:]).sections()


def _rebuilt(binary: bytes, sections: Sections) -> bytes:
    return binary[:_PREAMBLE] + b"".join(bytes([kind]) + _sized(body) for kind, body in sections)


def _section(sections: Sections, kind: int) -> _Reader:
    return _Reader(dict(sections).get(kind, _number(0)))


def _bodies(sections: Sections) -> list[bytes]:
    code = _section(sections, _CODE)
    return [code.sized() for _ in range(code.number())]


def _vector(items: list[bytes]) -> bytes:
    return _number(len(items)) + b"".join(items)


def exported_globals(component: bytes) -> dict[str, int]:
    """The first values of the globals that the component's first module exports."""
    sections = _split(next(body for kind, body in _split(component) if kind == _CORE_MODULE))
    variables, exports = _section(sections, _GLOBAL), _section(sections, _EXPORT)
    values = [(variables.read(2), variables.expression([]))[1] for _ in range(variables.number())]
    entries = [
        (exports.sized(), exports.number(), exports.number()) for _ in range(exports.number())
    ]
    return {name.decode(): values[index] for name, kind, index in entries if kind == _A_GLOBAL}


class Module:
    """The core module of `component` that defines the function `mark`."""

    def __init__(self, component: bytes, mark: str) -> None:
        self._component, self._outer = component, _split(component)
        for binary in (body for kind, body in self._outer if kind == _CORE_MODULE):
            self._binary, self._sections = binary, _split(binary)
            self._imports = list(self._read_imports())
            self._imported_functions = sum(kind == _A_FUNCTION for kind, _, _ in self._imports)
            self.functions = self._read_names()
            if self.functions.get(mark, -1) >= self._imported_functions:
                break
        else:
            raise LookupError(f"no module defines {mark}")
        types = _section(self._sections, _FUNCTION)
        self._types = [types.number() for _ in range(types.number())]
        self._bodies = _bodies(self._sections)
        self._changed: dict[int, bytes] = {}

    @property
    def imported_globals(self) -> list[str]:
        return [name for kind, name, _ in self._imports if kind == _A_GLOBAL]

    def fix_globals(self, values: list[int]) -> None:
        """Make constants of the last imported globals, and of the module's own, which use them."""
        kept = self.imported_globals[: -len(values)]
        known = [0] * len(kept) + values
        own = _section(self._sections, _GLOBAL)
        for _ in range(own.number()):
            own.read(2)  # Had it been one that changes, the module would no longer be valid.
            known.append(own.expression(known))
        constants = "".join(f"(global i32 (i32.const {each}))" for each in known[len(kept) :])
        self._changed[_GLOBAL] = dict(_split(bytes(wat2wasm(f"(module {constants})"))))[_GLOBAL]
        self._changed[_IMPORT] = _vector(
            [entry for kind, name, entry in self._imports if kind != _A_GLOBAL or name in kept]
        )

    def wrap(self, name: str, text: str) -> None:
        """Replace a function by `text`: a `(func ...)` of its type that may `call $original`."""
        place = self.functions[name] - self._imported_functions
        moved = self._imported_functions + len(self._bodies)
        self._types.append(self._types[place])
        self._bodies.append(self._bodies[place])
        wrapper = wat2wasm(f"(module {text.replace('$original', str(moved))})")
        (self._bodies[place],) = _bodies(_split(bytes(wrapper)))

    def component(self) -> bytes:
        """The whole component, with the edits."""
        changed = self._changed | {
            _FUNCTION: _vector(list(map(_number, self._types))),
            _CODE: _vector(list(map(_sized, self._bodies))),
        }
        sections = [(kind, changed.get(kind, body)) for kind, body in self._sections]
        edited = _rebuilt(self._binary, sections)
        outer = [(kind, edited if body is self._binary else body) for kind, body in self._outer]
        return _rebuilt(self._component, outer)

    def _read_imports(self) -> Iterator[tuple[int, str, bytes]]:
        """Each one's kind, name and whole entry."""
        imports = _section(self._sections, _IMPORT)
        for _ in range(imports.number()):
            start = imports.tell()
            _, name, kind = imports.sized(), imports.sized(), imports.number()
            if kind == _A_FUNCTION:
                imports.number()
            elif kind == _A_GLOBAL:
                imports.read(2)
            else:  # A table has an element type. It and a memory have one limit or two.
                imports.read(kind == _A_TABLE)
                for _ in range(1 + (imports.number() & 1)):
                    imports.number()
            yield kind, name.decode(), imports.getvalue()[start : imports.tell()]

    def _read_names(self) -> dict[str, int]:
        customs = (_Reader(body) for kind, body in self._sections if kind == _CUSTOM)
        section = next((each for each in customs if each.sized() == b"name"), _Reader())
        names = _section(section.sections(), _FUNCTION_NAMES)
        pairs = [(names.number(), names.sized().decode()) for _ in range(names.number())]
        return {name: index for index, name in pairs}
