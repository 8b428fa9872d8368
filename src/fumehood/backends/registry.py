"""The list of backends. An adapter is imported only when it is asked for."""

from importlib import import_module

from fumehood._base.errors import FumehoodError, suggestion
from fumehood.backends.interface import Backend, Language

# name: (module, class), in the order that reports show them.
_BUILT_IN = {
    "fumehood": ("fumehood", "Fumehood"),
    "fumehood-daemon": ("fumehood_daemon", "FumehoodDaemon"),
    "fumehood-js": ("fumehood_js", "FumehoodJs"),
    "fumehood-native": ("fumehood_native", "FumehoodNative"),
    "bubblewrap": ("bubblewrap", "Bubblewrap"),
    "docker": ("docker", "Docker"),
    "podman": ("podman", "Podman"),
    "gvisor": ("gvisor", "Gvisor"),
    "deno": ("deno", "Deno"),
    "srt": ("srt", "Srt"),
    "qemu": ("qemu", "Qemu"),
    "microsandbox": ("microsandbox", "Microsandbox"),
    "openshell": ("openshell", "OpenShell"),
    "e2b": ("e2b", "E2B"),
    "daytona": ("daytona", "Daytona"),
    "python": ("bare", "BarePython"),
    "node": ("bare", "BareNode"),
    "rust": ("bare", "BareRust"),
}
CONTROLS: dict[Language, str] = {"python": "python", "javascript": "node", "rust": "rust"}


def names() -> list[str]:
    return list(_BUILT_IN)


def load(name: str) -> Backend:
    """A new instance of the named backend, whether or not its product is installed."""
    if name not in _BUILT_IN:
        raise FumehoodError(f"{name!r} is not a backend. {suggestion(name, names())}")
    module, attribute = _BUILT_IN[name]
    try:
        backend: Backend = getattr(import_module(f"fumehood.backends.{module}"), attribute)()
    except ImportError as error:
        raise FumehoodError(f"cannot load the backend {name}: {error}") from None
    return backend
