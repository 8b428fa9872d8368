"""TOML, JSON and YAML, read by their own parsers. A file that does not parse holds nothing."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from fumehood._base import toml
from fumehood._base.errors import FumehoodError
from fumehood.pins.text.match import File
from fumehood.pins.text.names import KEYWORDS
from fumehood.pins.text.paths import base_name

_DEEPEST = 50
_LOCKED_PACKAGE = re.compile(
    r'\nname = "(?P<name>[\w.-]{1,100})"\nversion = "(?P<version>[^"\n]{1,100})"'
    r'(?:\nsource = "(?P<source>[^"\n]{1,500})")?'
)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse_toml(text: str) -> dict[str, Any]:
    """Within the bounds that hold for our own files, so that a repository cannot stall us."""
    try:
        return toml.parse_toml(text, "/")[0]
    except FumehoodError:
        return {}


def parse_json(text: str) -> dict[str, Any]:
    try:
        return table(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def is_broken_manifest(file: File) -> bool:
    """Whether a file that only a parser reads gives it nothing, and so may hide a pin."""
    name = base_name(file.path)
    if name in ("package.json", "pipfile.lock"):
        return not parse_json(file.text)
    is_toml = name in ("cargo.toml", "pyproject.toml", "pipfile", "pixi.toml")
    return is_toml and not parse_toml(file.text)


def table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def entries(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every value at any depth, with the keys that lead to it. Lists add no key."""
    if len(keys) > _DEEPEST:
        return
    if not isinstance(value, list):
        yield keys, value
    for key, inner in table(value).items():
        yield from entries(inner, (*keys, key))
    waiting = value[::-1] if isinstance(value, list) else []
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item[::-1]
        else:
            yield from entries(item, keys)


@dataclass
class YamlTable:
    """A mapping's own scalars, as written: YAML's types would turn 1.20 into 1.2."""

    keys: tuple[str, ...]
    """The keys that lead to it."""
    values: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Each key's text and line. The text is empty where the value is no scalar."""
    items: list[str] = field(default_factory=list)
    """A list's scalars, where this is a list."""
    is_list: bool = False
    open_key: str | None = None

    def text(self, key: str) -> str:
        return self.values.get(key, ("", 0))[0]


def yaml_tables(file: File) -> list[YamlTable]:
    """Every mapping and list. They come from the parser's events, so no alias can expand."""
    found: list[YamlTable] = []
    open_tables: list[YamlTable] = []
    anchors: dict[str | None, tuple[str, int]] = {}
    try:
        for event in yaml.parse(file.text, _LOADER):
            if isinstance(event, yaml.CollectionEndEvent):
                open_tables.pop()
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = (getattr(event, "value", ""), getattr(event.start_mark, "line", 0) + 1)
            if isinstance(event, yaml.AliasEvent):
                value = anchors.get(event.anchor, value)
            else:
                anchors[event.anchor] = value
            keys = _add(open_tables[-1], value) if open_tables else ()
            if isinstance(event, yaml.CollectionStartEvent):
                if len(open_tables) > _DEEPEST:
                    return []
                found.append(YamlTable(keys, is_list=isinstance(event, yaml.SequenceStartEvent)))
                open_tables.append(found[-1])
    except (yaml.YAMLError, ValueError):
        return []
    return found


def _add(parent: YamlTable, value: tuple[str, int]) -> tuple[str, ...]:
    """Puts a node in its parent, and returns the keys that lead to the node."""
    key = parent.open_key
    if parent.is_list:
        parent.items.append(value[0])
    elif key is None:
        parent.open_key = value[0]
        parent.values[value[0]] = ("", value[1])
    else:
        parent.open_key = None
        if value[0]:
            parent.values[key] = value
    return parent.keys if key is None else (*parent.keys, key)


def locked_packages(file: File) -> Iterator[tuple[str, str, str | None, int]]:
    """Name, version, source and line of the `[[package]]` tables that end in an engine's name.

    Tools write these files in one layout. They are large, and history reads hundreds of
    revisions of them, so a pattern takes the parser's place.
    """
    for match in _LOCKED_PACKAGE.finditer(file.text):
        if match["name"].endswith(KEYWORDS):
            line = file.text.count("\n", 0, match.start("version")) + 1
            yield match["name"], match["version"], match["source"], line
