"""What a pinned value says: one version, a commit, a range, or whatever is newest."""

import re
from functools import lru_cache
from typing import Literal

from fumehood.engines.versions import Version, parse_version, try_version

Kind = Literal["version", "commit", "series", "floating"]

_FLOATING = re.compile(r"latest|main|master|stable|nightly|canary|head|lts|v?x(\.x)*|\*", re.I)
_WILDCARD = re.compile(r"v?\d+(\.\d+)?(\.[x*]){1,2}")
_RANGE = re.compile(r"[~^]v?\d+(\.\d+){0,2}")
_COMMIT = re.compile(r"(?=.*[a-f])[0-9a-f]{7,40}|\d{40}")
_FIRST_DATE_VERSION = 20180101
# With fewer numbers than its releases have, a version names a branch.
_NUMBERS_IN_A_RELEASE = {"cloud-hypervisor": 1, "gvisor": 1, "crun": 2}
_BOUND = re.compile(
    r"(<=?|>=?|!=|~[=>]|==?|\^|~)?\s*(?:v|release-)?(\d{1,9}(?:\.\d{1,9}){0,3})(\.[x*])?"
)


def looks_like_value(raw: str) -> bool:
    return bool(
        try_version(raw) or any(p.fullmatch(raw) for p in (_FLOATING, _WILDCARD, _RANGE, _COMMIT))
    )


def kind_of(engine: str, raw: str) -> Kind | None:
    """None if `raw` cannot be a version of this engine."""
    if _FLOATING.fullmatch(raw):
        return "floating"
    if _COMMIT.fullmatch(raw):
        return "commit"
    if _WILDCARD.fullmatch(raw) or _RANGE.fullmatch(raw):
        return "series"
    version = try_version(raw)
    if version is None or (version.numbers[0] >= _FIRST_DATE_VERSION) != (engine == "gvisor"):
        return None
    return "version" if len(version.numbers) >= _NUMBERS_IN_A_RELEASE.get(engine, 3) else "series"


def is_range(requirement: str) -> bool:
    """Whether every word is understood. `workspace:*` and a URL are not ranges."""
    return not re.sub(r"[\s,|*x-]|latest", "", _BOUND.sub("", requirement))


def admits(requirement: str, version: Version, *, caret: bool) -> bool:
    """Whether a range of Cargo, npm, pip, Poetry or RubyGems holds `version`."""
    return any(
        all(_holds(version, *bound, caret=caret) for bound in bounds)
        for bounds in _choices(requirement)
    )


@lru_cache(maxsize=8)  # One range is asked about every release.
def _choices(requirement: str) -> list[list[tuple[str, str, str]]]:
    spelt_out = re.sub(r"(?<!\S)(\S+) - (\S+)", r">=\1 <=\2", requirement)
    return [_BOUND.findall(choice) for choice in spelt_out.split("||")]


def _holds(version: Version, operator: str, text: str, wildcard: str, *, caret: bool) -> bool:
    bound = parse_version(text)
    if operator == "!=":
        return (
            version.numbers[: len(bound.numbers)] != bound.numbers if wildcard else version != bound
        )
    if operator == ">":
        return version > bound
    limit = _limit(operator, text, wildcard, caret=caret)
    return (operator.startswith("<") or version >= bound) and (limit is None or version < limit)


def ceiling(requirement: str, *, caret: bool) -> Version | None:
    """The first version that a range shuts out, if any. Cargo reads a bare number as `caret`."""
    limits = []
    for bounds in _choices(requirement):
        found = [_limit(*bound, caret=caret) for bound in bounds]
        limits.append(min((limit for limit in found if limit), default=None))
    return max(limit for limit in limits if limit) if all(limits) else None


def _limit(operator: str, text: str, wildcard: str, *, caret: bool) -> Version | None:
    numbers = [int(number) for number in text.split(".")]
    if operator in (">", ">=", "!="):
        return None
    if operator == "<":
        return try_version(text)
    if operator == "^" or (caret and not operator and not wildcard):
        numbers = numbers[: 1 if numbers[0] else 2]
    elif operator == "~":
        numbers = numbers[:2]
    elif operator in ("~=", "~>"):
        numbers = numbers[:-1] or numbers
    return try_version(".".join(map(str, [*numbers[:-1], numbers[-1] + 1])))
