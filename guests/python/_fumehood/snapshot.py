"""Sets the interpreter up at build time, so that a sandbox starts with nothing left to do."""

import builtins
import gc
import importlib
import os
import sys

from _fumehood import api, brokered_http, stdlib, streams

_PRELOADED = (
    *("collections", "dataclasses", "datetime", "functools", "itertools", "json", "math"),
    *("pathlib", "random", "re", "string", "traceback", "typing", "urllib.request"),
)


def prepare() -> None:
    stdlib.install()
    brokered_http.install()
    for name in _PRELOADED:
        importlib.import_module(name)
    streams.install()
    sys.modules["fumehood"] = api
    vars(builtins).update({name: getattr(api, name) for name in api.__all__})
    os._exit = api.exit_now
    sys.path.clear()
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = True
    # A collection would otherwise touch, and so copy, every page of the snapshot.
    gc.collect()
    gc.freeze()
