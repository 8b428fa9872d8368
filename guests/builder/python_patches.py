"""Mends what Python code cannot, in the prebuilt CPython and C library of componentize-py.

These run inside the guest and change no wall. With a release that lacks one of the functions, or
gives it another type, the build fails.
"""

import re

from guests.builder import python_descriptors, python_zones
from guests.builder.wasm_edit import Module, exported_globals

# By function: its number of parameters, whether it has a result, and the bytes that a call costs.
_RECURSIVE = {
    "_Py_Dealloc": (1, False, 512),
    "scan_once_unicode": (5, True, 128),
    "list_richcompare": (3, True, 128),
    "tuple_richcompare": (3, True, 128),
    "dict_richcompare": (3, True, 128),
}
_CHARGE = """
(func {parameters} {result}
  (global.set {stack} (i32.sub (global.get {stack}) (i32.const {size})))
  (call $original {arguments})
  (global.set {stack} (i32.add (global.get {stack}) (i32.const {size}))))
"""
_HOOK = """
(func (param $make i32) (param $path i32) (param $other_path i32) (result i32)
  (if (i32.eq (local.get $make) (i32.const {old})) (then (local.set $make (i32.const {new}))))
  (call $original (local.get $make) (local.get $path) (local.get $other_path)))
"""
_NOT_EMPTY = """
(func {parameters} (result i32)
  (if (i32.eqz (i32.load8_u (local.get 0))) (then (return (i32.const -1))))
  (call $original {arguments}))
"""
_TRANSFER = """
(func (param $fd i32) (param $buffer i32) (param $size i32) (result i32)
  (local $done i32) (local $step i32)
  (loop $more
    (local.set $step
      (call $original (local.get $fd)
        (i32.add (local.get $buffer) (local.get $done))
        (i32.sub (local.get $size) (local.get $done))))
    (if (i32.le_s (local.get $step) (i32.const 0)) (then
      (if (i32.gt_s (local.get $fd) (i32.const 2)) (then ;; One step on and back, with SEEK_CUR.
        (drop (call {lseek} (local.get $fd) (i64.const 1) (i32.const 1)))
        (drop (call {lseek} (local.get $fd) (i64.const -1) (i32.const 1)))))
      (return (select (local.get $done) (local.get $step) (local.get $done)))))
    (local.set $done (i32.add (local.get $done) (local.get $step)))
    (br_if $more (i32.and
      (i32.lt_u (local.get $done) (local.get $size))
      (i32.ge_u (local.get $step) (i32.const {least})))))
  (local.get $done))
"""
_PERMISSIONS = """
(func {parameters} (result i32) (local $failed i32) (local $mode i32)
  (if (i32.eqz (local.tee $failed (call $original {arguments}))) (then
    (local.set $mode (i32.load offset=24 (local.get {status})))
    (i32.store offset=24 (local.get {status})
      (i32.or (local.get $mode) ;; 0o755 with S_IFDIR, and else 0o644.
        (select (i32.const 493) (i32.const 420) (i32.and (local.get $mode) (i32.const 0x4000)))))
    (i32.store offset=28 (local.get {status}) (i32.const 1000)) ;; The user and the group.
    (i32.store offset=32 (local.get {status}) (i32.const 1000))))
  (local.get $failed))
"""
_SEED = """
(func (param $vfs i32) (param $size i32) (param $buffer i32) (result i32)
  (if (call {getentropy} (local.get $buffer) (local.get $size)) (then (unreachable)))
  (local.get $size))
"""


def apply(component: bytes) -> bytes:
    for patch in (
        *(_charge_for_recursion, _hook_system_errors, _fix_addresses),
        *(_complete_transfers, _invent_permissions, _refuse_empty_paths, _seed_sqlite),
        *(python_descriptors.apply, python_zones.apply),
    ):
        component = patch(component)
    return component


def _charge_for_recursion(component: bytes) -> bytes:
    """Turn traps into `RecursionError`, and let a long linked list be freed in pieces.

    CPython judges the depth of its C recursion by the stack in linear memory. These functions
    recurse almost without using that, until the engine's own stack runs out.
    """
    cpython = Module(component, "_Py_Dealloc")
    stack = cpython.imported_globals.index("__stack_pointer")
    for name, (count, has_result, size) in _RECURSIVE.items():
        result = "(result i32)" * has_result
        cpython.wrap(name, _CHARGE.format(**_passing(count), result=result, stack=stack, size=size))
    return cpython.component()


def _hook_system_errors(component: bytes) -> bytes:
    """This function calls its first argument to make an exception. See `_fumehood/errnos.py`."""
    name = "PyErr_SetFromErrnoWithFilenameObjects"
    cpython = Module(component, name)
    hooks = set(re.findall(rb"errno hook: replace (\d+) with (\d+);", component))
    if not hooks:
        raise LookupError("the snapshot names no errno hook")
    for old, new in sorted(hooks):
        cpython.wrap(name, _HOOK.format(old=int(old), new=int(new)))
    return cpython.component()


def _complete_transfers(component: bytes) -> bytes:
    """Make `read` and `write` behave as they do on Linux's files.

    WASI moves at most 64 KiB a call. And the stream that the C library keeps for a file closes for
    good at the file's end or at an error: only a seek that moves makes it open a new one.
    """
    libc = Module(component, "__wasilibc_find_relpath")
    for name, least in (("read", 1 << 16), ("write", 1)):
        libc.wrap(name, _TRANSFER.format(lseek=libc.functions["__lseek"], least=least))
    return libc.component()


def _fix_addresses(component: bytes) -> bytes:
    """CPython is a shared library, which loads the address of every static object from a global.

    After linking none of them changes. As constants, the compiler puts them into the instructions.
    """
    cpython, linked = Module(component, "_Py_Dealloc"), exported_globals(component)
    _stack_pointer, *names = cpython.imported_globals
    bases = {"__memory_base": "memory_base", "__table_base": "table_base"}
    cpython.fix_globals([linked[f"libpython3.14.so:{bases.get(name, name)}"] for name in names])
    return cpython.component()


def _invent_permissions(component: bytes) -> bytes:
    """WASI reports no permission bits, so nobody could read the files of an archive made here."""
    libc = Module(component, "__wasilibc_find_relpath")
    for name, count, status in (("fstat", 2, 1), ("__wasilibc_nocwd_fstatat", 4, 2)):
        libc.wrap(name, _PERMISSIONS.format(**_passing(count), status=status))
    return libc.component()


def _refuse_empty_paths(component: bytes) -> bytes:
    """The C library takes "" for the working folder, so `os.path.exists("")` would be true."""
    libc = Module(component, "__wasilibc_find_relpath")
    libc.wrap("__wasilibc_find_relpath_alloc", _NOT_EMPTY.format(**_passing(5)))
    return libc.component()


def _seed_sqlite(component: bytes) -> bytes:
    """SQLite was built to seed with zeros, so every sandbox would draw the same `random()`."""
    cpython = Module(component, "unixRandomness")
    cpython.wrap("unixRandomness", _SEED.format(getentropy=cpython.functions["getentropy"]))
    return cpython.component()


def _passing(count: int) -> dict[str, str]:
    arguments = "".join(f"(local.get {each})" for each in range(count))
    return {"parameters": "(param i32)" * count, "arguments": arguments}
