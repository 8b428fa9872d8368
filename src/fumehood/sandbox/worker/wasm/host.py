"""What a WebAssembly worker does: go behind the walls, then pass messages to and from its guest."""

from __future__ import annotations

import os

from fumehood._base.startup import TYPE_CHECKING
from fumehood.sandbox import protocol
from fumehood.sandbox.protocol import Finished, Reply, Report, RunProgram, WasmSpec
from fumehood.sandbox.worker import channel
from fumehood.sandbox.worker.walls import seccomp
from fumehood.sandbox.worker.wasm.binding import Engine, GuestExit, Instance, WasmError
from fumehood.sandbox.worker.wasm.confine import confine

if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.sandbox.worker.wasm.binding import Folder

_LONGEST_TRAP = 2000
_WARM_UP = b'{"warm_up": true}'
# How an engine that cannot carry on says that memory was the cause (guests/javascript/engine.wat).
_OUT_OF_MEMORY_TRAPS = {"javascript": ("integer divide by zero",)}


class LoadedGuest:
    """Made once for each guest, in the fork parent. Each worker's fork has a pristine copy."""

    def __init__(self, spec: WasmSpec) -> None:
        try:
            self.engine = Engine(spec.library)
            self.instance = Instance(self.engine, spec.compiled)
        except WasmError as error:
            raise protocol.StartFailure("load", str(error)[:_LONGEST_TRAP]) from None
        self.filter = seccomp.read(spec.seccomp_filter)
        self.address = 0  # Of its memory, once a snapshot has needed that.


_guests: dict[str, LoadedGuest] = {}


class Host:
    """Made in the fork parent, for the worker that it forks next."""

    def __init__(self, spec: WasmSpec) -> None:
        if spec.compiled not in _guests:
            _guests[spec.compiled] = LoadedGuest(spec)
        self._guest = guest = _guests[spec.compiled]
        self._spec, self._instance, self._requests = spec, guest.instance, 0
        if spec.layers:  # Behind the walls there are no modules to import, and no /proc.
            from fumehood._base import wasm_memory
            from fumehood.sandbox.worker.wasm.restore import restore

            guest.address = guest.address or wasm_memory.find("/proc/self", spec.compiled)
            self._restore = restore
        self._address = guest.address

    def enclose(self, parent: int) -> list[str]:
        """Give the guest its grants and raise the walls. Returns their names."""
        return confine(self._spec, parent, self._guest.filter, self._grant)

    def serve(self, parent: int) -> None:
        ready = protocol.Ready(body=" ".join(["wasm", *self.enclose(parent)]).encode())
        self._get_ready(self._spec.warm_up)
        channel.send(ready)
        while isinstance(order := self._serve_runs(), protocol.Renew):
            self._renew()
            self._get_ready(order.warm_up)
            channel.send(ready)
        os.read(protocol.CHANNEL, 1)  # The supervisor reads what we have used, and then kills us.

    def _grant(self, folders: list[Folder]) -> None:
        self._instance.grant(memory=self._spec.memory, folders=folders, ask=self._ask)

    def _renew(self) -> None:
        raise NotImplementedError("only a worker for `reuse` serves a second sandbox")

    def _get_ready(self, warm_up: bool) -> None:
        if self._spec.layers:
            self._restore(self._instance, self._address, self._spec)
        elif warm_up:
            self._instance.run(_WARM_UP)

    def _serve_runs(self) -> protocol.Message | None:
        """See one sandbox through. Returns the order that follows, unless the guest is broken."""
        report: Report
        try:
            while isinstance(order := channel.receive(), RunProgram):
                channel.send(Finished(id=order.id, body=self._instance.run(order.program)))
            return order
        except GuestExit as end:
            report = protocol.Exited(body=b"%d" % bool(end.args[0]))
        except MemoryError:
            report = protocol.OutOfMemory()
        except WasmError as trap:
            # The cause comes last, after a backtrace of the engine's own frames.
            cause = str(trap).strip().rpartition("\n")[2].strip()[-_LONGEST_TRAP:]
            engines_own = _OUT_OF_MEMORY_TRAPS.get(self._spec.language, ())
            exhausted = cause.endswith(("MemoryError", *engines_own))
            kind = protocol.OutOfMemory if exhausted else protocol.Trapped
            report = kind(body=cause.encode())
        channel.send(report)
        return None

    def _ask(self, request: bytes) -> bytes:
        """The guest's one import."""
        self._requests += 1
        channel.send(protocol.Request(id=self._requests, body=request))
        reply = channel.receive()
        assert isinstance(reply, Reply)
        assert reply.id == self._requests
        return reply.body


def prepare(spec: WasmSpec) -> Callable[[int], None]:
    return Host(spec).serve
