"""Drops what wasmtime would read at every start, and nothing uses: names, and unused exports."""

from guests.builder.wasm_binary import (
    CORE_MODULE,
    CUSTOM,
    EXPORT,
    IMPORT,
    exports,
    leb128,
    rebuilt,
    section,
    sized,
    split,
    vector,
)


def trim(component: bytes) -> bytes:
    """This comes last, since the other edits find functions by their names.

    An export stays if its name occurs in any module's imports, or in the component's own wiring.
    Were a needed one dropped, the component would not compile.
    """
    parts = split(component)
    mentions = b"".join(
        section(split(body), IMPORT).read() if kind == CORE_MODULE else body for kind, body in parts
    )
    return rebuilt(
        component,
        [(kind, _trimmed(body, mentions) if kind == CORE_MODULE else body) for kind, body in parts],
    )


def _trimmed(module: bytes, mentions: bytes) -> bytes:
    sections = split(module)
    kept = [
        sized(name) + leb128(kind) + leb128(index)
        for name, kind, index in exports(sections)
        if sized(name) in mentions
    ]
    rest = [(kind, body) for kind, body in sections if kind != CUSTOM]
    return rebuilt(
        module, [(kind, vector(kept) if kind == EXPORT else body) for kind, body in rest]
    )
