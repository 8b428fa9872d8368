"""Runs one program as `__main__`, and reports how it ended."""

import ast
import builtins
import gc
import keyword
import linecache
import os
import sys
import time
import traceback
from importlib.machinery import BuiltinImporter, SourceFileLoader
from inspect import CO_COROUTINE
from types import CodeType, ModuleType
from typing import Any

from _fumehood_shared import awaiting, data

from _fumehood import api, clock, pending, resume, shutdown, stack, stdlib, streams, system, wire

# No program can spell this name, so none can clash with it.
_VALUE = "<value>"
_AWAIT = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_INTERRUPTED, _UNFLUSHED = 130, 120
_WENT_WELL = {"exit_code": 0}
_WENT_WELL_AS_TEXT = data.encode(_WENT_WELL)
_REHEARSAL = data.encode({"code": "print(end=''); str(1)", "env": {}, "limits": {"value_size": 9}})

_main: ModuleType | None = None
_runs = 0
_known_modules = 0


def handle(message: str) -> str:
    clock.resume()
    request = data.decode(message)
    if "flush" in request:
        os.write(1, b"\n")
        return "{}"
    resume.begin_run(request)
    if _main is None:
        _start()
    if "open_files" in request:
        return data.encode(resume.note_files(request["open_files"]))
    if request.get("warm_up"):
        _warm_up()
        return "{}"
    _prepare(request)
    reply = _run(request)
    if request["last"]:
        _end(reply)
    else:
        streams.flush()
        pending.abandon()
    clock.pause()
    return _WENT_WELL_AS_TEXT if reply == _WENT_WELL else data.encode(reply)


def _start() -> None:
    global _main, _known_modules
    system.start()
    gc.freeze()  # So that `shutdown` finds only what the program has made.
    _known_modules = len(sys.modules)
    sys.modules["__main__"] = _main = ModuleType("__main__")
    vars(_main).update(__loader__=BuiltinImporter, __builtins__=builtins)


def _warm_up() -> None:
    """Touch the pages that every run needs, while nobody is waiting."""
    rehearse()
    os.write(1, b"")


def rehearse() -> None:
    """Take a run's usual path, and leave no trace of it."""
    request, scope = data.decode(_REHEARSAL), {}
    os.environ.update(request["env"])
    wire.limits.update(request["limits"])
    exec(_compile(request["code"], "warm-up", want_value=True), scope)
    eval(_compile("print(end='')", "warm-up", want_value=True), scope)
    data.encode({"exit_code": 0} | data.reply_with(scope.pop(_VALUE), wire.limits["value_size"]))
    streams.flush()
    shutdown.warm_up()


def _prepare(request: dict[str, Any]) -> None:
    global _runs
    _runs += 1
    if _runs == 1:
        os.environ.update(request["env"])
        sys.path[:] = ["", stdlib.ROOT, *request.get("packages", ())]
    else:
        streams.begin_run()
        _notice_new_files()
    wire.limits.update(request["limits"])
    api._begin_run(request)
    sys.argv = request["argv"]
    vars(_main).update(request["inputs"])
    name = request.get("script") or request["filename"]
    if not name.startswith("<"):
        request["filename"] = _become_script(name, request["code"])


def _notice_new_files() -> None:
    for folder, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[folder]
        elif hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()


def _become_script(name: str, source: str) -> str:
    """`name` is a path in a mount, or else the bare name of a file that the guest lacks."""
    path = os.path.join(system.HOME, name)
    if path != name:
        try:
            with open(path, "xb") as file:
                file.write(source.encode(errors="surrogatepass"))
        except OSError:
            pass  # The program can run without it.
    lines = [f"{line}\n" for line in source.removesuffix("\n").split("\n")]
    linecache.cache[path] = (len(source), None, lines, path)
    sys.path[0] = os.path.dirname(path)
    loader = SourceFileLoader("__main__", path)
    vars(_main).update(__loader__=loader, __file__=path, __cached__=None)
    return path


