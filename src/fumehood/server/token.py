"""The bearer token: the operator's own, or one that is made once and kept in a private file."""

import fcntl
import hmac
import os
import secrets
from typing import Protocol

from fumehood._base.cache import private_cache
from fumehood._base.errors import FumehoodError
from fumehood._base.files import read_text, write_atomic
from fumehood.client._connection import checked_token, token_file
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.policy.mounts import within
from fumehood.server.users import User

VARIABLE = "FUMEHOOD_TOKEN"


class Tokens(Protocol):
    def user_of(self, token: bytes) -> User | None: ...


class OneToken:
    def __init__(self, token: str, user: User) -> None:
        self._token, self._user = token.encode(), user

    def user_of(self, token: bytes) -> User | None:
        return self._user if hmac.compare_digest(token, self._token) else None


def load_token(policy: Policy) -> tuple[str, str | None]:
    """The token, and the file that holds it unless it came from the environment."""
    # Taken out, so that no program which a tool starts inherits it.
    if given := os.environ.pop(VARIABLE, ""):
        token, path = checked_token(given, VARIABLE), None
    else:
        path = token_file()
        check_out_of_sight(path, policy, f"set {VARIABLE}")
        token = _read_or_make(path)
    for name, value in policy.env.items():
        if token in value.split():
            raise FumehoodError(f"env.{name} would hand the daemon's token to guests. Remove it.")
    return token, path


def check_out_of_sight(path: str, policy: Policy, other_way: str) -> None:
    folders = [policy.venv, policy.workspace, *(mount.host for mount in policy.mounts)]
    for folder in filter(None, folders):
        if within(os.path.realpath(path), folder):
            raise FumehoodError(
                f"guests could read the token in {path}, since they see {folder}. "
                f"Mount a folder that does not hold it, or {other_way}."
            )


def _read_or_make(path: str) -> str:
    folder = os.open(private_cache(os.path.basename(os.path.dirname(path))), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Two daemons that start together must agree.
        if not os.path.exists(path):
            write_atomic(path, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600)
    finally:
        os.close(folder)
    if os.stat(path).st_mode & 0o077:
        raise FumehoodError(f"other users can read {path}. Delete it, to have a new token made.")
    return checked_token(read_text(path), path)
