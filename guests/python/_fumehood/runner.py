"""Runs one program as `__main__`, and reports how it ended."""

import ast
import atexit
import linecache
import os
import random
import sys
import traceback
from types import ModuleType, TracebackType
from typing import Any

from _fumehood import streams, wire

_DEEPEST_VALUE = 100
_OUR_FOLDER = os.path.dirname(__file__)

_main = ModuleType("__main__")
_started = False


def handle(message: str) -> str:
    request = wire.decode(message)
    if request.get("warm_up"):
        _evaluate("None", "<warm-up>", {})
        sys.stdout.write("")
        return wire.encode({})
    if not _started:
        _start(request)
    wire.limits.update(request["limits"])
    streams.reset_input()
    sys.argv = request["argv"]
    vars(_main).update(request["inputs"])
    reply = _run(request)
    if request["last"]:
        atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            pass
    return wire.encode(reply)


def _start(request: dict[str, Any]) -> None:
    global _started
    _started = True
    random.seed()
    os.environ.clear()
    os.environ.update(request["env"])
    os.chdir("/tmp")
    sys.path[:] = ["/tmp"]
    sys.modules["__main__"] = _main


def _run(request: dict[str, Any]) -> dict[str, Any]:
    try:
        value = _evaluate(request["code"], request["filename"], vars(_main))
    except SystemExit as end:
        return {"exit_code": _exit_code(end.code)}
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = _without_our_frames(error.__traceback__)
        try:
            traceback.print_exception(error)
        except MemoryError:
            os.write(2, b"MemoryError\n")
        return {"exit_code": 1, "out_of_memory": isinstance(error, MemoryError)}
    if value is None or not request["want_value"]:
        return {"exit_code": 0}
    try:
        value = _as_data(value, 0)
        if len(wire.encode(value)) <= wire.limits["value_size"]:
            return {"exit_code": 0, "value": value}
    except (MemoryError, ValueError):
        pass
    return {"exit_code": 0, "value_too_large": True}


def _evaluate(source: str, filename: str, scope: dict[str, Any]) -> object:
    """Execute `source`, and return the value of its last statement if that is an expression."""
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    tree = compile(source, filename, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    last = None
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        last = compile(ast.Expression(tree.body.pop().value), filename, "eval", dont_inherit=True)
    exec(compile(tree, filename, "exec", dont_inherit=True), scope)
    return last and eval(last, scope)


def _exit_code(code: object) -> int:
    if code is None or isinstance(code, int):
        return (code or 0) & 0xFF
    print(code, file=sys.stderr)
    return 1


def _without_our_frames(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
            kept.append(entry)
        entry = entry.tb_next
    for earlier in reversed(kept):
        earlier.tb_next, entry = entry, earlier
    return entry


def _as_data(value: object, depth: int) -> object:
    """`value` as JSON data and bytes, with a `repr` for anything else."""
    if depth > _DEEPEST_VALUE:
        raise ValueError("nested too deeply")
    if value is None or isinstance(value, bool | int | float | str | bytes | bytearray):
        return value
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else _repr(key): _as_data(each, depth + 1)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset):
        return [_as_data(each, depth + 1) for each in value]
    return _repr(value)


def _repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
