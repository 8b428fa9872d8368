"""Reads the demo's probes from probes.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Probe:
    title: str
    about: str
    code: dict[str, str]
    """By language. TypeScript takes the JavaScript."""
    policy: dict[str, float | bool] = field(default_factory=dict)
    """Suggestions, which the ceiling caps."""
    fixed: bool = False
    """It runs outside WebAssembly, so it takes nothing from a client but tighter limits."""

    # The rest is for a probe that meets a wall which keeps no record of what it refuses.
    target: str = ""
    """The word by which a program names what this one goes for."""
    error: str = ""
    """A pattern for the error that the wall causes."""
    walls: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By tier: the layer, and what it does."""

    def code_in(self, language: str) -> str | None:
        return self.code.get("javascript" if language == "typescript" else language)


_TABLES = tomllib.loads(Path(__file__).with_name("probes.toml").read_text(encoding="utf-8"))
PROBES = {name: Probe(**table) for name, table in _TABLES.items()}
