"""The encoding of the WebAssembly specification's "Binary Format", as far as the build needs it."""

import io

_PREAMBLE = 8
_END, _GLOBAL_GET, _I32_CONST, _I32_ADD = 0x0B, 0x23, 0x41, 0x6A
CUSTOM, IMPORT, FUNCTION, MEMORY, GLOBAL, EXPORT, CODE = 0, 2, 3, 5, 6, 7, 10
CORE_MODULE = 1  # A section of a component.

Sections = list[tuple[int, bytes]]


class Reader(io.BytesIO):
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


def leb128(number: int) -> bytes:
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + leb128(rest) if rest else bytes([low])


def sized(data: bytes) -> bytes:
    return leb128(len(data)) + data


def split(binary: bytes) -> Sections:
    return Reader(binary[_PREAMBLE:]).sections()


def rebuilt(binary: bytes, sections: Sections) -> bytes:
    return binary[:_PREAMBLE] + b"".join(bytes([kind]) + sized(body) for kind, body in sections)


def section(sections: Sections, kind: int) -> Reader:
    return Reader(dict(sections).get(kind, leb128(0)))


def exports(sections: Sections) -> list[tuple[bytes, int, int]]:
    """Each one's name, kind and index."""
    listed = section(sections, EXPORT)
    return [(listed.sized(), listed.number(), listed.number()) for _ in range(listed.number())]


def bodies(sections: Sections) -> list[bytes]:
    code = section(sections, CODE)
    return [code.sized() for _ in range(code.number())]


def vector(items: list[bytes]) -> bytes:
    return leb128(len(items)) + b"".join(items)
