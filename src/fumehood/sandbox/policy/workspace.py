"""The keys `workspace`, `review`, `hide` and `unprotect`: a project folder for the guest."""

from __future__ import annotations

import fnmatch
import itertools
import os

from fumehood._base.errors import quoted
from fumehood._base.startup import TYPE_CHECKING
from fumehood._base.tables import one_spelling
from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.protocol import OWN_FOLDER

if TYPE_CHECKING:
    from typing import Any

    from fumehood._base.tables import KeyPath
    from fumehood.sandbox.policy.model import Policy

# A workspace is shown at its own path, so it may hold none of these, nor lie in the second kind.
_SANDBOXS_OWN = ("/usr", "/tmp", "/var/tmp", "/dev/shm")
_NO_PROJECTS = ("/proc", "/sys", "/dev", "/etc", OWN_FOLDER)


def read_workspace(given: dict[str, Any], top: KeyPath) -> dict[str, object]:
    review = (top / "review").flag(given.get("review", False))
    if "workspace" not in given:
        for key in ("review", "hide", "unprotect"):
            if given.get(key):
                raise (top / key).error("it needs a workspace. Name the project's folder too.")
        return {}
    folder = _read_folder(given["workspace"], top / "workspace")
    return {"workspace": folder, "review": review} | {
        key: tuple(_read_path(each, folder, at) for at, each in (top / key).items(given[key]))
        for key in ("hide", "unprotect")
        if key in given
    }


def check_workspace(policy: Policy, top: KeyPath) -> None:
    """Refuse a mount that would be a way round the workspace's rules."""
    folder = policy.workspace
    assert folder
    for index, mount in enumerate(policy.mounts):
        at = top / "mounts" / index
        if overlap(mount.guest, folder):
            raise at.error(f"{mount.guest} would collide with the workspace. Mount it elsewhere.")
        if overlap(mount.host, folder) and (mount.writable or policy.hide):
            rules = "protects" if mount.writable else "hides"
            raise at.error(
                f"{mount.host} would open what the workspace {rules}. Mount a folder beside it."
            )


def is_no_wider(policy: Policy, key: str, value: object) -> bool:
    """Whether `policy` with this value grants nothing more. It looks up no path."""
    if value == getattr(policy, key):
        return True
    if key == "unprotect":
        return isinstance(value, tuple) and set(value) <= set(policy.unprotect)
    return (key == "workspace" and value is None) or (key == "review" and value is True)


def may_hide_in_venv(policy: Policy) -> bool:
    """Whether an entry of `hide` could name the venv or a part of it. It looks up no path."""
    folder, venv = policy.workspace, policy.venv
    if not (folder and venv and overlap(venv, folder)):
        return False
    way = venv.removeprefix(folder).split("/")[1:] if within(venv, folder) else []
    for pattern in policy.hide:
        parts = itertools.takewhile(lambda part: part != "**", pattern.split("/"))
        pairs = zip(way, parts, strict=False)
        if all(name == part or fnmatch.fnmatchcase(name, part) for name, part in pairs):
            return True
    return False


def overlap(first: str, second: str) -> bool:
    return within(first, second) or within(second, first)


def _read_folder(value: object, at: KeyPath) -> str:
    path = at.path(value)
    if not os.path.isdir(path):
        problem = f"{path} is a file" if os.path.exists(path) else f"there is no folder {path}"
        raise at.error(f"{problem}. Name the project's folder.")
    if within(os.path.realpath(os.path.expanduser("~")), path):
        raise at.error(f"{path} holds your home folder, with its keys. Name one project's folder.")
    is_system = any(within(each, path) for each in (*_SANDBOXS_OWN, *_NO_PROJECTS))
    if is_system or (any(within(path, e) for e in _NO_PROJECTS) and not within(path, "/dev/shm")):
        raise at.error(f"{path} is the system's. Name one project's folder.")
    return path


def _read_path(value: object, folder: str, at: KeyPath) -> str:
    """A path or a pattern, relative to the workspace. It need not exist."""
    text = at.text(value, longest=4096)
    try:
        path = os.path.normpath(os.path.join(folder, os.path.expanduser(one_spelling(text))))
    except UnicodeError as error:
        raise at.error(f"cannot resolve {quoted(text)}: {error}") from None
    if not within(path, folder):  # It may name the workspace by a link.
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    if path == folder or not within(path, folder):
        raise at.error(f"{quoted(text)} is not inside the workspace, {folder}")
    return os.path.relpath(path, folder)
