"""The list of backends. An adapter is imported only when it is asked for."""

from importlib import import_module, metadata

from fumehood._base.errors import FumehoodError, suggestion
from fumehood.backends.interface import Backend, Language

# name: (module, class), or a file that describes it, in the order that reports show them.
_BUILT_IN: dict[str, tuple[str, str] | str] = {
    "fumehood": ("ours.library", "Fumehood"),
    "fumehood-daemon": ("ours.daemon", "FumehoodDaemon"),
    "fumehood-js": ("ours.library", "FumehoodJs"),
    "fumehood-native": ("ours.library", "FumehoodNative"),
    "fumehood-reuse": ("ours.reuse", "FumehoodReuse"),
    "fumehood-workspace": ("ours.workspace", "FumehoodWorkspace"),
    "bubblewrap": ("local.bubblewrap", "Bubblewrap"),
    "docker": ("local.docker", "Docker"),
    "podman": ("local.podman", "Podman"),
    "gvisor": ("local.gvisor", "Gvisor"),
    "deno": ("interpreters.deno", "Deno"),
    "srt": ("local.srt", "Srt"),
    "codex": ("local.codex", "Codex"),
    "firejail": "local/firejail.toml",
    "sandlock": ("local.landlock", "Sandlock"),
    "nono": ("local.landlock", "Nono"),
    "pyodide": ("interpreters.pyodide", "Pyodide"),
    "monty": ("interpreters.monty", "Monty"),
    "eryx": ("interpreters.eryx", "Eryx"),
    "smolagents-local": ("interpreters.smolagents", "SmolagentsLocal"),
    "qemu": ("local.qemu", "Qemu"),
    "microsandbox": ("hosted.microsandbox", "Microsandbox"),
    "openshell": ("hosted.openshell", "OpenShell"),
    "e2b": ("hosted.e2b", "E2B"),
    "daytona": ("hosted.daytona", "Daytona"),
    "python": ("local.bare", "BarePython"),
    "plain-python": ("local.bare", "BarePlainPython"),
    "node": ("local.bare", "BareNode"),
    "rust": ("local.bare", "BareRust"),
}
CONTROLS: dict[Language, str] = {
    "python": "python",
    "plain-python": "plain-python",
    "javascript": "node",
    "rust": "rust",
}


def names() -> list[str]:
    """Ours, then those that installed packages add."""
    return [*_BUILT_IN, *sorted(_plugins())]


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def load(name: str) -> Backend:
    """A new instance of the named backend, whether or not its product is installed.

    A name that ends in .toml is the path of a file that describes one.
    """
    if name.lower().endswith(".toml"):
        return _from_file(name)
    if name in _BUILT_IN:
        return _built_in(name)
    if plugin := _plugins().get(name):
        return _from_plugin(plugin)
    raise FumehoodError(f"{name!r} is not a backend. {suggestion(name, names())}")


def _built_in(name: str) -> Backend:
    entry = _BUILT_IN[name]
    if isinstance(entry, str):
        from fumehood.backends.from_toml import Shipped

        return Shipped(entry)
    module, attribute = entry
    try:
        backend: Backend = getattr(import_module(f"fumehood.backends.{module}"), attribute)()
    except ImportError as error:
        raise FumehoodError(f"cannot load the backend {name}: {error}") from None
    return backend


def _from_file(path: str) -> Backend:
    from fumehood.backends.from_toml import Described

    backend = Described(path)
    if backend.name in (*names(), "command"):
        raise FumehoodError(f"{path}: the name {backend.name} is taken. Choose another.")
    return backend


def _plugins() -> dict[str, metadata.EntryPoint]:
    """None may take one of our names, or its results would be read as that product's."""
    found = metadata.entry_points(group="fumehood.backends")
    return {each.name: each for each in found if each.name not in (*_BUILT_IN, "command")}


def _from_plugin(plugin: metadata.EntryPoint) -> Backend:
    origin = f"the backend {plugin.name} ({plugin.value})"
    try:
        backend = plugin.load()()
    except Exception as error:  # It is somebody else's code, and can fail in any way.
        raise FumehoodError(f"cannot load {origin}: {type(error).__name__}: {error}") from None
    if not isinstance(backend, Backend):
        raise FumehoodError(f"{origin} is not a fumehood.backends.interface.Backend")
    backend.name = plugin.name
    return backend
