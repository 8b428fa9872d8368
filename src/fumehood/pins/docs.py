"""Places where the docs name another version than the code uses."""

import re
from collections.abc import Iterator

from fumehood.engines.catalog import ENGINES
from fumehood.engines.versions import try_version
from fumehood.pins.paths import is_prose, purpose
from fumehood.pins.sighting import File
from fumehood.pins.values import kind_of
from fumehood.results.pins import Finding, Pin

# These tell of the past, and are right to name old versions.
_HISTORICAL = re.compile(
    r"change|release[-_]?note|releases?/|news|history|blog|posts?/|migrat|upgrad|rfc|sips?/|adrs?/"
    r"|proposal|test|bench",
    re.IGNORECASE,
)
_FILLER = r"version|default|defaults|release|releases|download|is|to|at|of|tag|currently|pinned"
_BOUND_BEFORE = re.compile(
    r"(>=?|<=?|≥)\s*$|\b(since|before|after|until|least|minimum|older|newer|prior|requires?)\b",
    re.I,
)
_BOUND_AFTER = re.compile(
    r"\+|\W{0,3}(or|and) (later|newer|greater|above|higher|earlier|older|up)", re.I
)
_CLAIMS = {
    engine.name: re.compile(
        rf"(?<![a-z])(?<!go-)(?:{'|'.join(engine.names).replace('-', '[-_ ]')})"
        rf"(?!/\d)(?:[^a-z0-9,;.]|{_FILLER}){{1,20}}?"
        r"(?P<version>(?:v|release-)?\d+(?:\.\d+){1,3}(?:-rc\.?\d+|_[0-9a-f]{7,})?)(?![\d.]*\d)",
        re.IGNORECASE,
    )
    for engine in ENGINES.values()
}


def reads(path: str) -> bool:
    return is_prose(path) and purpose(path) == "docs" and not _HISTORICAL.search(path)


def find(file: File, pins: list[Pin]) -> Iterator[Finding]:
    for engine, claims in _CLAIMS.items():
        defaults = [p for p in pins if p.engine == engine and p.role == "default" and p.version]
        if not defaults or not any(n.split("-")[-1] in file.lowered for n in ENGINES[engine].names):
            continue
        for number, line in enumerate(file.lines, start=1):
            for claim in claims.finditer(line):
                said = claim["version"]
                bound = _BOUND_BEFORE.search(line, 0, claim.start("version"))
                if bound or _BOUND_AFTER.match(line, claim.end()) or not kind_of(engine, said):
                    continue
                if not any(_agrees(engine, said, pin) for pin in defaults):
                    pin = defaults[0]
                    place = f"{pin.file}:{pin.line}" if pin.line else pin.file
                    used = pin.raw if try_version(pin.raw) else pin.version
                    message = f"The docs say {engine} {said}, but {place} has {used}."
                    yield Finding(id="docs-mismatch", file=file.path, line=number, message=message)
                    break


def _agrees(engine: str, said: str, pin: Pin) -> bool:
    claimed, actual = try_version(said), try_version(pin.version or "")
    if claimed is None or actual is None:
        return True
    if claimed.origin == "fork":
        return said.lstrip("v") == pin.raw.lstrip("v")
    if kind_of(engine, said) == "series":
        return actual.numbers[: len(claimed.numbers)] == claimed.numbers
    return claimed == actual
