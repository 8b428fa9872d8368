"""What every kind of update configuration answers, and the helpers to read one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import re2  # type: ignore[import-untyped]

LARGEST_CONFIG = 256 << 10
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")"}


@dataclass(frozen=True)
class Coverage:
    """What one configuration would do for one pin."""

    level: Literal["none", "partial", "automatic"]
    reason: str
    bot: str | None = None
    """How the bot signs its commits and names its branches."""
    doubt: str | None = None
    """What could hold the bot back unseen. It then has to be seen moving the pin."""


@dataclass(frozen=True)
class Checkout:
    """What a bot would see of the repository."""

    branch: str | None
    read: Callable[[str], str]
    """A file's text. Empty if there is no such file."""


def mappings(value: object) -> list[dict[str, Any]]:
    """The tables in a list. A configuration of another shape is read as saying nothing."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def strings(value: object) -> list[str]:
    return [
        item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)
    ]


def linear_regex(pattern: str) -> Any:
    """A repository's own pattern, in RE2 as Renovate runs it, so that it cannot stall us."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(_encodable(pattern), options)
    except re2.error:
        return re2.compile(r"\b\B")


def regex_finds(pattern: str, text: str) -> bool:
    return bool(linear_regex(pattern).search(_encodable(text)))


def glob_matches(pattern: str, text: str) -> bool:
    parts = _GLOB_PARTS | ({",": "|"} if "{" in pattern else {})
    tokens = re.findall(r"\*\*/?|.", pattern)
    return regex_finds(
        f"(?i)^{''.join(parts.get(t) or re2.escape(_encodable(t)) for t in tokens)}$", text
    )


def is_listed(patterns: object, text: str) -> bool:
    """Renovate's lists hold globs and /regexes/, either of which a leading ! negates."""

    def matches(pattern: str) -> bool:
        if regex := re.fullmatch(r"/(.*)/(i?)", pattern):
            return regex_finds(("(?i)" if regex[2] else "") + regex[1], text)
        return pattern == "*" or glob_matches(pattern, text)

    wanted = [p for p in strings(patterns) if not p.startswith("!")]
    unwanted = [p[1:] for p in strings(patterns) if p.startswith("!")]
    included = any(map(matches, wanted)) if wanted else bool(unwanted)
    return included and not any(map(matches, unwanted))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
