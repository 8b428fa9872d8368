"""A thin binding to wasmtime's C library, which takes 60 ms less to import than the official one.

It knows one world (`guests/world.wit`). Its layouts are tested against the official binding, and
`compiled.TESTED_MAJORS` keeps it away from any release that they were not tested with.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_size_t, c_void_p

from fumehood._base.startup import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # An open descriptor, the guest's path, and whether it is writable.
    Folder = tuple[int, str, bool]

WASM_STACK = 8 << 20
S32_KIND, STRING_KIND = 5, 12
_UNLIMITED = -1


class Bytes(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("data", c_void_p))


class Value(ctypes.Structure):
    """`wasmtime_component_val_t`, seen as a string. The union's widest member has three words."""

    _fields_ = (("kind", ctypes.c_uint8), ("string", Bytes), ("_rest", c_void_p))


class InstanceHandle(ctypes.Structure):
    _fields_ = (("_private", ctypes.c_uint64 * 2),)


class FunctionHandle(ctypes.Structure):
    _fields_ = (("_private", ctypes.c_uint64 * 4),)


_P = c_void_p
HostFunction = ctypes.CFUNCTYPE(_P, _P, _P, _P, POINTER(Value), c_size_t, POINTER(Value), c_size_t)

# The result type, then the argument types.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "wasm_byte_vec_new": (None, _P, c_size_t, c_char_p),
    "wasm_byte_vec_delete": (None, _P),
    "wasm_config_new": (_P,),
    "wasm_engine_new_with_config": (_P, _P),
    "wasi_config_new": (_P,),
    "wasi_config_inherit_stdout": (None, _P),
    "wasi_config_inherit_stderr": (None, _P),
    "wasi_config_preopen_dir": (c_bool, _P, c_char_p, c_char_p, c_bool),
    "wasmtime_config_max_wasm_stack_set": (None, _P, c_size_t),
    "wasmtime_config_async_stack_size_set": (None, _P, c_size_t),
    "wasmtime_config_native_unwind_info_set": (None, _P, c_bool),
    "wasmtime_config_target_set": (_P, _P, c_char_p),
    "wasmtime_error_new": (_P, c_char_p),
    "wasmtime_error_message": (None, _P, _P),
    "wasmtime_error_exit_status": (c_bool, _P, _P),
    "wasmtime_store_new": (_P, _P, _P, _P),
    "wasmtime_store_delete": (None, _P),
    "wasmtime_store_context": (_P, _P),
    "wasmtime_store_limiter": (None, _P, c_int64, c_int64, c_int64, c_int64, c_int64),
    "wasmtime_context_set_wasi": (_P, _P, _P),
    "wasmtime_component_new": (_P, _P, c_char_p, c_size_t, _P),
    "wasmtime_component_serialize": (_P, _P, _P),
    "wasmtime_component_deserialize_file": (_P, _P, c_char_p, _P),
    "wasmtime_component_get_export_index": (_P, _P, _P, c_char_p, c_size_t),
    "wasmtime_component_export_index_delete": (None, _P),
    "wasmtime_component_linker_new": (_P, _P),
    "wasmtime_component_linker_root": (_P, _P),
    "wasmtime_component_linker_add_wasip2": (_P, _P),
    "wasmtime_component_linker_instance_add_func": (_P, _P, c_char_p, c_size_t, _P, _P, _P),
    "wasmtime_component_linker_instance_delete": (None, _P),
    "wasmtime_component_linker_instantiate": (_P, _P, _P, _P, _P),
    "wasmtime_component_instance_get_func": (c_bool, _P, _P, _P, _P),
    "wasmtime_component_func_call": (_P, _P, _P, _P, c_size_t, _P, c_size_t),
    "wasmtime_component_val_delete": (None, _P),
}


class WasmError(Exception):
    """wasmtime refused something, or the guest trapped."""


class GuestExit(Exception):
    """The guest called WASI's exit, which carries only 0 or 1."""


class Engine:
    def __init__(self, library: str, *, portable: bool = False) -> None:
        """`portable` compiles for any processor of this architecture, not just this one."""
        self.c = c = ctypes.CDLL(library)
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(c, name)
            function.restype, function.argtypes = result, arguments
        config = c.wasm_config_new()
        c.wasmtime_config_max_wasm_stack_set(config, WASM_STACK)
        c.wasmtime_config_async_stack_size_set(config, 2 * WASM_STACK)
        # Only native debuggers read it, and registering it slows every start.
        c.wasmtime_config_native_unwind_info_set(config, False)
        if portable:
            target = f"{os.uname().machine}-unknown-linux-gnu"
            self.check(c.wasmtime_config_target_set(config, target.encode()))
        self.pointer = c.wasm_engine_new_with_config(config)

    def compile(self, wasm: bytes) -> bytes:
        """Native code for a component. This starts threads, so never fork afterwards."""
        component, code = c_void_p(), Bytes()
        self.check(self.c.wasmtime_component_new(self.pointer, wasm, len(wasm), byref(component)))
        self.check(self.c.wasmtime_component_serialize(component, byref(code)))
        return self._take(code)

    def check(self, error: int | None) -> None:
        if not error:
            return
        status, message = ctypes.c_int(), Bytes()
        if self.c.wasmtime_error_exit_status(error, byref(status)):
            raise GuestExit(status.value)
        self.c.wasmtime_error_message(error, byref(message))
        raise WasmError(self._take(message).decode(errors="replace"))

    def _take(self, owned: Bytes) -> bytes:
        data = ctypes.string_at(owned.data, owned.size)
        self.c.wasm_byte_vec_delete(byref(owned))
        return data


