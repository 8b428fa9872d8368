"""The start-up tricks, all in one place.

`fumehood run` spends more time on imports than on its sandbox, so the modules on its path have
habits that would be odd anywhere else. A test lists the modules that a plain run may not import.

- They take `TYPE_CHECKING` from here, since `typing` costs 4 to 8 ms.
- Their records extend `Record`, since `dataclasses` costs 11 ms.
- They use the C halves of `signal`, `socket`, `threading`, `queue` and `json`, such as `_signal`.
- They import inside a function what only some runs need.
- `load_main` keeps ctypes from importing what it will not use.
- The command reads its usual flags with `read_plain_flags`, and not with argparse.
- Unless its policy has secrets or tools, the command's fork parent comes from `fork_into`.
- Unless it has imported a tool's module, the command ends with `os._exit`.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys

__all__ = ["TYPE_CHECKING", "Record", "fork_into", "fresh_interpreter", "signal"]

signal = _signal
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


# The folder that holds the `fumehood` package.
IMPORT_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# Fields of /proc/PID/stat, counted from the one after the name.
_ENV_START, _ENV_END = 47, 48


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    """A frozen value with annotated fields. mypy checks its keywords as it would a dataclass's."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def _with(self, **changes: object) -> Self:
        """A copy with some fields changed. It checks nothing."""
        return type(self)(**vars(self) | changes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


class _Deferred:
    """Stands for a module, and imports it once it is really used."""

    __spec__ = None  # The `import` statement itself looks at this.

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if sys.modules.get(self._name) is self:  # type: ignore[comparison-overlap]
            del sys.modules[self._name]
        return getattr(__import__(self._name), attribute)


def _import_without(unused: tuple[str, ...], module: str) -> Any:
    """Import `module`, but put off its imports of `unused`. For a process with one thread."""
    stand_ins: dict[str, Any] = {
        name: _Deferred(name) for name in unused if name not in sys.modules
    }
    sys.modules.update(stand_ins)
    try:
        return __import__(module, fromlist=["*"])
    finally:
        for name, stand_in in stand_ins.items():
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]


def load_main(module: str) -> Callable[..., None]:
    """The `main` of a module of the far side, in a new process. All of them need ctypes."""
    gc.disable()  # It would find nothing, and in a fork it would copy every shared page.
    if sys.version_info >= (3, 14):
        _import_without(("sysconfig", "warnings"), "ctypes._layout")
    main: Callable[..., None] = __import__(module, fromlist=["main"]).main
    return main


def read_plain_flags(argv: list[str], known: dict[str, Any]) -> dict[str, Any] | None:
    """The flags by name, or None for a command line that needs argparse.

    It reads only `--json` and `FLAG VALUE`. `known` maps each flag to its name, which is in a list
    if the flag may be repeated. The flag "" stands for the one operand.
    """
    flags: dict[str, Any] = {"json": False}
    words = iter(argv)
    for word in words:
        if word == "--json":
            flags["json"] = True
        elif word and word in known and not (value := next(words, "-")).startswith("-"):
            if isinstance(name := known[word], list):
                flags.setdefault(name[0], []).append(value)
            else:
                flags[name] = value
        elif "" in known and not word.startswith("-") and known[""] not in flags:
            flags[known[""]] = word
        else:
            return None
    return flags


def fresh_interpreter(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `module.main(*arguments)` with nothing of ours."""
    code = f"import sys; sys.path.append({IMPORT_ROOT!r}); import {__name__} as s; "
    code += f"s.load_main({module!r})(*sys.argv[1:])"
    environment = {}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):  # Some Pythons do not start without it.
        environment["LD_LIBRARY_PATH"] = libraries
    argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]
    return argv, environment


def fork_into(module: str, arguments: list[str], descriptors: dict[int, int]) -> int:
    """Run `module.main(*arguments)` in a fork, which saves an interpreter's start. Returns its id.

    The child keeps a copy of our memory, less the environment. So this is only for a process that
    has just started, with one thread. Its descriptors 0 to 2 lead nowhere, and `descriptors` maps
    further numbers of the child's to ours.
    """
    gc.freeze()  # Or a collection on either side would copy the pages that the two share.
    if pid := os.fork():
        return pid
    try:
        nowhere = dict.fromkeys(range(3), os.open(os.devnull, os.O_RDWR))
        for theirs, ours in (nowhere | descriptors).items():
            os.dup2(ours, theirs)
        main = load_main(module)
        _erase_environment()
        main(*arguments)
    finally:
        os._exit(1)


def _erase_environment() -> None:
    """Overwrite the kernel's copy and Python's. Clearing `os.environ` would only free them."""
    import ctypes

    from fumehood._base import proc

    ctypes.CDLL(None).clearenv()
    fields = proc.stat("/proc/self")
    start, end = int(fields[_ENV_START]), int(fields[_ENV_END])
    if not start:
        raise OSError("the kernel does not say where the environment is")
    ctypes.memset(start, 0, end - start)
    values = list(os.environb.values())
    os.environb.clear()
    for value in values:
        if len(value) > 1:  # Python shares its shorter ones.
            ctypes.memset(ctypes.c_char_p(value), 0, len(value))
