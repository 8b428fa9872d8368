"""Tells whether a path still holds what it did."""

import hashlib
import os
import stat
from typing import NamedTuple

from fumehood.sandbox.workspace import git_index
from fumehood.sandbox.workspace.paths import OPEN_FILE, parent_of

# The change time cannot be set, so a file with the same stamp has not been touched.
Stamp = tuple[int, int, int]


class Version(NamedTuple):
    mode: int
    stamp: Stamp
    digest: str | None  # None for a large file that we have not read, and for a folder.


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns


def digest_of(path: str, data: bytes) -> str:
    if path.endswith("/index") and (entries := git_index.entries(data)):
        # What git has staged, less the file times that every `git status` writes anew.
        data = b"".join(each.staged + each.name + b"\0" for each in entries)
    return hashlib.sha256(data).hexdigest()


def read(path: str) -> bytes:
    """A file's content, or a link's target. It follows no link."""
    with parent_of(path) as (folder, name):
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            return os.fsencode(os.readlink(name, dir_fd=folder))
        with open(os.open(name, OPEN_FILE, dir_fd=folder), "rb") as file:
            return file.read() or b""


def version_of(path: str, status: os.stat_result) -> Version:
    digest = None
    if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and path.endswith("/index")):
        digest = digest_of(path, read(path))
    elif stat.S_ISREG(status.st_mode):
        with (
            parent_of(path) as (folder, name),
            open(os.open(name, OPEN_FILE, dir_fd=folder), "rb") as file,
        ):
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Version(status.st_mode, stamp_of(status), digest)


def holds(path: str, status: os.stat_result | None, version: Version | None) -> bool:
    """Whether `path`, which has that status, is still that version. None stands for no file."""
    if status is None or version is None:
        return status is None and version is None
    if stat.S_ISDIR(status.st_mode) or stat.S_ISDIR(version.mode):
        return stat.S_IFMT(status.st_mode) == stat.S_IFMT(version.mode)
    if status.st_mode != version.mode:
        return False
    if stamp_of(status) == version.stamp:
        return True
    return version.digest is not None and version_of(path, status).digest == version.digest
