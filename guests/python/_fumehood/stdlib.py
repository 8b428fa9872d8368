"""Keeps the standard library in the snapshot, since its files exist only at build time."""

import marshal
import os
import sys
import zlib
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

_ROOT = "/python"
_LEFT_OUT = {"__pycache__", "ensurepip", "idlelib", "site-packages", "tkinter", "turtledemo"}


class _Finder:
    def __init__(self) -> None:
        # By name: the path, the marshalled code and the compressed source.
        self.modules: dict[str, tuple[str, bytes, bytes]] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        origin = self.modules[name][0]
        spec = ModuleSpec(name, self, origin=origin)
        spec.has_location = True
        if origin.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(origin)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self.get_code(module.__spec__.name), vars(module))

    def get_code(self, name: str) -> CodeType:
        return marshal.loads(self.modules[name][1])

    def get_source(self, name: str) -> str:
        return zlib.decompress(self.modules[name][2]).decode()


def install() -> None:
    finder = _Finder()
    for folder, subfolders, files in os.walk(_ROOT):
        subfolders[:] = [name for name in subfolders if name not in _LEFT_OUT]
        for path in (f"{folder}/{name}" for name in files if name.endswith(".py")):
            with open(path, "rb") as file:
                source = file.read()
            name = path[len(_ROOT) + 1 : -len(".py")].removesuffix("/__init__").replace("/", ".")
            code = compile(source, path, "exec", dont_inherit=True)
            finder.modules[name] = (path, marshal.dumps(code), zlib.compress(source))
    sys.meta_path.append(finder)
