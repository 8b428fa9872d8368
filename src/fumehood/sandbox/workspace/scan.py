"""Walks a workspace for what is known by its name or its shape, wherever it may lie."""

import os
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from fumehood.sandbox.workspace import names

# A folder that changed more recently than this may change again without a new time stamp.
_COARSEST_CLOCK = 2 * 10**9


@dataclass
class Found:
    named: dict[str, str] = field(default_factory=dict)  # By path: why it is protected.
    git_folders: list[str] = field(default_factory=list)
    git_links: list[str] = field(default_factory=list)  # Each `.git` that is not a folder.
    unreadable: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)


class Scanner:
    """A later scan lists only the folders that have changed, by a time that no guest can set."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[tuple[int, int], Found]] = {}

    def scan(
        self,
        roots: Iterable[str],
        skip: Collection[str] = (),
        unlock: Callable[[str], object] | None = None,
    ) -> Found:
        """`unlock` is called for a folder that we may not read, before a second try."""
        found, before, self._listed = Found(), self._listed, {}
        settled = time.time_ns() - _COARSEST_CLOCK
        left = [(root, False) for root in roots]
        while left:
            folder, installed = left.pop()
            try:
                if unlock and not os.access(folder, os.R_OK | os.X_OK):
                    unlock(folder)
                status = os.lstat(f"{folder}/.")
                stamp = status.st_ino, status.st_ctime_ns
                known = before.get(folder)
                here = known[1] if known and known[0] == stamp else _list(folder, installed)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                found.unreadable.append(folder)
                continue
            if status.st_ctime_ns < settled:
                self._listed[folder] = stamp, here
            found.folders.append(folder)
            found.named |= here.named
            found.git_folders += here.git_folders
            found.git_links += here.git_links
            left += [
                (each, installed or each.rpartition("/")[2] in names.INSTALLED)
                for each in here.folders
                if each not in skip
            ]
        return found


def _list(folder: str, installed: bool) -> Found:
    here, seen = Found(), set()
    with os.scandir(folder) as entries:
        for entry in entries:
            seen.add(name := entry.name.casefold())
            if is_folder := entry.is_dir(follow_symlinks=False):
                here.folders.append(entry.path)
            if name == ".git" and not is_folder:
                here.git_links.append(entry.path)
            elif not installed and (why := names.why_protected(name)):
                here.named[entry.path] = why
    # git takes any folder of this shape for a repository, whatever its name.
    has_shape = "head" in seen and ("commondir" in seen or {"objects", "refs"} <= seen)
    if has_shape or folder.casefold().endswith("/.git"):
        here.git_folders.append(folder)
    return here
