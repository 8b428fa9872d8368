"""The user's private cache folder."""

import os

from fumehood._base.errors import FumehoodError


def cache_path(*parts: str) -> str:
    """A path in the cache, which need not exist."""
    root = os.environ.get("FUMEHOOD_CACHE") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fumehood"
    )
    return os.path.join(os.path.abspath(root), *parts)


def private_cache(name: str) -> str:
    """Make a folder in the cache, and check that nobody else can change what it holds."""
    try:
        for folder in (cache_path(), cache_path(name)):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            status = os.stat(folder)
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                raise FumehoodError(
                    f"other users can write to the cache {folder}. "
                    "Run chmod 700 on it, or set FUMEHOOD_CACHE to a folder of your own."
                )
    except OSError as error:
        raise FumehoodError(
            f"cannot use the cache {cache_path()}: {error.strerror}. "
            "Set FUMEHOOD_CACHE to a writable folder."
        ) from None
    return folder
