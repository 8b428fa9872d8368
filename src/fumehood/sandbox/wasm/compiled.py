"""Finds a guest's native code: the copy in the package, or else one compiled into the cache."""

import os
import sys

from fumehood._base.cache import private_cache
from fumehood.sandbox import built
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.wasm import library

_HOW_TO_BUILD = {
    "python": "Install fumehood again; its build makes the guest.",
    "javascript": "Its build needs Node.js 20 or later and npm, and with -v says why it failed: "
    "pip install -v --force-reinstall --no-deps --no-cache-dir PATH_OR_URL_OF_FUMEHOOD",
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
    stem = os.path.join(
        private_cache("compiled"), f"{language}-{build_id(language)[:16]}-{version}"
    )
    return _cached(stem) or _compile(language, stem)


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


def _name_for(stem: str, path: str) -> str:
    """A cached copy is named by its own size and time, which any write would change.

    Hashing would double the start-up time. A new copy also gets a new name in this way, so the
    fork parent never takes it for a damaged one that it has mapped.
    """
    status = os.stat(path)
    return f"{stem}.{status.st_size}-{status.st_mtime_ns}.cwasm"


def _copies(stem: str) -> list[str]:
    """Every copy in the cache, whole or not."""
    folder, prefix = os.path.split(f"{stem}.")
    return [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(prefix)]


def _cached(stem: str) -> str | None:
    for path in _copies(stem):
        try:
            if path not in _rejected and path == _name_for(stem, path):
                return path
        except FileNotFoundError:
            pass  # Another process is replacing it.
    return None


def _compile(language: str, stem: str) -> str:
    import fcntl

    try:
        with open(f"{stem}-lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if path := _cached(stem):
                return path  # Another process compiled it while we waited.
            for damaged in _copies(stem):
                os.unlink(damaged)
            _run_compiler(language, fresh := f"{stem}.new")
            os.rename(fresh, path := _name_for(stem, fresh))
    except OSError as error:
        raise SandboxError(
            f"cannot write to the cache {os.path.dirname(stem)}: {error.strerror}. "
            "Set FUMEHOOD_CACHE to a writable folder."
        ) from None
    return path


def _run_compiler(language: str, target: str) -> None:
    import subprocess

    from fumehood.sandbox.process.launcher import fresh_interpreter

    path, version = library.installed()
    _say(f"compiling the {language} guest for wasmtime {version}, once...")
    argv, environment = fresh_interpreter("fumehood.sandbox.wasm.compiler")
    argv += [path, built.path(f"{language}.wasm"), target, str(os.getpid())]
    done = subprocess.run(
        argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        cause = done.stderr.strip() or f"exit status {done.returncode}"
        raise SandboxError(f"cannot compile the {language} guest: {cause}")
    _say("compiled.")


def _say(progress: str) -> None:
    if sys.stderr:  # With none, `print` would write to standard output.
        print(f"fumehood: {progress}", file=sys.stderr, flush=True)
