"""The one reader of settings: those of a TOML file, and the same ones given as Python values.

Each getter takes a value of any type, and returns it checked or raises an error that names its key:

    table, top = parse_toml(text, "limits.toml")
    given = top.table(table, ("retries", "hosts"))
    retries = (top / "retries").count(given.get("retries", 3))
    hosts = [at.text(each) for at, each in (top / "hosts").items(given.get("hosts", []))]
"""

from __future__ import annotations

import os

from fumehood._base.errors import FumehoodError, quoted, suggestion
from fumehood._base.startup import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any, TypeVar

    T = TypeVar("T")
    Word = TypeVar("Word", bound=str)
    Keys = tuple[str | int, ...]

# In one list or table. Some checks compare every pair of entries.
MOST_ENTRIES = 1000
# As the kernel's PATH_MAX. Resolving a path takes time in the square of its length.
_LONGEST_PATH = 4096


class KeyPath:
    """Where a value stands, such as `mounts[0].host`. The operator `/` goes one key deeper.

    For a file, `folder` is where relative paths start, and `locate` gives "FILE, line N" for keys.
    """

    def __init__(
        self,
        error_type: type[FumehoodError] = FumehoodError,
        folder: str | None = None,
        locate: Callable[[Keys], str] | None = None,
        keys: Keys = (),
    ) -> None:
        self._error_type, self.folder, self._locate, self._keys = error_type, folder, locate, keys

    def __truediv__(self, key: str | int) -> KeyPath:
        return KeyPath(self._error_type, self.folder, self._locate, (*self._keys, key))

    def error(self, problem: str) -> FumehoodError:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key:.100}" for key in self._keys)
        parts = (self._locate and self._locate(self._keys), path[1:], problem)
        return self._error_type(": ".join(part for part in parts if part))

    def parse(self, parser: Callable[[Any], T], value: object) -> T:
        """Call `parser`, and add this key to its error."""
        try:
            return parser(value)
        except FumehoodError as error:
            raise self.error(str(error)) from None

    def pop_version(self, table: dict[str, Any], supported: int) -> bool:
        """Check and remove the key `schema`, and say whether it was there.

        Call this first, since a later version will have keys that this one does not know.
        """
        keys = [key for key in table if key.lower() == "schema"]
        for key in keys:
            if (self / key).count(table.pop(key)) != supported:
                problem = f"this fumehood reads version {supported}. Upgrade fumehood."
                raise (self / key).error(problem)
        return bool(keys)

    def table(self, value: object, known: Collection[str]) -> dict[str, Any]:
        """A table of `known` keys, in any case and with `-` for `_`. None means not given."""
        found = {}
        for key, each in self.names(value).items():
            name = key.lower().replace("-", "_")
            if name not in known:
                raise (self / key).error(f"unknown key. {suggestion(name, tuple(known))}")
            if name in found:
                raise (self / key).error("given twice")
            found[name] = each
        return {name: each for name, each in found.items() if each is not None}

    def need(self, table: dict[str, Any], key: str, example: str) -> Any:
        if key not in table:
            raise self.error(f"{key} is missing. Add {key} = {example}")
        return table[key]

    def names(self, value: object) -> dict[str, Any]:
        """A table whose keys the user chooses."""
        if not hasattr(value, "items") or not all(isinstance(key, str) for key, _ in value.items()):
            raise self.error(f"expected a table of names and values, not {_kind(value)}")
        table = dict(value.items())
        self._check_length(len(table))
        return table

    def items(self, value: object) -> list[tuple[KeyPath, Any]]:
        """A list, or a lone item that stands for a list of one."""
        values = value if isinstance(value, list | tuple | set | frozenset) else [value]
        self._check_length(len(values))
        return [(self / index, each) for index, each in enumerate(values)]

    def text(self, value: object, *, longest: int | None = None, empty: bool = False) -> str:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if not isinstance(value, str):
            raise self.error(f"expected text, not {_kind(value)}")
        if not (value or empty) or "\0" in value:
            raise self.error("must not be empty or hold a NUL character")
        if longest and len(value) > longest:
            raise self.error(f"it has {len(value)} characters, and the limit is {longest}")
        try:
            value.encode(errors="surrogateescape")
        except UnicodeError:
            raise self.error("must not hold a lone surrogate") from None
        return value

    def choice(self, value: object, choices: Collection[Word]) -> Word:
        """One of `choices`, which may be typed in any case and with `-` for `_`."""
        word = self.text(value).strip().lower().replace("_", "-")
        for choice in choices:
            if choice.lower().replace("_", "-") == word:
                return choice
        raise self.error(f"{quoted(value)} is not known. {suggestion(word, tuple(choices))}")

    def flag(self, value: object) -> bool:
        if not isinstance(value, bool):
            raise self.error(f"expected true or false, without quotes, not {quoted(value)}")
        return value

    def count(self, value: object) -> int:
        if isinstance(value, str) and value.isascii() and value.strip().isdigit():
            value = int(value) if len(value) < 19 else value
        if not isinstance(value, int) or isinstance(value, bool) or not 0 <= value < 2**64:
            raise self.error(f"expected a whole number, not {quoted(value)}")
        return value

    def path(self, value: object) -> str:
        """A host path, with every link resolved."""
        text = self.text(value, longest=_LONGEST_PATH)
        try:
            return os.path.realpath(
                one_spelling(os.path.join(self.folder or "", os.path.expanduser(text)))
            )
        except (OSError, UnicodeError) as error:
            raise self.error(f"cannot resolve {quoted(text)}: {error}") from None

    def _check_length(self, length: int) -> None:
        if length > MOST_ENTRIES:
            raise self.error(f"it has {length} entries, and the limit is {MOST_ENTRIES}")


def one_spelling(path: str | os.PathLike[str]) -> str:
    """As the system would list it. Rules compare text, and surrogates can spell UTF-8 too."""
    return os.fsdecode(os.fsencode(path))


def _kind(value: object) -> str:
    """The type alone, for where the value itself may be a secret."""
    name = type(value).__name__
    return {"str": "text", "dict": "a table", "int": "a number"}.get(name, f"a {name}")
