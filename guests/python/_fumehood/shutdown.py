"""What an interpreter does as it ends, as far as a program can tell."""

import atexit
import gc
import io
import sys
from itertools import islice
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType

from _fumehood import stdlib, streams

_BUFFERED = frozenset((io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))
# Nothing happens when an object of exactly one of these types is freed.
_INERT = {dict, list, tuple, set, frozenset, ModuleType}
_INERT |= {FunctionType, BuiltinFunctionType, MethodType, CellType}
_LIBRARIES = (f"{stdlib.ROOT}/", "/packages/")


def finish(known_modules: int) -> bool:
    """Returns whether the output could be flushed. `known_modules` were there from the start."""
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    flushed = streams.flush()
    if _has_made_only_inert_objects():
        return flushed
    _flush_files()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    newest = islice(reversed(sys.modules), max(len(sys.modules) - known_modules, 0))
    scopes = _drop_modules(["__main__", *reversed(list(newest))])
    gc.collect()
    # Natively, the libraries that still hold on to a program's globals would go too.
    for survivor in [each for each in gc.get_objects() if id(each) in scopes]:
        if type(survivor) is dict and survivor.get("__name__") is scopes[id(survivor)]:
            _empty(survivor)
            gc.collect()
    _flush_files()
    return flushed


def _has_made_only_inert_objects() -> bool:
    made = gc.get_objects()  # If `__main__` is not among them, the program has frozen some.
    return _INERT.issuperset(map(type, made)) and sys.modules.get("__main__") in made


def warm_up() -> None:
    _has_made_only_inert_objects()
    _flush_files()
    gc.collect()


def _flush_files() -> None:
    # The collector might close a file before the buffer above it. It lists only new objects.
    for each in gc.get_objects():
        if type(each) in _BUFFERED:
            try:
                each.flush()
            except (OSError, ValueError):
                pass


def _drop_modules(names: list[str]) -> dict[int, object]:
    """Forget the program's own modules. Returns their names by the `id` of their globals."""
    scopes = {}
    for name in names:
        if type(sys.modules.get(name)) is ModuleType:
            scope = vars(sys.modules[name])
            path = scope.get("__file__")
            if name == "__main__" or (isinstance(path, str) and not path.startswith(_LIBRARIES)):
                scopes[id(scope)] = scope.get("__name__")
                del sys.modules[name]
    return scopes


def _empty(scope: dict[str, object]) -> None:
    """Objects with a finalizer go first, while the other globals are still there for them."""
    names = [name for name in scope if not str(name).startswith("__")]
    for name in sorted(names, key=lambda name: not hasattr(type(scope[name]), "__del__")):
        if not issubclass(type(scope.get(name)), ModuleType | FunctionType | type):
            scope[name] = None
