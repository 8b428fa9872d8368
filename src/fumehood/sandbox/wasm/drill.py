"""A worker that runs native Python where the guest would be, as if wasmtime had been broken.

It stands behind the same walls as any other, so it measures the second wall alone. Only the audit
and the tests start one, through `tier.drill_spec`, and only with their own programs.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from fumehood.sandbox.process import frames
from fumehood.sandbox.wasm import serve


def prepare(spec: dict[str, Any]) -> Callable[[int], None]:
    instance = serve.load(spec)

    def drill(parent: int) -> None:
        for module in spec["modules"]:  # No file can be imported from behind the walls.
            __import__(module)
        walls = serve.enclose(instance, spec, parent)
        frames.send(frames.READY, " ".join(walls).encode())
        scope: dict[str, Any] = {"__name__": "__main__"}
        while True:
            frames.send(frames.RESULT, _execute(json.loads(frames.receive()), scope))

    return drill


def _execute(request: dict[str, Any], scope: dict[str, Any]) -> bytes:
    scope.update(request["inputs"])
    sys.argv = request["argv"]
    status = 0
    try:
        exec(request["code"], scope)
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
    except Exception as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
        status = 1
    sys.stdout.flush()
    return json.dumps({"exit_code": status}).encode()
