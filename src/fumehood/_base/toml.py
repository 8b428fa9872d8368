"""Parses the TOML that users write, in bounded time. `tables.KeyPath` then reads its values."""

from __future__ import annotations

import os
import re
import tomllib

from fumehood._base.errors import FumehoodError
from fumehood._base.startup import TYPE_CHECKING
from fumehood._base.tables import KeyPath

if TYPE_CHECKING:
    from typing import Any

# Each closing quote is optional, so that a match never fails and so never backtracks.
_COMMENT_OR_STRING = re.compile(
    r"#[^\n]*"
    r'|"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}'
    r"|'''(?:[^']+|'(?!''))*'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*"?'
    r"|'[^'\n]*'?",
    re.DOTALL,
)
# tomllib takes time in the square of a key's parts, and makes numbers that Python will not print.
_EXCESSES = {
    r"\.(?:[^.=,\n]*\.){7}": "a key has more than 8 parts",
    r"(?<!\w)\w{1001}": "a number or a key has more than 1000 characters",
}


def parse_toml(
    text: str, name: str, error_type: type[FumehoodError] = FumehoodError
) -> tuple[dict[str, Any], KeyPath]:
    """The top table of the file `name`, and the key path whose errors name that file and a line.

    `text` comes from `files.read_text`, which bounds its size and undoes a BOM and CRLF.
    """
    bare = _COMMENT_OR_STRING.sub(lambda found: "\n" * found[0].count("\n"), text)
    for pattern, problem in _EXCESSES.items():
        if found := re.search(pattern, bare):
            raise error_type(f"{name}, line {_line_at(bare, found.start())}: {problem}")
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise error_type(f"{name} is not valid TOML: {error!s:.300}") from None
    except RecursionError:
        raise error_type(f"{name} is not valid TOML: it is nested too deeply") from None

    def locate(keys: tuple[str | int, ...]) -> str:
        return f"{name}, line {_line_of(text, keys)}" if keys else name

    return table, KeyPath(error_type, os.path.dirname(os.path.abspath(name)), locate)


def _line_of(text: str, keys: tuple[str | int, ...]) -> int:
    """The line of the last of `keys` that a search finds, since tomllib keeps no positions."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    position, header = 0, "(?!)"
    for key in keys:
        if isinstance(key, int):
            found = list(re.finditer(header, text, re.I))[key : key + 1]
        elif 0 < len(key.strip()) <= len(key) <= 100:
            name = "[-_]".join(re.escape(part) for part in re.split("[-_]", key))
            header = rf"\[\[\s*{name}\s*\]\]"
            pattern = re.compile(rf"(?<![\w-]){name}[\"']?\s*[=.\]]", re.I)
            found = list(pattern.finditer(text, position))
        else:
            break
        position = found[0].start() if found else position
    return _line_at(text, position)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
