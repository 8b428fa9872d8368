"""Expands a pattern of `hide` as `glob` does, in a folder whose links a guest may have made.

`glob` alone would search all that a link leads to, by every way there. With two links to `.` that
never ends, and with one to `/` it searches the whole host.
"""

import glob
import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from fumehood.sandbox.workspace.paths import holder


def expand(pattern: str, top: str, roots: Collection[str]) -> list[str]:
    """The paths that match from `top`, each by at least one of its names.

    A folder that can be entered but not listed may hold a match, so it counts as one.
    """
    found, unlisted = [top], []
    for part in pattern.split("/"):
        is_deep, left, found = part == "**", found, []
        for folder in _each_once(left):
            if not glob.has_magic(part):
                found.append(f"{folder}/{part}")
            elif not os.access(folder, os.R_OK):
                unlisted += [folder] if os.access(folder, os.X_OK) else []
            elif is_deep:
                found.append(folder)
                left += _subfolders(folder, roots)
            else:
                names = glob.glob(part, root_dir=folder, include_hidden=True)
                found += [f"{folder}/{name}" for name in names]
    if is_deep:  # At the end it matches files and links too.
        found += [path for folder in found for path in expand("*", folder, roots)]
    return found + unlisted


def _each_once(paths: list[str]) -> Iterator[str]:
    """The folders among `paths`, which may grow meanwhile.

    A folder comes by its first name, and again by its real one: a way by links may be too long.
    """
    seen: dict[tuple[int, int], set[str]] = {}
    for path in paths:
        try:
            status = os.stat(f"{path}/")
        except OSError:
            continue
        names = seen.setdefault((status.st_dev, status.st_ino), set())
        if not names or (path not in names and path == os.path.realpath(path)):
            names.add(path)
            yield path


def _subfolders(folder: str, roots: Collection[str]) -> Iterator[str]:
    """With the links that stay in the roots."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) or (
                entry.is_symlink()
                and os.path.isdir(entry.path)
                and holder(os.path.realpath(entry.path), roots)
            ):
                yield entry.path
