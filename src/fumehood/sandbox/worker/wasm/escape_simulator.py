"""A worker that runs native Python where the guest would be, as if wasmtime had been broken.

It stands behind the same walls as any other, so it measures the second wall alone. Only the audit,
the demo and the tests start one, and only with their own programs.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from fumehood.sandbox.protocol import Finished, Ready, RunProgram, WasmSpec
from fumehood.sandbox.worker import channel
from fumehood.sandbox.worker.wasm.host import Host


def prepare(spec: WasmSpec) -> Callable[[int], None]:
    host = Host(spec)

    def serve(parent: int) -> None:
        for module in spec.modules:  # No file can be imported from behind the walls.
            __import__(module)
        channel.send(Ready(body=" ".join(host.enclose(parent)).encode()))
        scope: dict[str, Any] = {"__name__": "__main__"}
        while isinstance(run := channel.receive(), RunProgram):
            channel.send(Finished(id=run.id, body=_execute(json.loads(run.program), scope)))

    return serve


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
