"""Takes the sting out of what a guest has made where no cover could be. It deletes nothing."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress

from fumehood.sandbox.workspace import git, git_config
from fumehood.sandbox.workspace.git_config import Entry
from fumehood.sandbox.workspace.paths import parent_of, read_settings

# No program looks for a name that ends so, and git passes over a hook whose name does.
SUFFIX = ".held.sample"


def unlock(path: str, rights: int = stat.S_IRWXU) -> None:
    """Give its owner these rights back. git can use a folder that it may not list. We cannot."""
    with suppress(OSError), parent_of(path) as (folder, name):
        opened = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            mode = os.fstat(opened).st_mode
            if mode & rights != rights:  # A link has them all.
                os.chmod(f"/proc/self/fd/{opened}", stat.S_IMODE(mode) | rights)
        finally:
            os.close(opened)


def set_aside(path: str) -> str:
    """Rename it, and return its new name."""
    unlock(os.path.dirname(path))
    with parent_of(path) as (folder, name):
        aside = name[:50] + SUFFIX if len(os.fsencode(name)) > 200 else name + SUFFIX
        if os.access(aside, os.F_OK, dir_fd=folder, follow_symlinks=False):
            aside = f"{aside.removesuffix(SUFFIX)}.{os.urandom(4).hex()}{SUFFIX}"
        os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
    return aside


def clean_config(path: str, trusted: Collection[Entry] = ()) -> str | None:
    """Set a git config aside, unless all is harmless or `trusted`, and leave that much of it."""
    text = None if os.path.islink(path) else read_settings(path)
    found, whole = git_config.parse(text or "")
    kept = [e for e in found if e in trusted or git.is_harmless(e, os.path.dirname(path))]
    if text is not None and whole and kept == found:
        return None
    aside = set_aside(path)
    with parent_of(path) as (folder, name):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o644, dir_fd=folder), "wb") as file:
            file.write(os.fsencode(git_config.render(kept)))
    return aside
