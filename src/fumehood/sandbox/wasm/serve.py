"""What a WebAssembly worker does: go behind the walls, then pass messages to and from its guest."""

from __future__ import annotations

from fumehood.sandbox import built
from fumehood.sandbox.process import frames
from fumehood.sandbox.wasm.binding import Engine, GuestExit, Instance, WasmError
from fumehood.sandbox.wasm.confine import Folder, confine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LONGEST_TRAP = 2000
_WARM_UP = b'{"warm_up": true}'
# How an engine that cannot carry on says that memory was the cause (guests/javascript/engine.wat).
_OUT_OF_MEMORY_TRAPS = {"javascript": ("integer divide by zero",)}

_instances: dict[str, Instance] = {}

with open(built.path("worker.bpf"), "rb") as _file:
    _FILTER = _file.read()


def prepare(spec: dict[str, Any]) -> Callable[[int], None]:
    """In the fork parent: load the guest once, and return what each worker runs."""
    instance = load(spec)

    def serve(parent: int) -> None:
        walls = enclose(instance, spec, parent)
        if spec["warm_up"]:
            instance.run(_WARM_UP)
        frames.send(frames.READY, " ".join(["wasm", *walls]).encode())
        _relay(instance, spec["language"])

    return serve


def load(spec: dict[str, Any]) -> Instance:
    path = spec["compiled"]
    if path not in _instances:
        try:
            _instances[path] = Instance(Engine(spec["library"]), path)
        except WasmError as error:
            raise frames.StartFailure("load", str(error)[:_LONGEST_TRAP]) from None
    return _instances[path]


def enclose(instance: Instance, spec: dict[str, Any], parent: int) -> list[str]:
    """Give the guest its grants and raise the walls. Returns their names."""

    def grant(folders: list[Folder]) -> None:
        opened = [(f"/proc/self/fd/{f.descriptor}", f.guest, f.writable) for f in folders]
        instance.grant(memory=spec["memory"], folders=opened, ask=_ask)

    return confine(spec, parent, _FILTER, grant)


def _ask(question: bytes) -> bytes:
    frames.send(frames.ASK, question)
    return frames.receive()


def _relay(instance: Instance, language: str) -> None:
    try:
        while True:
            frames.send(frames.RESULT, instance.run(frames.receive()))
    except GuestExit as end:
        frames.send(frames.EXITED, b"%d" % end.args[0])
    except MemoryError:
        frames.send(frames.OUT_OF_MEMORY)
    except WasmError as trap:
        # The cause comes last, after a backtrace of the engine's own frames.
        cause = str(trap).strip().rpartition("\n")[2].strip()[-_LONGEST_TRAP:]
        exhausted = cause.endswith(("MemoryError", *_OUT_OF_MEMORY_TRAPS.get(language, ())))
        frames.send(frames.OUT_OF_MEMORY if exhausted else frames.TRAPPED, cause.encode())
