"""Reads the values of a policy, and says where a bad one stands."""

from __future__ import annotations

import os

from fumehood._base.errors import FumehoodError, suggestion
from fumehood.sandbox.errors import PolicyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

# In one list or table. Some checks compare every pair.
_MOST_ENTRIES = 1000


class Place:
    """The keys that lead to a value, and the folder that its relative paths start from."""

    def __init__(self, base: str | None = None, keys: tuple[str | int, ...] = ()) -> None:
        self.base = base
        self.keys = keys

    def __truediv__(self, key: str | int) -> Place:
        return Place(self.base, (*self.keys, key))

    def error(self, problem: str) -> Misplaced:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        error = Misplaced(f"{path[1:]}: {problem}" if path else problem)
        error.keys = self.keys
        return error

    def parse(self, parser: Callable[[object], T], value: object) -> T:
        try:
            return parser(value)
        except FumehoodError as error:
            raise self.error(str(error)) from None

    def table(self, value: object, known: tuple[str, ...]) -> dict[str, Any]:
        """A table of `known` keys, in any case and with `-` for `_`. None means not given."""
        found = {}
        for key, each in self.names(value).items():
            name = key.lower().replace("-", "_")
            if name not in known:
                raise (self / key).error(f"unknown key. {suggestion(name, known)}")
            if name in found:
                raise (self / key).error("given twice")
            found[name] = each
        return {name: each for name, each in found.items() if each is not None}

    def names(self, value: object) -> dict[str, Any]:
        """A table whose keys the user chooses."""
        if not hasattr(value, "items") or not all(isinstance(key, str) for key, _ in value.items()):
            raise self.error(f"expected a table of names and values, not {_kind(value)}")
        table = dict(value.items())
        self._check_length(len(table))
        return table

    def items(self, value: object) -> list[tuple[Place, Any]]:
        """A list, or a lone item that stands for a list of one."""
        values = value if isinstance(value, list | tuple | set | frozenset) else [value]
        self._check_length(len(values))
        return [(self / index, each) for index, each in enumerate(values)]

    def _check_length(self, length: int) -> None:
        if length > _MOST_ENTRIES:
            raise self.error(f"it has {length} entries, and the limit is {_MOST_ENTRIES}")

    def text(self, value: object) -> str:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if not isinstance(value, str):
            raise self.error(f"expected text, not {_kind(value)}")
        if not value or "\0" in value:
            raise self.error("must not be empty or hold a NUL character")
        try:
            value.encode(errors="surrogateescape")
        except UnicodeError:
            raise self.error("must not hold a lone surrogate") from None
        return value

    def flag(self, value: object) -> bool:
        if not isinstance(value, bool):
            raise self.error(f"expected true or false, without quotes, not {value!r}")
        return value

    def count(self, value: object) -> int:
        if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 19:
            return int(value)
        if not isinstance(value, int) or isinstance(value, bool) or value < 0:
            raise self.error(f"expected a whole number, not {value!r}")
        return value

    def path(self, value: object) -> str:
        """A host path, with every link resolved."""
        try:
            return os.path.realpath(
                os.path.join(self.base or "", os.path.expanduser(self.text(value)))
            )
        except (OSError, UnicodeError) as error:
            raise self.error(f"cannot resolve {value!r}: {error}") from None

    def need(self, table: dict[str, Any], key: str, example: str) -> Any:
        if key not in table:
            raise self.error(f"{key} is missing. Add {key} = {example}")
        return table[key]


class Misplaced(PolicyError):
    """A policy error that knows its keys, so that a file's reader can add the line."""

    keys: tuple[str | int, ...] = ()


class Record:
    """A frozen value. `dataclasses` would add a third to the time of `fumehood run`."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


def _kind(value: object) -> str:
    # The value itself may be a secret.
    return {"str": "text", "dict": "a table", "int": "a number"}.get(
        name := type(value).__name__, f"a {name}"
    )
