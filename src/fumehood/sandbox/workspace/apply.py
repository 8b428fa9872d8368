"""Writes a review's changes to the host's folder. No step follows a link.

Each file is replaced by a rename, so it is always either the old one or the new. Deletions come
last, so that a moved file is never in neither place. Each step can be taken twice, which is how
an apply that was killed is finished.
"""

import errno
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from fumehood.sandbox.workspace.copy import send
from fumehood.sandbox.workspace.paths import OPEN_FILE, and_parents, holder, parent_of, status_of
from fumehood.sandbox.workspace.versions import Version, holds


class Step(NamedTuple):
    """None stands for no file."""

    path: str  # The host's.
    old: Version | None
    new: Version | None


def is_folder(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def conflicts(steps: Collection[Step]) -> list[str]:
    """The paths where a step would overwrite what the host has done meanwhile."""
    going = {step.path for step in steps if step.old and not is_folder(step.old)}
    found = []
    for step in steps:
        status = status_of(step.path)
        if holds(step.path, status, step.new):
            continue
        if not holds(step.path, status, step.old) or not has_room(step, going):
            found.append(step.path)
    return found


def read_only_folder(steps: Collection[Step]) -> str | None:
    """A folder of the host's in which a step would fail, as in Go's cache of modules."""
    for folder in sorted({os.path.dirname(step.path) for step in steps}):
        status = status_of(folder)
        if status and stat.S_ISDIR(status.st_mode) and not os.access(folder, os.W_OK):
            return folder
    return None


def take(steps: Collection[Step], copy: str, scratch_name: str) -> Iterator[Step]:
    """Yields each step once it holds, and passes over one that the host has overtaken.

    The guest's version of a path is at `copy` + that path.
    """
    replaced = {s.path for s in steps if s.old and s.new and is_folder(s.old) != is_folder(s.new)}
    times = _times(steps, copy)
    for step in sorted(steps, key=lambda each: _turn(each, replaced)):
        with suppress(FileNotFoundError, NotADirectoryError), parent_of(step.path) as (folder, _):
            os.unlink(scratch_name, dir_fd=folder)  # Of an apply that was killed.
        status = status_of(step.path)
        is_half_done = step.path in replaced and status is None
        if holds(step.path, status, step.new) or (
            (is_half_done or holds(step.path, status, step.old))
            and _take(step, copy, scratch_name, times)
        ):
            yield step


def _times(steps: Collection[Step], copy: str) -> dict[str, int]:
    """By path, a time of writing: about now, but in the guest's order, which `make` goes by.

    The guest's own times would be older than what the host has built meanwhile.
    """
    written = {s.path: e.st_mtime_ns for s in steps if s.new and (e := status_of(copy + s.path))}
    now, newest_first = time.time_ns(), sorted(set(written.values()), reverse=True)
    moved = {each: now - 1000 * rank for rank, each in enumerate(newest_first)}
    return {path: moved[each] for path, each in written.items()}


def _turn(step: Step, replaced: Collection[str]) -> tuple[int, int]:
    depth = step.path.count("/")
    if step.new is None:
        return (1 if holder(step.path, replaced) else 4), -depth
    if holder(step.path, replaced):
        return 2, depth
    # git's objects come before whatever names them.
    return (3 if "/.git/" in step.path and "/objects/" not in step.path else 0), depth


def has_room(step: Step, going: Collection[str]) -> bool:
    """Whether nothing is in its way on the host, but the files and links that are `going`."""
    if step.new is None:
        return True
    for parent in and_parents(os.path.dirname(step.path)):
        if status := status_of(parent):
            if not stat.S_ISDIR(status.st_mode) and parent not in going:
                return False
            break
    if is_folder(step.old):
        for folder, inner, files in os.walk(step.path):
            links = [each for each in inner if os.path.islink(f"{folder}/{each}")]
            if any(f"{folder}/{name}" not in going for name in files + links):
                return False
    return True


def _take(step: Step, copy: str, scratch_name: str, times: dict[str, int]) -> bool:
    with parent_of(step.path, create=step.new is not None) as (folder, name):
        if step.new and not is_folder(step.new):
            try:
                _stage(step, copy + step.path, folder, scratch_name)
                written = times[step.path], times[step.path]
                with suppress(OSError):  # Some shared folders refuse.
                    os.utime(scratch_name, ns=written, dir_fd=folder, follow_symlinks=False)
                status = status_of(step.path)  # Again, as a large file takes its time.
                if status and not holds(step.path, status, step.old):
                    return False
                if status and is_folder(step.old) and not _remove_folder(folder, name):
                    return False
                os.rename(scratch_name, name, src_dir_fd=folder, dst_dir_fd=folder)
                return True
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(scratch_name, dir_fd=folder)
        if is_folder(step.old):
            return _remove_folder(folder, name)
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        if step.new:
            os.mkdir(name, step.new.mode & 0o777 | stat.S_IRWXU, dir_fd=folder)
        return True


def _remove_folder(folder: int, name: str) -> bool:
    try:
        os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EBUSY):
            raise
        return False
    return True


def _stage(step: Step, source: str, folder: int, scratch_name: str) -> None:
    assert step.new
    with parent_of(source) as (copies, name):
        if stat.S_ISLNK(step.new.mode):
            return os.symlink(os.readlink(name, dir_fd=copies), scratch_name, dir_fd=folder)
        with open(os.open(name, OPEN_FILE, dir_fd=copies), "rb") as original:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(scratch_name, flags, 0o600, dir_fd=folder), "wb") as file:
                send(original.fileno(), file.fileno())
                if old := status_of(step.path):
                    with suppress(OSError):  # Only root can give a file away.
                        os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), step.new.mode & 0o777)
    return None
