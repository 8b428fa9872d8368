"""The policy file: TOML, with the keys of `Policy` and a format version."""

import os
import re
from collections.abc import Callable

from fumehood._base.errors import FumehoodError
from fumehood._base.files import parse_toml, read_text
from fumehood.sandbox.errors import PolicyError
from fumehood.sandbox.policy.reading import Misplaced, Place

SCHEMA = 1


def read_policy_file(path: str, fill: Callable[[object, Place, str], None]) -> None:
    """Pass the file's settings to `fill`, and add the file and line to any error."""
    try:
        text = read_text(path)
        settings = parse_toml(text, path)
    except FumehoodError as error:
        raise PolicyError(str(error)) from None
    top = Place(os.path.dirname(os.path.abspath(path)))
    try:
        for key in [key for key in settings if key.lower() == "schema"]:
            if (top / key).count(settings.pop(key)) != SCHEMA:
                raise (top / key).error(f"this fumehood reads version {SCHEMA}. Upgrade it.")
        fill(settings, top, os.path.abspath(path))
    except Misplaced as error:
        raise PolicyError(f"{path}, line {_line(text, error.keys)}: {error}") from None


def _line(text: str, keys: tuple[str | int, ...]) -> int:
    """The line of the last of `keys` that can be found, since tomllib keeps no positions."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    position, header = 0, "(?!)"
    for key in keys:
        if isinstance(key, int):
            found = list(re.finditer(header, text, re.I))[key : key + 1]
        else:
            name = "[-_]".join(re.escape(part) for part in re.split("[-_]", key))
            header = rf"\[\[\s*{name}\s*\]\]"
            pattern = re.compile(rf"(?<![\w-]){name}[\"']?\s*[=.\]]", re.I)
            found = list(pattern.finditer(text, position))
        position = found[0].start() if found else position
    return text.count("\n", 0, position) + 1
