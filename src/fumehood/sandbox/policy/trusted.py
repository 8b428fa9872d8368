"""Refuses a writable mount that holds a file which the host later runs or believes.

A guest that could change such a file would not need to break any wall.
"""

from __future__ import annotations

import os
import sys

from fumehood._base.cache import cache_path
from fumehood._base.startup import IMPORT_ROOT, TYPE_CHECKING
from fumehood.sandbox.policy.mounts import Mount, guard, within

if TYPE_CHECKING:
    from fumehood._base.tables import KeyPath
    from fumehood.sandbox.policy.model import Policy

# We import these only when a run needs them, so `sys.modules` may not list them yet.
_LOADED_LATE = ("wasmtime", "re2", "h11", "cryptography", "_cffi_backend")


def check_mounts(policy: Policy, top: KeyPath) -> None:
    for path, what in trusted_paths(policy):
        guard(policy.mounts, path, what, top)
    for index, mount in enumerate(policy.mounts):
        if mount.writable and (folder := _imports_from(mount)):
            raise (top / "mounts" / index).error(
                f"a guest that can write to {mount.host} could plant a module that this program "
                f"imports, since {folder} is on its sys.path. Mount a subfolder, such as ./out."
            )


def trusted_paths(policy: Policy) -> list[tuple[str, str]]:
    """Each with what it is, as in "the event log"."""
    package = os.path.join(IMPORT_ROOT, "fumehood")
    libraries = [path for path in _import_path() if path.endswith("-packages")]
    installation = (package, sys.executable, os.path.dirname(os.__file__), *libraries)
    files = (rule.function.rpartition(":")[0] for rule in policy.tools or () if rule.function)
    found = [
        (cache_path(), "the compile cache"),
        *((path, "fumehood's installation") for path in installation),
        *((path, "a tool's code") for path in files if path.endswith(".py")),
        (policy._file, "the policy file"),
        (policy.event_log, "the event log"),
        (policy.venv, "the virtual environment"),
    ]
    if policy.allow_hosts:  # With a certificate of the guest's own there, a secret could go astray.
        roots = (os.environ.get(name, "").split(":") for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"))
        found += [(path, "the certificates that HTTPS trusts") for each in roots for path in each]
    return [(path, what) for path, what in found if path]


def _imports_from(mount: Mount) -> str | None:
    """An entry of `sys.path` through which a file in the mount would run on the host."""
    parent, name = os.path.split(mount.host)
    # With an `__init__.py`, a folder named `json` takes the place of that module.
    is_module = names_a_module(name)
    for folder in map(os.path.realpath, _import_path()):
        if within(folder, mount.host) or (is_module and folder == parent):
            return folder
    return None


def names_a_module(name: str) -> bool:
    return name in sys.stdlib_module_names or name in sys.modules or name in _LOADED_LATE


def _import_path() -> list[str]:
    return [path for path in sys.path if isinstance(path, str)]
