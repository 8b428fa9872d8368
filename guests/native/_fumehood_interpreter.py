"""A native session's Python: it runs each program that the executor sends as `__main__`."""

import ast
import linecache
import os
import socket
import sys
import traceback
from types import ModuleType

from _fumehood_data import as_data, decode, encode


def serve() -> None:
    link, pid = socket.socket(fileno=3), os.getpid()
    link.set_inheritable(False)
    # This module stays alive through its frames, as the guest's takes its name.
    main = sys.modules["__main__"] = ModuleType("__main__")
    sys.path[0] = "/tmp"
    while True:
        request = _receive(link)
        vars(main).update(request["inputs"])
        sys.argv = request["argv"]
        reply = _run(request, vars(main))
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except Exception:
                pass
        forked = os.getpid() != pid
        if not forked:
            link.sendall(encode(reply).encode() + b"\n")
        if forked or request["last"]:
            sys.exit(reply["exit_code"])


def _receive(link: socket.socket) -> dict:
    """The next request. Its standard input comes first, as a descriptor."""
    (stdin,) = socket.recv_fds(link, 1, 1)[1]
    os.dup2(stdin, 0)
    if stdin:
        os.close(stdin)
    sys.stdin = sys.__stdin__ = open(0, errors="surrogateescape", closefd=False)  # noqa: SIM115
    with link.makefile("rb") as stream:
        return decode(stream.readline().decode())


def _run(request: dict, scope: dict) -> dict:
    try:
        value = _evaluate(request["code"], request["filename"], scope)
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return {"exit_code": (end.code or 0) & 0xFF}
        print(end.code, file=sys.stderr)
        return {"exit_code": 1}
    except BaseException as error:
        _report(error)
        return {"exit_code": 1, "out_of_memory": isinstance(error, MemoryError)}
    try:
        value = as_data(value) if request["want_value"] else None
        if len(encode(value)) <= request["limits"]["value_size"] or value is None:
            return {"exit_code": 0, "value": value}
    except (MemoryError, ValueError):
        pass
    return {"exit_code": 0, "value_too_large": True}


def _evaluate(source: str, filename: str, scope: dict) -> object:
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    body = compile(source, filename, "exec", ast.PyCF_ONLY_AST)
    last = body.body.pop() if body.body and isinstance(body.body[-1], ast.Expr) else None
    expression = last and compile(ast.Expression(last.value), filename, "eval")
    exec(compile(body, filename, "exec"), scope)
    return expression and eval(expression, scope)


def _report(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    # Before Python 3.13 the default hook cannot show source that has no file.
    hook = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
    hook(type(error), error.with_traceback(frames), frames)


serve()