class Instance:
    """A guest that has not run yet, so that each fork of this process gets a fresh one."""

    _ask: Callable[[bytes], bytes]

    def __init__(self, engine: Engine, compiled: str) -> None:
        self._engine, self._c = engine, engine.c
        c, check = engine.c, engine.check
        self._component = component = c_void_p()
        path = os.fsencode(compiled)
        check(c.wasmtime_component_deserialize_file(engine.pointer, path, byref(component)))

        self._linker = linker = c.wasmtime_component_linker_new(engine.pointer)
        check(c.wasmtime_component_linker_add_wasip2(linker))
        root = c.wasmtime_component_linker_root(linker)
        self._callback = HostFunction(self._on_ask)
        check(
            c.wasmtime_component_linker_instance_add_func(
                root, b"ask", len(b"ask"), self._callback, None, None
            )
        )
        c.wasmtime_component_linker_instance_delete(root)
        self._instantiate()

    def replace(self) -> Callable[[], None]:
        """Begin again in a new store, with no grants. Returns what frees the old one.

        A store has all of a guest's state: its memory, globals, tables and WASI handles.
        """
        old = self._store
        self._instantiate()
        return lambda: self._c.wasmtime_store_delete(old)

    def _instantiate(self) -> None:
        c, self._instance = self._c, InstanceHandle()
        self._store = c.wasmtime_store_new(self._engine.pointer, None, None)
        self._context = c.wasmtime_store_context(self._store)
        self._engine.check(
            c.wasmtime_component_linker_instantiate(
                self._linker, self._context, self._component, byref(self._instance)
            )
        )
        self._run = self._export(b"run")

    def _export(self, name: bytes) -> FunctionHandle:
        c, function = self._c, FunctionHandle()
        index = c.wasmtime_component_get_export_index(self._component, None, name, len(name))
        if not index or not c.wasmtime_component_instance_get_func(
            byref(self._instance), self._context, index, byref(function)
        ):
            raise WasmError(f"the component exports no `{name.decode()}`")
        c.wasmtime_component_export_index_delete(index)
        return function

    def grant(self, *, memory: int, folders: list[Folder], ask: Callable[[bytes], bytes]) -> None:
        """Give the guest its output streams, its folders and its way to the broker.

        It gets no input stream, arguments, environment or network from WASI.
        """
        c = self._c
        self._ask = ask
        c.wasmtime_store_limiter(self._store, memory, *[_UNLIMITED] * 4)
        wasi = c.wasi_config_new()
        c.wasi_config_inherit_stdout(wasi)
        c.wasi_config_inherit_stderr(wasi)
        for descriptor, guest, writable in folders:
            os.fchdir(descriptor)  # wasmtime takes only a path, and behind the walls there is none.
            if not c.wasi_config_preopen_dir(wasi, b".", guest.encode(), writable):
                raise WasmError(f"cannot open the folder for {guest}")
        self._engine.check(c.wasmtime_context_set_wasi(self._context, wasi))

    def run(self, request: bytes) -> bytes:
        argument, result = Value(), Value()
        self._fill(argument, request)
        error = self._c.wasmtime_component_func_call(
            byref(self._run), self._context, byref(argument), 1, byref(result), 1
        )
        self._c.wasmtime_component_val_delete(byref(argument))
        self._engine.check(error)
        reply = _string(result)
        self._c.wasmtime_component_val_delete(byref(result))
        return reply

    def grow(self, pages: int) -> int:
        """Add to the guest's memory. Returns the pages that it had, or -1 at its limit."""
        argument, result = Value(kind=S32_KIND), Value()
        ctypes.c_int32.from_buffer(argument, Value.string.offset).value = pages
        self._engine.check(
            self._c.wasmtime_component_func_call(
                byref(self._export(b"grow")), self._context, byref(argument), 1, byref(result), 1
            )
        )
        return ctypes.c_int32.from_buffer(result, Value.string.offset).value

    def _on_ask(self, *call: Any) -> int | None:
        _, _, _, arguments, _, results, _ = call
        try:
            self._fill(results[0], self._ask(_string(arguments[0])))
        except BaseException as error:  # ctypes would print it and carry on with no result.
            trap: int = self._c.wasmtime_error_new(type(error).__name__.encode())
            return trap
        return None

    def _fill(self, value: Value, text: bytes) -> None:
        value.kind = STRING_KIND
        self._c.wasm_byte_vec_new(byref(value.string), len(text), text)


def _string(value: Value) -> bytes:
    if value.kind != STRING_KIND:
        raise WasmError("the guest's value is not a string")
    return ctypes.string_at(value.string.data, value.string.size)