def _run(request: dict[str, Any]) -> dict[str, Any]:
    try:
        if _runs == 1 and "TZ" in request["env"]:
            time.tzset()
        code = _compile(request["code"], request["filename"], request["want_value"])
        if code.co_flags & CO_COROUTINE:
            value = awaiting.evaluate(code, vars(_main))
        else:
            value = eval(code, vars(_main))
    except SystemExit as end:
        return {"exit_code": _exit_code(end)}
    except BaseException as error:
        uncaught = error
    else:
        value = vars(_main).pop(_VALUE, value)
        if value is None:
            return {"exit_code": 0}
        api._display_last_value(value)
        return {"exit_code": 0} | data.reply_with(value, wire.limits["value_size"])
    # Outside the handler, so that an error in the hook is not chained to this one.
    try:
        return {"exit_code": _report(uncaught), "out_of_memory": isinstance(uncaught, MemoryError)}
    except MemoryError:
        os.write(2, b"MemoryError\n")
        return {"exit_code": 1, "out_of_memory": True}
    finally:
        del uncaught


def _compile(source: str, filename: str, want_value: bool) -> CodeType:
    """With `want_value`, a last statement that is an expression is stored as `_VALUE`.

    That takes two passes of the compiler. A lone expression takes one, and returns its value.
    """
    code = _as_one_expression(source, filename) if want_value else None
    code = code or _as_statements(source, filename, want_value)
    if filename.startswith("<"):
        # By code and not by name, as `python -c` does it: `exec` also names its code "<string>".
        linecache._register_code(code, source, filename)
    return code


def _as_one_expression(source: str, filename: str) -> CodeType | None:
    """To fail here is slow, so it does not try what is likely to be a statement."""
    line = source.rstrip()
    if "\n" in line or ";" in line or "\\" in line or keyword.iskeyword(line.partition(" ")[0]):
        return None
    if "=" in line.partition("(")[0]:
        return None
    try:
        return compile(source, filename, "eval", _AWAIT, dont_inherit=True)
    except (SyntaxError, RecursionError, MemoryError):
        return None


def _as_statements(source: str, filename: str, want_value: bool) -> CodeType:
    program: str | ast.Module = source
    if want_value:
        program = compile(source, filename, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        if program.body and isinstance(last := program.body[-1], ast.Expr):
            target = ast.copy_location(ast.Name(_VALUE, ast.Store()), last)
            program.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
    try:
        return compile(program, filename, "exec", _AWAIT, dont_inherit=True)
    except RecursionError:  # A tree of objects cannot be as deep as the compiler's own.
        return compile(source, filename, "exec", _AWAIT, dont_inherit=True)


def _report(error: BaseException) -> int:
    """Show an uncaught exception, and return the exit status."""
    if isinstance(error, MemoryError):
        traceback.clear_frames(error.__traceback__)
    error.__traceback__ = stack.without_ours(error.__traceback__)
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as end:
        return _exit_code(end)
    except BaseException as failure:
        for title, each in (
            ("Error in sys.excepthook:", failure),
            ("\nOriginal exception was:", error),
        ):
            _complain(title)
            sys.__excepthook__(type(each), each, each.__traceback__)
    return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def _exit_code(end: SystemExit) -> int:
    if end.code is None or isinstance(end.code, int):
        return (end.code or 0) & 0xFF
    _complain(end.code)
    return 1


def _complain(message: object) -> None:
    try:
        print(message, file=sys.stderr or sys.__stderr__)
    except Exception:
        pass


def _end(reply: dict[str, Any]) -> None:
    global _main
    _main = None
    try:
        awaiting.finish()
        if not shutdown.finish(_known_modules):
            reply["exit_code"] = _UNFLUSHED
    except Exception:
        pass  # The program left no memory, or broke the interpreter. Its result stands.
