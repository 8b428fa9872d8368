"""Warnings: docs that name another version than the code uses, and privileged containers."""

import re
from collections.abc import Iterator

from fumehood.engines.catalog import ENGINES
from fumehood.engines.versions import try_version
from fumehood.pins.text.match import File
from fumehood.pins.text.paths import PROGRAM_SUFFIXES, is_prose, purpose, suffix
from fumehood.pins.text.syntax import commands, is_script
from fumehood.pins.text.values import kind_of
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
_PAST_HEADING = re.compile(r"change ?log|changes|history|release notes|what.s new", re.I)
_ASKS_VERSION = re.compile(r" (--version|-[vV]|version)(`|\s*$)")
_SETS_VERSION = re.compile(r"[\w-]=|://|[_-]version\W{0,2}:|^\s*[-*] ", re.I)
_CLAIMS = {
    engine.name: re.compile(
        rf"(?<![a-z])(?<!go-)(?:{'|'.join(engine.names).replace('-', '[-_ ]')})"
        rf"(?!/\d)(?:[^a-z0-9,;.]|{_FILLER}){{1,20}}?"
        r"(?P<version>(?:v|release-)?\d+(?:\.\d+){1,3}(?:-rc\.?\d+|_[0-9a-f]{7,})?)(?![\d.]*\d)",
        re.IGNORECASE,
    )
    for engine in ENGINES.values()
}

_SETTING = re.compile(r"""(?<![\w-])(?:With)?[Pp]rivileged["']?\s*(?::=?|=(?!=)|\()\s*([^,;}]*)""")
# true, "true", ptr.To(true), Some(true), &trueValue
_TRUE = re.compile(r"""(?:[\w.]+\()?["'&]?(?:true\w*|yes)\b""", re.IGNORECASE)
_CONDITION = re.compile(r"^(?:!|not )\w|^[\w.()]+ [!=]= ")
_FLAG = re.compile(r"(?<![\w-])--privileged(?![\w-]|=[\"']?(false|0))")
_RUN = re.compile(r"(docker|podman|nerdctl|ctr|engine|runtime)\b.*\b(run|create)\b", re.IGNORECASE)
_QUOTED_FLAG = re.compile(r"""["']--privileged(=true)?["']""")


def is_current_documentation(path: str) -> bool:
    return is_prose(path) and purpose(path) == "docs" and not _HISTORICAL.search(path)


def docs_mismatches(file: File, pins: list[Pin]) -> Iterator[Finding]:
    for engine, claims in _CLAIMS.items():
        defaults = [p for p in pins if p.engine == engine and p.role == "default" and p.version]
        if not defaults or not any(n.split("-")[-1] in file.lowered for n in ENGINES[engine].names):
            continue
        for number, line in _statements(file):
            for claim in claims.finditer(line):
                said = claim["version"]
                bound = _BOUND_BEFORE.search(line, 0, claim.start("version"))
                if bound or _BOUND_AFTER.match(line, claim.end()) or not kind_of(engine, said):
                    continue
                if not any(_agrees(engine, said, pin) for pin in defaults):
                    pin = defaults[0]
                    used = pin.raw if try_version(pin.raw) else pin.version
                    message = f"The docs say {engine} {said}, but {pin.place} has {used}."
                    yield Finding(id="docs-mismatch", file=file.path, line=number, message=message)
                    break


def _statements(file: File) -> Iterator[tuple[int, str]]:
    """The lines that speak of this project today: no sample output, and no list of changes."""
    fenced = in_the_past = False
    output_until = 0
    for number, line in enumerate(file.lines, start=1):
        if line.lstrip().startswith(("```", "~~~")):
            fenced = not fenced
        elif not fenced and (heading := re.match(r"(#{1,2}) ", line)):
            # A heading that is a version goes on with the list of changes.
            in_the_past = bool(_PAST_HEADING.search(line)) or (
                in_the_past and heading[1] != "#" and bool(re.search(r"\d\.\d", line))
            )
        if _ASKS_VERSION.search(line):
            output_until = number + 2
        # In a block, only a setting or an address is the writer's. The rest was printed.
        is_quoted = fenced or line.startswith(("    ", "\t")) or number <= output_until
        if not in_the_past and (not is_quoted or _SETS_VERSION.search(line)):
            yield number, line


def _agrees(engine: str, said: str, pin: Pin) -> bool:
    claimed, actual = try_version(said), try_version(pin.version or "")
    if claimed is None or actual is None:
        return True
    if claimed.origin == "fork":
        return said.lstrip("v") == pin.raw.lstrip("v")
    if kind_of(engine, said) == "series":
        return actual.numbers[: len(claimed.numbers)] == claimed.numbers
    return claimed == actual


def privileged_containers(file: File) -> Iterator[Finding]:
    shipped = purpose(file.path) in ("code", "example") and is_script(file.path)
    if not shipped or "privileged" not in file.lowered:
        return
    program = suffix(file.path) in PROGRAM_SUFFIXES
    for command in commands(file):
        runs = any(_RUN.search(line) for _, line in command)
        for number, line in command:
            if "rivileged" not in line:
                continue
            setting = _SETTING.search(line)
            flag = _QUOTED_FLAG.search(line) or (runs and not program and _FLAG.search(line))
            if flag or (setting and _TRUE.match(setting[1])):
                message = "Starts a privileged container."
            elif setting and program and _CONDITION.search(setting[1]):
                message = f"Starts a privileged container when `{setting[1].strip()}`."
            else:
                continue
            yield Finding(id="privileged", file=file.path, line=number, message=message)
