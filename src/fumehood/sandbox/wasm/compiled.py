"""Finds a guest's native code: the copy in the package, or else one compiled into the cache."""

import os
import sys

from fumehood._base.cache import private_cache
from fumehood.sandbox import built
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.wasm import library

_HOW_TO_BUILD = {
    "python": "Install fumehood again; its build makes the guest.",
    "javascript": "Install Node.js and npm, then build fumehood again: "
    "pip install --force-reinstall --no-deps --no-cache-dir PATH_OR_URL_OF_FUMEHOOD",
}
LANGUAGES = tuple(_HOW_TO_BUILD)

_rejected: set[str] = set()


def locate(language: str) -> str:
    """The path of code that was compiled by exactly the installed wasmtime.

    wasmtime would load code from another patch release, with that release's compiler bugs.
    """
    _, version = library.installed()
    packaged = built.path(f"{language}-{version}.cwasm")
    if packaged not in _rejected and os.path.exists(packaged):
        return packaged
    digest = build_id(language)[:16]
    cached = os.path.join(private_cache("compiled"), f"{language}-{digest}-{version}.cwasm")
    if cached in _rejected or not _intact(cached):
        _compile(language, cached)
    return cached


def reject(path: str) -> None:
    """Note that `path` did not load, so that `locate` makes a new copy."""
    _rejected.add(path)


def build_id(language: str) -> str:
    """The SHA-256 of the guest's component."""
    try:
        with open(built.path(f"{language}.sha256")) as file:
            return file.read().strip()
    except FileNotFoundError:
        raise SandboxError(
            f"this installation has no {language} guest. {_HOW_TO_BUILD[language]}"
        ) from None


def _stamp(path: str) -> bytes:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def _intact(path: str) -> bool:
    # Hashing would double the start-up time. Any write shows in the size or the time.
    try:
        with open(f"{path}.stamp", "rb") as file:
            return file.read() == _stamp(path)
    except OSError:
        return False


def _compile(language: str, target: str) -> None:
    import fcntl
    import subprocess

    from fumehood._base.files import write_atomic
    from fumehood.sandbox.process.launcher import fresh_interpreter

    path, version = library.installed()
    try:
        with open(f"{target}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if target not in _rejected and _intact(target):
                return  # Another process compiled it while we waited.
            print(
                f"fumehood: compiling the {language} guest for wasmtime {version}, once...",
                file=sys.stderr,
                flush=True,
            )
            argv, environment = fresh_interpreter("fumehood.sandbox.wasm.compiler")
            source = built.path(f"{language}.wasm")
            done = subprocess.run(
                [*argv, path, source, target], env=environment, capture_output=True, text=True
            )
            if done.returncode:
                cause = done.stderr.strip() or f"exit status {done.returncode}"
                raise SandboxError(f"cannot compile the {language} guest: {cause}")
            write_atomic(f"{target}.stamp", _stamp(target), mode=0o600)
    except OSError as error:
        raise SandboxError(
            f"cannot write to the cache {os.path.dirname(target)}: {error.strerror}. "
            "Set FUMEHOOD_CACHE to a writable folder."
        ) from None
    _rejected.discard(target)
    print("fumehood: compiled.", file=sys.stderr, flush=True)
