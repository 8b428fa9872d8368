"""Edits a core module inside a component. No index changes, so no instruction is rewritten."""

import re
from collections.abc import Iterator

from wasmtime import wat2wasm

from guests.builder.wasm_binary import (
    CODE,
    CORE_MODULE,
    CUSTOM,
    FUNCTION,
    GLOBAL,
    IMPORT,
    Reader,
    bodies,
    exports,
    leb128,
    rebuilt,
    section,
    sized,
    split,
    vector,
)

_FUNCTION_NAMES = 1
_A_FUNCTION, _A_TABLE, _A_GLOBAL = 0, 1, 3


def exported_globals(component: bytes) -> dict[str, int]:
    """The first values of the globals that the component's first module exports."""
    sections = split(next(body for kind, body in split(component) if kind == CORE_MODULE))
    variables = section(sections, GLOBAL)
    values = [(variables.read(2), variables.expression([]))[1] for _ in range(variables.number())]
    entries = exports(sections)
    return {name.decode(): values[index] for name, kind, index in entries if kind == _A_GLOBAL}


def announced_address(component: bytes, name: str) -> int:
    """The guest's code tells the builder where something is by a text in the snapshot's memory."""
    (address,) = set(re.findall(name.encode() + rb": at (\d+);", component))
    return int(address)


class Module:
    """The core module of `component` that defines the function `mark`."""

    def __init__(self, component: bytes, mark: str) -> None:
        self._component, self._outer = component, split(component)
        for binary in (body for kind, body in self._outer if kind == CORE_MODULE):
            self._binary, self._sections = binary, split(binary)
            self._imports = list(self._read_imports())
            self._imported_functions = sum(kind == _A_FUNCTION for kind, _, _ in self._imports)
            self.functions = self._read_names()
            if self.functions.get(mark, -1) >= self._imported_functions:
                break
        else:
            raise LookupError(f"no module defines {mark}")
        types = section(self._sections, FUNCTION)
        self._types = [types.number() for _ in range(types.number())]
        self._bodies = bodies(self._sections)
        self._changed: dict[int, bytes] = {}

    @property
    def imported_globals(self) -> list[str]:
        return [name for kind, name, _ in self._imports if kind == _A_GLOBAL]

    def fix_globals(self, values: list[int]) -> None:
        """Make constants of the last imported globals, and of the module's own, which use them."""
        kept = self.imported_globals[: -len(values)]
        known = [0] * len(kept) + values
        own = section(self._sections, GLOBAL)
        for _ in range(own.number()):
            own.read(2)  # Had it been one that changes, the module would no longer be valid.
            known.append(own.expression(known))
        constants = "".join(f"(global i32 (i32.const {each}))" for each in known[len(kept) :])
        self._changed[GLOBAL] = dict(split(bytes(wat2wasm(f"(module {constants})"))))[GLOBAL]
        self._changed[IMPORT] = vector(
            [entry for kind, name, entry in self._imports if kind != _A_GLOBAL or name in kept]
        )

    def wrap(self, name: str, text: str) -> None:
        """Replace a function by `text`: a `(func ...)` of its type that may `call $original`."""
        place = self.functions[name] - self._imported_functions
        moved = self._imported_functions + len(self._bodies)
        self._types.append(self._types[place])
        self._bodies.append(self._bodies[place])
        wrapper = wat2wasm(f"(module {text.replace('$original', str(moved))})")
        (self._bodies[place],) = bodies(split(bytes(wrapper)))

    def component(self) -> bytes:
        """The whole component, with the edits."""
        changed = self._changed | {
            FUNCTION: vector(list(map(leb128, self._types))),
            CODE: vector(list(map(sized, self._bodies))),
        }
        sections = [(kind, changed.get(kind, body)) for kind, body in self._sections]
        edited = rebuilt(self._binary, sections)
        outer = [(kind, edited if body is self._binary else body) for kind, body in self._outer]
        return rebuilt(self._component, outer)

    def _read_imports(self) -> Iterator[tuple[int, str, bytes]]:
        """Each one's kind, name and whole entry."""
        imports = section(self._sections, IMPORT)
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
        customs = (Reader(body) for kind, body in self._sections if kind == CUSTOM)
        found = next((each for each in customs if each.sized() == b"name"), Reader())
        names = section(found.sections(), _FUNCTION_NAMES)
        pairs = [(names.number(), names.sized().decode()) for _ in range(names.number())]
        return {name: index for index, name in pairs}
