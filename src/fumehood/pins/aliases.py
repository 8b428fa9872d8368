"""Follows a name that holds another name, until it reaches a value."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from fumehood.pins.paths import PROGRAM_SUFFIXES, purpose, suffix
from fumehood.pins.sighting import Sighting
from fumehood.pins.values import kind_of

_LONGEST_CHAIN = 10
_MOST_DEFINITIONS = 20
# These say where a version is used. The variable that has it is the better name for the pin.
_USES = re.compile(r"download|git clone|denoland/deno|\S+ install \S+")


def link(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Each engine's sightings, with references replaced by the file and line of their value."""
    sightings = list(sightings)
    own: dict[tuple[str, str], list[Sighting]] = defaultdict(list)
    anywhere: dict[str, list[Sighting]] = defaultdict(list)
    for sighting in sightings:
        name = _last_part(sighting.name)
        for definitions in (own[sighting.file, name], anywhere[name]):
            if len(definitions) < _MOST_DEFINITIONS:
                definitions.append(sighting)
    linked = []
    for sighting in sightings:
        found = _follow(sighting, own, anywhere) if sighting.engine else None
        if found is None and sighting.engine and sighting.name in ("download", "git clone"):
            note = (
                f"It is fetched here, at a version ({sighting.raw}) that is worked out elsewhere."
            )
            found = replace(sighting, form="computed", weak=True, note=note)
        if found and found.engine and (found.form != "value" or kind_of(found.engine, found.raw)):
            linked.append(found)
    return linked


def likely_homes(reference: Sighting, paths: Iterable[str]) -> list[str]:
    """Files that may define a program's constant: its package's, or the module's that it names."""
    kind, folder = suffix(reference.file), posixpath.dirname(reference.file)
    if kind not in PROGRAM_SUFFIXES:
        return []
    module = re.split(r"\.|::", reference.raw)[-2:-1]
    return [
        path
        for path in paths
        if path.endswith(kind)
        and (
            module[0] in path.removesuffix(kind).split("/")[-2:]
            if module
            else posixpath.dirname(path) == folder
        )
    ]


def _last_part(name: str) -> str:
    return name.rpartition(".")[2].rpartition(":")[2]


def _follow(
    head: Sighting,
    own: dict[tuple[str, str], list[Sighting]],
    anywhere: dict[str, list[Sighting]],
) -> Sighting | None:
    chain = [head]
    while chain[-1].form == "reference":
        last = chain[-1]
        name = _last_part(last.raw)
        target = _in_own_file(last, [s for s in own[last.file, name] if s not in chain])
        target = target or _elsewhere(last, anywhere[name])
        if (
            target is None
            or len(chain) > _LONGEST_CHAIN
            or target.engine not in (None, head.engine)
        ):
            return None
        chain.append(target)
    if len(chain) == 1:
        return head
    named = chain[1:] if _USES.fullmatch(head.name) and chain[1].engine else chain
    return replace(
        chain[-1],
        engine=head.engine,
        name=named[0].name,
        role=chain[-1].role or head.role,
        fork=any(link.fork for link in chain),
        through=tuple(link.file for link in named[:-1]),
    )


def _in_own_file(reference: Sighting, definitions: list[Sighting]) -> Sighting | None:
    """The last one before the reference; Go and Make also let it come after."""
    fitting = [s for s in definitions if _fits(reference, s)]
    earlier = [s for s in fitting if (s.line or 0) <= (reference.line or 0)]
    return max(earlier, key=lambda s: s.line or 0) if earlier else next(iter(fitting), None)


def _elsewhere(reference: Sighting, definitions: list[Sighting]) -> Sighting | None:
    """Only where there is no doubt: one definition, and in a place that could be meant."""
    if purpose(reference.file) not in ("code", "release"):
        return None
    homes = likely_homes(reference, (s.file for s in definitions))
    is_program = suffix(reference.file) in PROGRAM_SUFFIXES
    others = [
        s
        for s in definitions
        if s.file != reference.file and purpose(s.file) == "code" and _fits(reference, s)
        if (s.file in homes if is_program else s.engine and s.form == "value")
    ]
    return others[0] if len(others) == 1 else None


def _fits(reference: Sighting, definition: Sighting) -> bool:
    """`$version` is not the key `qemu.version`, though `deps.qemu.version` is."""
    return "." not in definition.name or f".{reference.raw}".endswith(f".{definition.name}")
