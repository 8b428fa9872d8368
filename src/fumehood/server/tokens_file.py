"""The file that names a daemon's users. It holds the hash of each token, and never a token."""

import fcntl
import hashlib
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fumehood._base.errors import FumehoodError, quoted
from fumehood._base.files import read_text, write_atomic
from fumehood._base.tables import KeyPath
from fumehood._base.toml import parse_toml

SCHEMA = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_REVOKED = "revoked:"
_LARGEST_SHARE = 1000


@dataclass(frozen=True)
class Entry:
    name: str
    digest: str
    """The SHA-256 of the token, in lower case. A token is random, so it needs no slow hash."""
    revoked: bool
    share: float
    metrics: bool
    policy: dict[str, Any]
    """As written. `ceiling.for_user` reads it."""
    at: KeyPath


def digest_of(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def load(path: str) -> list[Entry]:
    return _parse(_read(path), path)


def add(path: str, name: str, share: float | None = None, *, replace: bool = False) -> str:
    """Returns the user's new token. The file is made if need be, and keeps its comments."""
    _check_name(name, KeyPath())
    token = secrets.token_urlsafe(32)
    digest = digest_of(token.encode())
    with _locked(path):
        text = _read(path) if os.path.exists(path) else f"schema = {SCHEMA}\n"
        if not (entry := _find(_parse(text, path), name)):
            text = f'{text.rstrip()}\n\n[users."{name}"]\ntoken_sha256 = "{digest}"\n'
            text += "" if share is None else f"share = {share:g}\n"
        elif share is not None:
            raise FumehoodError(f"{entry.name} is in {path} already. Change their share there.")
        elif entry.revoked or replace:
            text = _with_value(text, entry, digest)
        else:
            raise FumehoodError(
                f"{entry.name} has a token already. With --replace it is revoked, and another made."
            )
        _save(path, text, name, digest, revoked=False)
    return token


def revoke(path: str, name: str) -> None:
    """The user's settings stay, for their next token."""
    with _locked(path):
        entries = _parse(text := _read(path), path)
        if not (entry := _find(entries, name)):
            known = ", ".join(each.name for each in entries) or "none"
            raise FumehoodError(f"{path} has no user {quoted(name)} (it has: {known:.500})")
        text = _with_value(text, entry, _REVOKED + entry.digest)
        _save(path, text, name, entry.digest, revoked=True)


def _read(path: str) -> str:
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        advice = "`fumehood token add` makes one." if isinstance(error, FileNotFoundError) else ""
        raise FumehoodError(f"cannot read {path}: {error.strerror}. {advice}".strip()) from None
    if not stat.S_ISREG(mode):  # The daemon would wait for a pipe.
        raise FumehoodError(f"{path} is not a regular file")
    if mode & stat.S_IWOTH:
        raise FumehoodError(f"anyone can add a user to {path}. Run: chmod o-w {path}")
    return read_text(path)


def _parse(text: str, path: str) -> list[Entry]:
    table, top = parse_toml(text, path)
    # Without it, a file that an editor has only just emptied would revoke everyone.
    if not top.pop_version(table, SCHEMA):
        raise top.error(f"schema is missing. Begin the file with schema = {SCHEMA}")
    at = top / "users"
    given = at.names(top.table(table, ("users",)).get("users", {}))
    entries = [_entry(name, value, at / name) for name, value in given.items()]
    first: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        for what, value in (("name", entry.name.lower()), ("token", entry.digest)):
            if (other := first.setdefault((what, value), entry)) is not entry:
                raise entry.at.error(f"{other.name} has the same {what}")
    return entries


def _entry(name: str, value: object, at: KeyPath) -> Entry:
    _check_name(name, at)
    table = at.table(value, ("token_sha256", "share", "metrics", "policy"))
    written = at.need(table, "token_sha256", '"...", or use `fumehood token add`')
    written = (at / "token_sha256").text(written).strip().lower()
    # The error does not quote it, since it may be a token that was pasted by mistake.
    if not re.fullmatch("[0-9a-f]{64}", digest := written.removeprefix(_REVOKED)):
        raise (at / "token_sha256").error("expected the 64 hexadecimal digits of a token's hash")
    return Entry(
        name,
        digest,
        revoked=written != digest,
        share=(at / "share").parse(read_share, table.get("share", 1)),
        metrics=(at / "metrics").flag(table.get("metrics", False)),
        policy=(at / "policy").names(table.get("policy", {})),
        at=at,
    )


def read_share(value: object) -> float:
    try:
        if type(value) in (int, float, str) and 0.001 <= float(str(value)) <= _LARGEST_SHARE:
            return float(str(value))
    except ValueError:
        pass
    raise FumehoodError(
        f"expected a weight between 0.001 and {_LARGEST_SHARE}, such as 2, not {quoted(value)}"
    )


def _check_name(name: str, at: KeyPath) -> None:
    if not _NAME.fullmatch(name):
        raise at.error(
            "a user's name has up to 64 ASCII letters, digits and _ . @ -, "
            "and begins with a letter or digit"
        )


def _find(entries: list[Entry], name: str) -> Entry | None:
    return next((each for each in entries if each.name.lower() == name.lower()), None)


def _with_value(text: str, entry: Entry, value: str) -> str:
    """No two users have one digest, so it marks the place without a writer of TOML."""
    return re.sub(f"({_REVOKED})?{entry.digest}", value, text, flags=re.IGNORECASE)


def _save(path: str, text: str, name: str, digest: str, *, revoked: bool) -> None:
    """Only if the text reads back as intended. The daemon's user must still be able to read it."""
    try:
        entry = _find(_parse(text, path), name)
    except FumehoodError:
        entry = None
    if not entry or (entry.digest, entry.revoked) != (digest, revoked):
        raise FumehoodError(f"cannot edit {path}. Write each user as a table: [users.NAME]")
    real = os.path.realpath(path)
    if not os.path.exists(real):
        write_atomic(real, text.encode(), mode=0o600)
        return
    before, draft = os.stat(real), f"{real}.{os.urandom(6).hex()}.tmp"
    write_atomic(draft, text.encode(), mode=0o600)
    try:
        os.chown(draft, before.st_uid, before.st_gid)
        os.chmod(draft, stat.S_IMODE(before.st_mode))
        os.replace(draft, real)
    except OSError as error:
        os.unlink(draft)
        raise FumehoodError(f"cannot replace {path} as its owner: {error.strerror}") from None


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """The lock is on the folder, since the file is replaced."""
    try:
        folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    except OSError as error:
        raise FumehoodError(f"cannot open the folder of {path}: {error.strerror}") from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
