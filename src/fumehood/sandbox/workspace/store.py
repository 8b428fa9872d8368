"""Where a review keeps its copy: a folder in the user's cache, locked while its session lives.

While it is being applied the folder also holds the plan. If the process is killed then, the folder
stays, and the next session on that workspace finishes the plan.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress

from fumehood._base import tree
from fumehood._base.cache import cache_path, private_cache
from fumehood.sandbox.workspace import apply
from fumehood.sandbox.workspace.apply import Step
from fumehood.sandbox.workspace.versions import Version

_SCHEMA = 1
_CACHE = "reviews"


class Store:
    def __init__(self, path: str) -> None:
        """Raises `BlockingIOError` if a session is using it."""
        self._path, self._plan, self.copy = path, f"{path}/plan.json", f"{path}/copy"
        self._lock = os.open(path, tree.OPEN_FOLDER)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise

    @classmethod
    def create(cls) -> "Store":
        while True:
            path = f"{os.path.realpath(private_cache(_CACHE))}/{os.urandom(8).hex()}"
            os.mkdir(path, 0o700)
            # Until it is locked, another session may take it for one that was left behind.
            with suppress(BlockingIOError, FileNotFoundError):
                store = cls(path)
                if os.path.isdir(path):
                    return store
                store.close()

    def apply(self, workspace: str, steps: Collection[Step], done: list[Step]) -> None:
        """Each step joins `done` once it holds."""
        with open(f"{self._plan}.new", "w") as file:
            json.dump({"schema": _SCHEMA, "workspace": workspace, "steps": list(steps)}, file)
        os.rename(f"{self._plan}.new", self._plan)
        for step in apply.take(steps, self.copy, f".fumehood-{os.path.basename(self._path)}"):
            done.append(step)
        self.drop_plan()

    def drop_plan(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._plan)

    def close(self) -> None:
        """A copy with a plan holds work that has yet to reach the host, so it stays."""
        try:
            if not os.path.exists(self._plan):
                with suppress(OSError, RecursionError):  # Quicker, unless the guest made it hard.
                    shutil.rmtree(self._path)
                with suppress(OSError):  # The next session tries again.
                    tree.remove_tree(self._path)
        finally:
            os.close(self._lock)

    def finish(self, workspace: str) -> str | None:
        """Returns a notice, if it had a plan for that workspace."""
        if (steps := read_plan(self._plan, workspace)) is None:
            return None
        done: list[Step] = []
        try:
            self.apply(workspace, steps, done)
            cause = "the host has changed them"
        except OSError as error:
            cause = str(error.strerror)
        if not (left := [each.path for each in set(steps) - set(done) if each.new]):
            return "an apply that was interrupted has now been finished"
        os.rename(self._path, kept := f"{self._path}.kept")
        return (
            f"an apply that was interrupted is finished but for {len(left)} files, such as "
            f"{min(left)}: {cause}. The guest's are in {kept}/copy{workspace}"
        )


def clear_up(workspace: str) -> list[str]:
    """Finish that workspace's interrupted applies, and remove the copies of killed sessions."""
    if not os.path.isdir(cache_path(_CACHE)):
        return []
    folder, notices = os.path.realpath(private_cache(_CACHE)), []
    for name in filter(str.isalnum, os.listdir(folder)):
        with suppress(BlockingIOError, FileNotFoundError, NotADirectoryError):
            store = Store(f"{folder}/{name}")
            try:
                notices.append(store.finish(workspace))
            finally:
                store.close()
    return list(filter(None, notices))


def read_plan(path: str, workspace: str) -> list[Step] | None:
    """None unless it is a sound plan for that workspace. A damaged one must stop no session."""
    try:
        with open(path) as file:
            plan = json.load(file)
        if (plan["schema"], plan["workspace"]) != (_SCHEMA, workspace):
            return None
        return [Step(_path(name), _version(old), _version(new)) for name, old, new in plan["steps"]]
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _path(name: str) -> str:
    top, *parts = os.fsencode(name).split(b"/")
    if top or not parts or any(each in (b"", b".", b"..") or b"\0" in each for each in parts):
        raise ValueError("not a plain, absolute path")
    return name


def _version(fields: object) -> Version | None:
    match fields:
        case None:
            return None
        case [int(mode), [int(inode), int(size), int(changed)], str() | None as digest] if (
            0 <= mode < 1 << 16
        ):
            return Version(mode, (inode, size, changed), digest)
    raise ValueError("not a version")
