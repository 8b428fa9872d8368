"""Keeps a guest from changing the program that has started its sandbox from inside the project."""

import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from types import ModuleType
from typing import Any

from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.policy.trusted import names_a_module

SHADOWS = "the calling program would import it in place of a module"


def _modules() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):  # cffi's objects pass for modules otherwise.
            yield name, object.__getattribute__(module, "__dict__")  # `vars` loads a lazy module.


def own_files(workspace: str) -> Iterator[str]:
    """The calling script, and the modules that it has imported from the project."""
    folders: dict[str, bool] = {}
    for _, known in _modules():
        if isinstance(file := known.get("__file__"), str) and "-packages/" not in file:
            folder = os.path.dirname(file := os.path.abspath(file))
            if folder not in folders:
                folders[folder] = within(os.path.realpath(folder), workspace)
            if (folders[folder] or os.path.islink(file)) and os.path.isfile(file):
                yield file
                if isinstance(cached := known.get("__cached__"), str):
                    yield os.path.dirname(os.path.abspath(cached))


def import_folders(workspace: str) -> dict[str, set[str]]:
    """Where this process finds modules. Each has its packages' names, with "" for `sys.path`."""
    places = [("", each) for each in sys.path]
    for name, known in _modules():
        if "-packages/" not in str(known.get("__file__")):
            with suppress(TypeError, KeyError, AttributeError):  # `__path__` can be anything.
                places += [(name, each) for each in known.get("__path__", ())]
    folders: dict[str, set[str]] = {}
    for package, place in places:
        if isinstance(place, str) and within(folder := os.path.realpath(place), workspace):
            folders.setdefault(folder, set()).add(package)
    return folders


def is_importable(path: str) -> bool:
    _, dot, suffix = os.path.basename(path).partition(".")
    if dot:
        return dot + suffix in all_suffixes()
    return any(os.path.lexists(f"{path}/__init__{each}") for each in all_suffixes())


def shadows_a_module(path: str, packages: Collection[str]) -> bool:
    """Whether this new entry of one of the `import_folders` would be imported at the next start."""
    name = os.path.basename(path).partition(".")[0]
    in_a_package = (name == "__init__" or f"{e}.{name}" in sys.modules for e in packages if e)
    at_the_top = name in ("sitecustomize", "usercustomize") or names_a_module(name)
    return (any(in_a_package) or ("" in packages and at_the_top)) and is_importable(path)


class ImportGuard:
    """While a guest can write there, this process imports nothing new from the workspace.

    We import much only when it is needed, so a `json.py` beside the script would otherwise run.
    """

    def __init__(self, workspace: str, since: int) -> None:
        self._workspace, self._since = workspace, since
        place = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else 0
        sys.meta_path = [*sys.meta_path[:place], self, *sys.meta_path[place:]]

    def remove(self) -> None:
        sys.meta_path = [each for each in sys.meta_path if each is not self]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and self._is_new(spec)):
            return None
        outside = [each for each in path or sys.path if not self._is_inside(str(each))]
        if found := PathFinder.find_spec(name, outside):
            return found
        raise ModuleNotFoundError(
            f"{spec.origin} has changed while a sandbox could write to it. "
            "Import it before the sandbox starts, or after it is closed.",
            name=name,
        )

    def _is_inside(self, path: str) -> bool:
        return within(os.path.realpath(path), self._workspace)

    def _is_new(self, spec: ModuleSpec) -> bool:
        assert spec.origin
        folder = os.path.dirname(spec.origin)
        if not (self._is_inside(folder) or self._is_inside(os.path.dirname(folder))):
            return False
        files = [spec.origin, os.path.realpath(spec.origin), spec.cached or ""]
        files += [folder] if os.path.islink(folder) else []
        return any(os.path.lexists(f) and os.lstat(f).st_ctime_ns >= self._since for f in files)
