"""What a native guest sees of the host: the system's programs, one Python, and its own folders."""

from __future__ import annotations

import os
import sys

from fumehood._base.startup import IMPORT_ROOT, TYPE_CHECKING
from fumehood.sandbox import built
from fumehood.sandbox.errors import PolicyError
from fumehood.sandbox.policy.mounts import within
from fumehood.sandbox.protocol import GUEST_LIBRARY, OWN_FOLDER, PACKAGE_ROOT
from fumehood.sandbox.tiers.native import host_settings, made_up

if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# What programs need of /etc. None of it says which machine this is.
_SETTINGS = (
    *("alternatives", "ld.so.cache", "fonts", "mime.types", "protocols", "services"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust/extracted"),
    *("ca-certificates/extracted", "matplotlibrc"),
)
_RESERVED = (*_SYSTEM, "/etc", "/dev", "/proc", "/var/tmp", OWN_FOLDER)
_MOST_LINKS = 40
_THREADS_A_PROCESSOR = 32  # What a compiler or a runtime may start for each.
_PYTHON_NAMES = ("python", "pypy", "platform-python")


class View:
    def __init__(self, policy: Policy) -> None:
        # By the path in the sandbox: the host's path to show read-only, and a link's target.
        self.shown: dict[str, str] = {}
        self.links: dict[str, str] = {}
        self.made_up, self.copied = made_up.files(policy), host_settings.find()
        self._policy = policy
        for path in _SYSTEM:
            if os.path.islink(path):
                self.links[path] = os.readlink(path)
            else:
                self._show(path)
        for name in _SETTINGS:
            self._show(f"/etc/{name}")
        # The executor runs on the supervisor's own Python.
        self.executor = self.python = self._show_python(sys.executable)
        self._path = [
            f"{OWN_FOLDER}/bin",
            "/usr/local/bin",
            "/usr/bin",
            "/bin",
            "/usr/sbin",
            "/sbin",
            "/tmp/.local/bin",  # For what `pip install` adds. It cannot take another's name.
        ]
        self._venv = policy.venv
        if policy.venv:
            self._show_venv(policy.venv)
        self.links |= {f"{OWN_FOLDER}/bin/{name}": self.executor for name in ("python", "python3")}
        self.links |= made_up.LINKS
        self._check(policy)
        self.shown[GUEST_LIBRARY] = built.path("native")
        self.shown[f"{PACKAGE_ROOT}/fumehood"] = os.path.join(IMPORT_ROOT, "fumehood")

    def environment(self) -> dict[str, str]:
        """What every program starts with, before the policy's own variables."""
        return {
            "PATH": ":".join(self._path),
            "HOME": "/tmp",
            "USER": "sandbox",
            "LOGNAME": "sandbox",
            "LANG": "C.UTF-8",
            # Caches stay out of the workspace.
            "XDG_CACHE_HOME": "/var/tmp/cache",
            "XDG_CONFIG_HOME": "/var/tmp/config",
            "PYTHONPATH": GUEST_LIBRARY,
            "PYTHONUNBUFFERED": "1",
            "MPLBACKEND": "agg",
            # A thread for each of the host's processors would use up the memory and process limits.
            "OPENBLAS_NUM_THREADS": "1",
            "OMP_NUM_THREADS": "1",
            **_runtime_options(self._policy),
            **({"VIRTUAL_ENV": self._venv} if self._venv else {}),
            **self.loader(),
        }

    def loader(self) -> dict[str, str]:
        """The part of LD_LIBRARY_PATH that is visible. Some Pythons do not start without it."""
        folders = [f for f in os.environ.get("LD_LIBRARY_PATH", "").split(":") if f in self.shown]
        return {"LD_LIBRARY_PATH": ":".join(folders)} if folders else {}

    def _visible(self, path: str) -> bool:
        return any(within(path, other) for other in (*self.shown, *self.links))

    def _show(self, path: str) -> None:
        if os.path.exists(path) and not self._visible(path):
            self.shown[path] = os.path.realpath(path)

    def _show_python(self, executable: str) -> str:
        """Show an interpreter and its libraries, and nothing else of the folder that holds them."""
        real = os.path.realpath(executable)
        self._show(real)
        self._show_libraries(os.path.dirname(real))
        return real

    def _show_libraries(self, programs: str) -> None:
        """Only where a standard library lies beside `programs`, which a venv may have named."""
        folders = [os.path.join(os.path.dirname(programs), name) for name in ("lib", "lib64")]
        found = {each: _python_folders(each) for each in folders if not self._visible(each)}
        if any(os.path.isfile(f"{each}/os.py") for paths in found.values() for each in paths):
            for folder in filter(found.get, folders):
                self._show(folder)

    def _show_venv(self, venv: str) -> None:
        self.python = step = os.path.join(venv, "bin", "python")
        if not os.path.exists(step):
            raise PolicyError(f"venv: {step} is missing, or its Python has been removed")
        if not _is_python(target := os.path.realpath(step)):
            raise PolicyError(f"venv: {step} leads to {target}, which is not a Python interpreter")
        self._show(venv)
        real = self._show_python(step)
        self._path.insert(0, os.path.dirname(step))
        for _ in range(_MOST_LINKS):
            if not os.path.islink(step):
                break
            step = os.path.normpath(os.path.join(os.path.dirname(step), os.readlink(step)))
            if not self._visible(step):
                self.links[step] = real
        with open(os.path.join(venv, "pyvenv.cfg"), errors="surrogateescape") as settings:
            for key, _, value in (line.partition("=") for line in settings):
                if key.strip() == "home":  # Python looks for its standard library beside this.
                    self._show_libraries(os.path.normpath(value.strip()))

    def _check(self, policy: Policy) -> None:
        for index, mount in enumerate(policy.mounts):
            for path in (*_RESERVED, *self.shown):
                if _overlap(mount.guest, path):
                    raise PolicyError(
                        f"mounts[{index}]: on the native tier {mount.guest} would collide with "
                        f"{path}. Mount at a path such as /data."
                    )
        for secret in policy.secrets:
            for path in (*self.shown.values(), *map(os.path.realpath, self.copied)):
                if secret.from_file and within(secret.from_file, path):
                    raise PolicyError(
                        f"secrets.{secret.name}: a native guest can read {path}, which holds "
                        f"{secret.from_file}. Move the file."
                    )


def _runtime_options(policy: Policy) -> dict[str, str]:
    # Java and Go ask the kernel what the machine has, and would size themselves beyond the limits.
    threads = max(min(made_up.processors(policy), policy.processes // _THREADS_A_PROCESSOR), 1)
    heap = f"-Xmx{policy.memory >> 21}m -XX:InitialRAMPercentage=0"
    return {
        "JAVA_TOOL_OPTIONS": f"{heap} -XX:ActiveProcessorCount={threads}",
        "GOMAXPROCS": str(threads),
        "CARGO_BUILD_JOBS": str(threads),
        "ASAN_OPTIONS": "detect_leaks=0",  # The search for leaks needs ptrace.
    }


def _is_python(path: str) -> bool:
    """Whoever made the venv chose this path, and the guest will be able to read it."""
    named = os.path.basename(path).startswith(_PYTHON_NAMES)
    if not (named and os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def _python_folders(lib: str) -> list[str]:
    names = os.listdir(lib) if os.path.isdir(lib) and os.access(lib, os.R_OK) else []
    return [os.path.join(lib, name) for name in names if name.startswith(_PYTHON_NAMES)]


def _overlap(first: str, second: str) -> bool:
    return within(first, second) or within(second, first)
