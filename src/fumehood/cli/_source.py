"""Reads a program's source as its interpreter would."""

import os
import re
import sys

from fumehood._base.errors import FumehoodError
from fumehood._base.files import decode_text, read_bytes
from fumehood.sandbox.request import LARGEST

# PEP 263: a comment on the first or second line may name the encoding.
_DECLARATION = re.compile(rb"(?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")


def read_source(path: str) -> tuple[str, str]:
    """The text, and the `filename` for a `Program`."""
    if path == "-":
        name, data = "<stdin>", sys.stdin.buffer.read(LARGEST + 1) if sys.stdin else b""
    else:
        name, data = os.path.abspath(path), read_bytes(path, limit=LARGEST)
    if declared := _DECLARATION.match(data):
        try:
            data = data.decode(declared[1].decode()).encode()
        except (LookupError, UnicodeError) as error:
            raise FumehoodError(
                f"{name} is not in the encoding that it declares: {error}"
            ) from None
    return decode_text(data, name), name
