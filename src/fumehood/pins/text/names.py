"""Tells an engine's name from its look-alikes, in identifiers, packages and URLs."""

import re
from collections.abc import Iterable
from functools import lru_cache

from fumehood.engines.catalog import ENGINES, try_engine

VERSION_WORDS = frozenset(
    {"version", "versions", "ver", "tag", "ref", "rev", "revision", "commit", "release", "branch"}
)
# What may follow an engine's name and still mean the engine: not its sdk, kernel or shim.
_QUALIFIERS = VERSION_WORDS | {
    *("default", "pinned", "pin", "stable", "latest", "git", "sha", "hash", "upstream", "v"),
    *("bin", "binary", "cli", "ce", "static", "linux", "macos", "darwin", "amd", "arm", "aarch"),
    *("x", "legacy", "old", "previous", "fallback", "next", "range", "number", "string", "str"),
    *("armv", "armhf", "ppc", "le", "riscv"),
}
_OTHER_PROJECTS = {"go", "py", "rust", "node", "shim", "setup"}
_BOUNDS = {"min", "minimum", "minimal", "max", "maximum", "supported", "oldest", "since"}
# Too short to trust, unless the file also spells the engine out.
_INITIALS = {"fc": "firecracker", "ch": "cloud-hypervisor", "chv": "cloud-hypervisor"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
# A long name with one letter missing is still that name, and compilers do not mind.
_ONE_LETTER_SHORT = {
    name[:place] + name[place + 1 :]: engine
    for engine in ENGINES.values()
    for name in [engine.name.replace("-", "")]
    for place in range(len(name))
    if len(name) >= 10
}

KEYWORDS = tuple(
    {
        name.replace("-", joint): None
        for engine in ENGINES.values()
        for name in engine.names
        for joint in ("-", "_", " ", "")
    }
)
_COMMON_WORDS = re.compile("truncat|denot|denom")


def mentions(lowered_text: str, keywords: Iterable[str] = KEYWORDS) -> bool:
    """A quick test: a text that fails it names no engine."""
    present = [word for word in keywords if word in lowered_text]
    rest = _COMMON_WORDS.sub("", lowered_text) if present else ""
    return any(word in rest for word in present)


@lru_cache(maxsize=1 << 15)
def line_mentions(line: str) -> bool:
    """Cached, since history reads the same lines again in every revision of a file."""
    return mentions(line.lower())


@lru_cache(maxsize=1 << 14)
def words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def engine_of_name(name: str, lowered_text: str = "") -> str | None:
    """The engine whose version an identifier such as `DefaultRuncVersion` would hold."""
    found = _engine_word(name)
    if found not in _INITIALS:
        return found
    engine = _INITIALS[found]
    spelt_out = engine.split("-")[-1] in lowered_text
    return engine if spelt_out and VERSION_WORDS.intersection(words(name)) else None


@lru_cache(maxsize=1 << 14)
def _engine_word(name: str) -> str | None:
    parts = words(name)
    if _BOUNDS.intersection(parts):
        return None
    end = len(parts)
    while end and (parts[end - 1] in _QUALIFIERS or parts[end - 1].isdigit()):
        end -= 1
    # Two words first: cloud hypervisor, sysbox runc, and gVisor as its capitals split it.
    for start in (end - 2, end - 1):
        word = "".join(parts[start:end]) if start >= 0 else ""
        engine = try_engine(word) or _ONE_LETTER_SHORT.get(word)
        if engine or word in _INITIALS:
            if start and parts[start - 1] in _OTHER_PROJECTS:
                return None
            return engine.name if engine else word
    return None


def is_only_engine(name: str) -> bool:
    """Whether a name is an engine's and nothing more, unlike `OVERHEAD_VCPUS_CLH`."""
    return bool(try_engine("".join(word for word in words(name) if word != "default")))


def engine_of_repository(address: str) -> tuple[str, bool] | None:
    """The engine at a git address or `owner/name`, and whether that is a fork of it."""
    *before, name = re.split("[/:]", address.lower().rstrip("/").removesuffix(".git"))
    engine = ENGINES.get(name)
    if engine is None:
        return None
    return engine.name, f"{before[-1] if before else ''}/{name}" not in engine.repositories
