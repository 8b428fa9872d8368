"""Paths in a folder that a guest can change under our feet."""

import os
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress

_OPEN_STEP = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
# Opening a FIFO would otherwise wait for a writer.
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_MOST_LINKS = 40
LARGEST_SETTINGS = 1 << 20


@contextmanager
def parent_of(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The folder that holds an absolute path, opened without following any link, and its name."""
    *steps, name = path.split("/")[1:]
    folder = os.open("/", _OPEN_STEP)
    try:
        for step in steps:
            if create and not os.access(step, os.F_OK, dir_fd=folder, follow_symlinks=False):
                os.mkdir(step, dir_fd=folder)
            outer, folder = folder, os.open(step, _OPEN_STEP, dir_fd=folder)
            os.close(outer)
        yield folder, name
    finally:
        os.close(folder)


def status_of(path: str) -> os.stat_result | None:
    """None if there is nothing there, or only by way of a link."""
    try:
        with parent_of(path) as (folder, name):
            return os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_settings(path: str) -> str | None:
    """A small regular file's text, by way of any links. None if it is anything else."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(os.open(path, OPEN_FILE & ~os.O_NOFOLLOW), "rb") as file:
                if len(data := file.read(LARGEST_SETTINGS + 1)) <= LARGEST_SETTINGS:
                    return os.fsdecode(data)
    return None


def and_parents(path: str) -> Iterator[str]:
    """An absolute path, and then each folder above it but the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def holder(path: str, folders: Container[str]) -> str | None:
    """The one of `folders` that is `path`, or holds it."""
    return next((each for each in and_parents(path) if each in folders), None)


def resolve(path: str) -> tuple[str, list[str]]:
    """As `os.path.realpath`, and with it each folder and link on the way there."""
    real, way, links, left = "", [], 0, path.split("/")[::-1]
    while left:
        if (name := left.pop()) == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            way.append(step := f"{real}/{name}")
            if links < _MOST_LINKS and os.path.islink(step):
                target, links = os.readlink(step), links + 1
                real = "" if target.startswith("/") else real
                left += target.split("/")[::-1]
            else:
                real = step
    return real or "/", [step for step in way if step != real]
