"""Submodules, whose pin is a commit in the tree and no text at all."""

import re
from dataclasses import replace

from fumehood.pins.text.match import PinMatch
from fumehood.pins.text.names import engine_of_repository

_SHA1_DIGITS = 40


def addresses(gitmodules: str) -> dict[str, str]:
    """Each submodule's URL, by its path."""
    found = {}
    for section in re.split(r"^[ \t]*\[", gitmodules, flags=re.MULTILINE):
        pairs = (line.partition("=") for line in section.split("\n"))
        fields = {key.strip().lower(): value.strip().strip('"') for key, _, value in pairs}
        if "path" in fields and "url" in fields:
            found[fields["path"]] = fields["url"]
    return found


def find(path: str, commit: str | None, address: str | None) -> list[PinMatch]:
    """`commit` is None in a folder that has lost its history, as in a source archive."""
    origin = engine_of_repository(address or path)
    if origin is None:
        return []
    if commit is None:
        note = "A submodule's commit is kept in git, which this folder does not have."
        return [PinMatch(origin[0], path, None, path, "submodule", "hidden", note=note)]
    pin = PinMatch(origin[0], path, None, path, commit, fork=origin[1], ecosystem="gitsubmodule")
    if len(commit) > _SHA1_DIGITS:  # As a value it would pass for a checksum, and be dropped.
        pin = replace(pin, form="hidden", note="Releases are known by SHA-1, and this is SHA-256.")
    return [pin]
