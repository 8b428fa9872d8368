"""Reads each file of a snapshot once, for pins and for warnings."""

from dataclasses import dataclass, field

from fumehood._base.errors import FumehoodError
from fumehood.pins import docs, privileged
from fumehood.pins.aliases import likely_homes, link
from fumehood.pins.finders import nix, registry, submodules
from fumehood.pins.git import SUBMODULE
from fumehood.pins.paths import purpose
from fumehood.pins.roles import assign_roles
from fumehood.pins.sighting import File, Sighting
from fumehood.pins.snapshot import Snapshot
from fumehood.results.pins import Finding

MOST_SIGHTINGS = 5000


@dataclass
class Found:
    pins: list[Sighting] = field(default_factory=list)
    files: dict[str, File] = field(default_factory=dict)
    """The code that names an engine."""
    prose: list[File] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)


def search(snapshot: Snapshot) -> Found:
    found = Found()
    sightings = _submodules(snapshot)
    for path in snapshot.paths:
        if not path.startswith(snapshot.scope):
            continue
        is_code = registry.is_searched(path)
        if not is_code and not docs.reads(path):
            continue
        file = File(path, snapshot.text(path) or "")
        if privileged.reads(path):
            found.warnings += privileged.find(file)
        if not registry.is_promising(file):
            continue
        if is_code:
            found.files[path] = file
            sightings += registry.sight(file)
        else:
            found.prose.append(file)
    for path in _homes_of_constants(sightings, snapshot) - found.files.keys():
        found.files[path] = File(path, snapshot.text(path) or "")
        sightings += registry.sight(found.files[path])
    from_nixpkgs = nix.engines_used(found.files.values())
    linked = [
        sighting
        for sighting in link(sightings)
        if (sighting.ecosystem, sighting.form) != ("nix", "hidden")
        or sighting.engine in from_nixpkgs
    ]
    if len(linked) > MOST_SIGHTINGS:
        raise FumehoodError(
            f"over {MOST_SIGHTINGS} lines give an engine's version, the limit. Name a subfolder."
        )
    found.pins = assign_roles(linked, found.files.values())
    return found


def _submodules(snapshot: Snapshot) -> list[Sighting]:
    listed = snapshot.text(".gitmodules") if ".gitmodules" in snapshot.paths else None
    addresses = submodules.addresses(listed or "")
    commits: dict[str, str | None] = dict.fromkeys(addresses) if not snapshot.repository else {}
    commits |= {path: e.object for path, e in snapshot.tree.items() if e.mode == SUBMODULE}
    return [
        sighting
        for path, commit in commits.items()
        if path.startswith(snapshot.scope)
        for sighting in submodules.sight(path, commit, addresses.get(path))
    ]


def _homes_of_constants(sightings: list[Sighting], snapshot: Snapshot) -> set[str]:
    """A file that defines an engine's version under another name may never name the engine."""
    defined = {sighting.name for sighting in sightings if sighting.form == "value"}
    wanted = {
        (sighting.file, sighting.raw): sighting
        for sighting in sightings
        if sighting.engine and sighting.form == "reference" and sighting.raw not in defined
        if purpose(sighting.file) == "code"
    }
    code = [path for path in snapshot.paths if purpose(path) == "code"] if wanted else []
    return {path for reference in wanted.values() for path in likely_homes(reference, code)}
