"""Clones a git URL into a folder that lasts for one scan."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fumehood._base.errors import FumehoodError
from fumehood.pins.git import LARGEST_FILE, run_git

_PROTOCOLS = ("https", "http", "ssh", "git")
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)(://|::)")
_SCP_LIKE = re.compile(r"\w[\w.-]*@\w[\w.-]*:")
# These would point git at the repository that we were started from, as in a hook.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


def is_url(source: str) -> bool:
    return bool(_URL.match(source) or _SCP_LIKE.match(source))


def without_secret(text: str) -> str:
    """A token is often given as the user name, so over HTTP that goes too."""
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text, flags=re.IGNORECASE)
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", text)


@contextmanager
def cloned(url: str) -> Iterator[Path]:
    """A bare clone, made with the user's own git settings, for their proxy and credentials."""
    match = _URL.match(url)
    if match and (match["scheme"] not in _PROTOCOLS or match[2] == "::"):
        raise FumehoodError(
            f"{match[0]} URLs are refused. Use a folder, or one of: {', '.join(_PROTOCOLS)}."
        )
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= {"GIT_ALLOW_PROTOCOL": ":".join(_PROTOCOLS), "GIT_TERMINAL_PROMPT": "0"}
    options = ["--bare", "--quiet", "--template=", f"--filter=blob:limit={LARGEST_FILE + 1}"]
    with tempfile.TemporaryDirectory(prefix="fumehood-clone-") as scratch:
        try:
            run_git(["clone", *options, "--", url, "clone"], env, scratch)
        except FumehoodError as error:
            raise FumehoodError(without_secret(f"cannot fetch {url}: {error}")) from None
        yield Path(scratch, "clone")
