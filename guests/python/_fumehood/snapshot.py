"""Sets the interpreter up at build time, so that a sandbox starts with nothing left to do."""

import builtins
import gc
import importlib
import os
import sys

from _fumehood import api, brokered_http, errnos, imports, stack, stdlib, streams, system, zones

_PRELOADED = (
    *("collections", "dataclasses", "datetime", "functools", "heapq", "itertools", "json", "math"),
    *("pathlib", "random", "re", "string", "traceback", "typing", "urllib.request"),
)


def prepare() -> None:
    stdlib.store()
    zones.store()
    streams.install()
    stdlib.take_over()
    imports.install()
    brokered_http.install()
    for name in _PRELOADED:
        importlib.import_module(name)
    system.install()
    stack.install()
    sys.modules["fumehood"] = api
    vars(builtins).update({name: getattr(api, name) for name in api.__all__})
    os.environ.clear()
    sys.dont_write_bytecode = True
    errnos.renumber_exceptions()
    # A collection would otherwise touch, and so copy, every page of the snapshot.
    gc.collect()
    gc.freeze()
