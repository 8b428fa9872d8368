"""What the frameworks that want a shell have in common.

Their file calls must obey the guest's permissions and follow its links, so the guest makes them.
"""

import errno
import os
import posixpath

from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result

_WRITE = 'mkdir -p -- "$1" && cat > "$2"'
_ERRORS = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.ENOSPC, errno.EFBIG)


def default_policy() -> Policy:
    """Room for an agent's work. As ever, no host file and no network."""
    return Policy(
        timeout="10m", memory="2G", disk="1G", files=100_000, processes=256, output="128M"
    )


def recovering(policy: Policy) -> Policy:
    """An agent's session must outlast one bad step."""
    return policy._narrowed({"recover": True})


def read_command(path: str, most: int) -> list[str]:
    return ["head", "-c", str(most), "--", posixpath.join(".", path)]


def write_command(path: str) -> list[str]:
    """It takes the content on standard input."""
    whole = posixpath.join(".", path)
    return ["sh", "-c", _WRITE, "sh", posixpath.dirname(whole), whole]


def check(result: Result, path: str) -> bytes:
    """The output of one of those commands. Raises the `OSError` that it met."""
    if result.ok:
        return result.stdout_bytes
    if result.status == "timeout":
        raise TimeoutError(errno.ETIMEDOUT, result.reason, path)
    # A command that merely failed may have a `reason` too, but its own words name the error.
    own_words = "" if result.stopped_by else result.stderr.strip()
    message = own_words or result.reason or ""
    # The shell has words of its own for a missing folder, and a read-only one is not ours to write.
    words = {os.strerror(number): number for number in _ERRORS}
    words |= {"Directory nonexistent": errno.ENOENT, os.strerror(errno.EROFS): errno.EACCES}
    cause = message.rpartition(": ")[2]
    raise OSError(words.get(cause, errno.EIO), cause, path)
