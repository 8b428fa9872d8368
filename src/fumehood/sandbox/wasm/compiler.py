"""Compiles a guest for this processor, in a process of its own: LIBRARY SOURCE TARGET PARENT."""

import sys

from fumehood._base.errors import FumehoodError
from fumehood._base.files import read_bytes, write_atomic
from fumehood.sandbox.walls import privileges
from fumehood.sandbox.wasm.binding import Engine, WasmError


def main() -> None:
    library, source, target, parent = sys.argv[1:]
    privileges.die_with_parent(int(parent))
    try:
        code = Engine(library).compile(read_bytes(source, limit=1 << 30))
        write_atomic(target, code, mode=0o600)
    except (FumehoodError, WasmError) as error:
        sys.exit(str(error))
