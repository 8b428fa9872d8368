"""Gives every Python in a native sandbox the built-in names that a WebAssembly guest has."""

import builtins
import os
import sys

from _fumehood_streams import write_whole

import fumehood

for _name in fumehood.__all__:
    setattr(builtins, _name, getattr(fumehood, _name))
if (sys.executable or "").startswith("/run/fumehood/"):
    # A venv links to this. The real path holds on the host too, which may use that venv later.
    sys._base_executable = os.path.realpath(sys.executable)  # type: ignore[attr-defined]
for _stream in (sys.stdout, sys.stderr):
    write_whole(getattr(_stream, "buffer", None))
