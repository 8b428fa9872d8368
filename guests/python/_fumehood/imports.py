"""Adapts modules as they are imported, and says what to do about one that is missing."""

import importlib.util  # noqa: F401  It must take its own copy of `_find_spec` before ours is in.
import sys
from importlib import _bootstrap
from importlib.machinery import ModuleSpec
from types import ModuleType

from _fumehood import adapters

_NATIVE_TIER = "the native tier (`fumehood exec`)"
_INSTEAD = {
    "_ssl": "urllib.request makes HTTPS requests without it. For more, use",
    **dict.fromkeys(("_bz2", "_lzma", "_zstd"), "zlib, gzip and zipfile work. For more, use"),
}

_find_spec = _bootstrap._find_spec


def install() -> None:
    _bootstrap._find_spec = _find_or_explain


def _find_or_explain(name: str, path: object, target: object = None) -> ModuleSpec | None:
    # A last finder on `sys.meta_path` would not stay last, and would break `util.find_spec`.
    spec = _find_spec(name, path, target)
    if spec is None:
        if path is None and target is None:
            raise ModuleNotFoundError(f"No module named {name!r}. {_way_out(name)}", name=name)
    elif name in adapters.BY_MODULE and hasattr(spec.loader, "path"):
        _adapt_on_load(spec, adapters.BY_MODULE[name])
    return spec


def _way_out(name: str) -> str:
    if name in sys.stdlib_module_names:
        return (
            f"It is not part of Python on WebAssembly. {_INSTEAD.get(name, 'Use')} {_NATIVE_TIER}."
        )
    return (
        "If a pure Python package provides it, add that with `fumehood install PACKAGE` and list "
        f"it in the policy's `packages` (--package). A compiled package needs {_NATIVE_TIER}."
    )


def _adapt_on_load(spec: ModuleSpec, adapter: adapters.Adapter) -> None:
    loader = spec.loader

    def exec_module(module: ModuleType) -> None:
        del loader.exec_module
        with adapter(module):
            loader.exec_module(module)

    loader.exec_module = exec_module
