"""Keeps the standard library in the snapshot, since its files exist only at build time.

It stands on `sys.path` as the folder /python, so that it takes its native turn in a search.
"""

import io
import linecache
import marshal
import os
import sys
import zlib
from collections.abc import Iterator
from importlib._bootstrap_external import _LoaderBasics, decode_source
from importlib.machinery import ModuleSpec
from types import CodeType

ROOT = "/python"
_LEFT_OUT = {
    *("__pycache__", "ensurepip", "idlelib", "site-packages", "test", "tkinter"),
    "turtledemo",
}

# By path: the compressed code and the compressed source.
_files: dict[str, tuple[bytes, bytes]] = {}
_update_lines = linecache.updatecache


class Loader(_LoaderBasics):
    """Its `exec_module` is importlib's, whose frames tracebacks and warnings know to skip."""

    def __init__(self, path: str) -> None:
        self.path = path

    def get_filename(self, name: str) -> str:
        return self.path

    def get_code(self, name: str) -> CodeType:
        return marshal.loads(zlib.decompress(_files[self.path][0]))

    def get_source(self, name: str) -> str:
        return decode_source(zlib.decompress(_files[self.path][1]))


class _Folder:
    def __init__(self, path: str) -> None:
        if path != ROOT and f"{path}/__init__.py" not in _files:
            raise ImportError("not a folder of the standard library", path=path)
        self.path = path

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        stem = f"{self.path}/{name.rpartition('.')[2]}"
        for origin, folders in ((f"{stem}/__init__.py", [stem]), (f"{stem}.py", None)):
            if origin in _files:
                spec = ModuleSpec(name, Loader(origin), origin=origin)
                spec.has_location, spec.submodule_search_locations = True, folders
                return spec
        return None

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        """For `pkgutil`."""
        for path in sorted(_files):
            folder, _, name = path.removesuffix(".py").removesuffix("/__init__").rpartition("/")
            if folder == self.path:
                yield prefix + name, path.endswith("/__init__.py")


def store() -> None:
    for path in _sources():
        with open(path, "rb") as file:
            source = file.read()
        code = marshal.dumps(compile(source, path, "exec", dont_inherit=True))
        _files[path] = (zlib.compress(code), zlib.compress(source))


def take_over() -> None:
    """Serve the standard library from the snapshot, to modules that are loaded already too."""
    sys.path_hooks.insert(0, _Folder)
    sys.path_importer_cache.clear()
    sys.path[:] = [ROOT]
    linecache.updatecache = _lines
    for module in list(sys.modules.values()):
        if (path := getattr(module, "__file__", None)) in _files:
            module.__loader__ = module.__spec__.loader = Loader(path)


def _lines(filename: str, module_globals: object = None) -> list[str]:
    """Some callers of `linecache`, such as `warnings`, pass a path and no module."""
    if filename not in _files:
        return _update_lines(filename, module_globals)
    source = Loader(filename).get_source("")
    linecache.cache[filename] = (len(source), None, io.StringIO(source).readlines(), filename)
    return linecache.cache[filename][2]


def _sources() -> Iterator[str]:
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [name for name in subfolders if name not in _LEFT_OUT]
        yield from (f"{folder}/{name}" for name in names if name.endswith(".py"))
