"""What a client is told when its request cannot be carried out."""

import errno
import logging
import re
from typing import Any

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.sandbox.errors import FileError, PolicyError

log = logging.getLogger("fumehood.server")

STATUSES = {
    "token": 401,
    "origin": 403,
    "policy": 403,
    "not_found": 404,
    "method": 405,
    "too_slow": 408,
    "conflict": 409,
    "too_large": 413,
    "request": 422,
    "file": 422,
    "full": 429,
    "unavailable": 503,
}
_FILE_STATUSES = {errno.ENOENT: 404, errno.EACCES: 403, errno.EROFS: 403}
_FILE_STATUSES |= dict.fromkeys((errno.EFBIG, errno.ENOSPC, errno.EDQUOT), 413)
_LONGEST = 2000
# Any slash, but that of a bare /tmp, which is the guest's.
_PATH = re.compile(r"/(?!tmp(?![\w/.-]))")


class Refusal(FumehoodError):
    """An error whose message is fit for a client: it holds nothing of the host's."""

    def __init__(self, kind: str, message: str, number: int | None = None) -> None:
        super().__init__(message[:_LONGEST].encode(errors="replace").decode())
        self.kind, self.errno = kind, number
        self.status = _FILE_STATUSES.get(number or 0, STATUSES[kind])

    def to_dict(self) -> dict[str, Any]:
        error = {"type": self.kind, "message": str(self)}
        return error | {"errno": self.errno} if self.errno else error


def for_client(error: FumehoodError, kind: str) -> Refusal:
    """The sandbox writes its errors for the operator. One that may name a path goes to the log."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, FileError):  # It quotes only the guest's paths.
        return Refusal("file", str(error), error.errno)
    if _PATH.search(str(error)):
        log.error("%s", neutralise(str(error), one_line=True))
        return Refusal("unavailable", "the sandbox failed. The server's log says why.")
    return Refusal("policy" if isinstance(error, PolicyError) else kind, str(error))
