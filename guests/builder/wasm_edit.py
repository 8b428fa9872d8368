"""Wraps functions of a core module inside a component.

No function changes its index, so nothing else in the file needs rewriting. The encoding is that of
the WebAssembly specification's "Binary Format".
"""

import io

from wasmtime import wat2wasm

_PREAMBLE = 8
_CORE_MODULE = 1  # A section of a component. The rest are sections of a core module.
_CUSTOM, _IMPORT, _FUNCTION, _CODE = 0, 2, 3, 10
_FUNCTION_NAMES = 1
_A_FUNCTION, _A_TABLE, _A_GLOBAL = 0, 1, 3

Sections = list[tuple[int, bytes]]


class _Reader(io.BytesIO):
    def number(self) -> int:
        byte = self.read(1)[0]
        return byte & 0x7F | self.number() << 7 if byte & 0x80 else byte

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


class Module:
    """The core module of `component` that defines the function `mark`."""

    def __init__(self, component: bytes, mark: str) -> None:
        self._component, self._outer = component, _split(component)
        for binary in (body for kind, body in self._outer if kind == _CORE_MODULE):
            self._binary, self._sections = binary, _split(binary)
            self._imported_functions, self.imported_globals = self._read_imports()
            self.functions = self._read_names()
            if self.functions.get(mark, -1) >= self._imported_functions:
                break
        else:
            raise LookupError(f"no module defines {mark}")
        types = _section(self._sections, _FUNCTION)
        self._types = [types.number() for _ in range(types.number())]
        self._bodies = _bodies(self._sections)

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
        count = _number(len(self._bodies))
        changed = {
            _FUNCTION: count + b"".join(map(_number, self._types)),
            _CODE: count + b"".join(map(_sized, self._bodies)),
        }
        sections = [(kind, changed.get(kind, body)) for kind, body in self._sections]
        edited = _rebuilt(self._binary, sections)
        outer = [(kind, edited if body is self._binary else body) for kind, body in self._outer]
        return _rebuilt(self._component, outer)

    def _read_imports(self) -> tuple[int, list[str]]:
        functions, variables = 0, []
        imports = _section(self._sections, _IMPORT)
        for _ in range(imports.number()):
            _, name, kind = imports.sized(), imports.sized(), imports.number()
            if kind == _A_FUNCTION:
                imports.number()
                functions += 1
            elif kind == _A_GLOBAL:
                imports.read(2)
                variables.append(name.decode())
            else:  # A table has an element type. It and a memory have one limit or two.
                imports.read(kind == _A_TABLE)
                for _ in range(1 + (imports.number() & 1)):
                    imports.number()
        return functions, variables

    def _read_names(self) -> dict[str, int]:
        customs = (_Reader(body) for kind, body in self._sections if kind == _CUSTOM)
        section = next((each for each in customs if each.sized() == b"name"), _Reader())
        names = _section(section.sections(), _FUNCTION_NAMES)
        pairs = [(names.number(), names.sized().decode()) for _ in range(names.number())]
        return {name: index for index, name in pairs}
