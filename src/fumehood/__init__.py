"""Measures what a code sandbox really contains, and is a sandbox that passes.

The Python API is the names in `__all__`, and `map`, which `import *` leaves out so as not to hide
the built-in. A module that the docs do not name is private.
"""

__version__ = "0.1.0"
__all__ = [
    "AsyncJob",
    "AsyncSandbox",
    "FileError",
    "FumehoodError",
    "Job",
    "Policy",
    "PolicyError",
    "Pool",
    "Result",
    "Sandbox",
    "SandboxError",
    "Snapshot",
    "run",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood._base.errors import FumehoodError
    from fumehood.batch.flow import map as map
    from fumehood.sandbox.api.aio import AsyncSandbox
    from fumehood.sandbox.api.aio_jobs import AsyncJob
    from fumehood.sandbox.api.jobs import Job
    from fumehood.sandbox.api.pool import Pool
    from fumehood.sandbox.api.sandbox import Sandbox, run
    from fumehood.sandbox.errors import FileError, PolicyError, SandboxError
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.result import Result
    from fumehood.sandbox.snapshots.snapshot import Snapshot
else:
    # Each name is imported at its first use, so that a command pays only for what it needs.
    _MODULES = {
        "AsyncJob": "sandbox.api.aio_jobs",
        "AsyncSandbox": "sandbox.api.aio",
        "FileError": "sandbox.errors",
        "FumehoodError": "_base.errors",
        "Job": "sandbox.api.jobs",
        "Policy": "sandbox.policy.model",
        "PolicyError": "sandbox.errors",
        "Pool": "sandbox.api.pool",
        "Result": "sandbox.result",
        "Sandbox": "sandbox.api.sandbox",
        "SandboxError": "sandbox.errors",
        "Snapshot": "sandbox.snapshots.snapshot",
        "map": "batch.flow",
        "run": "sandbox.api.sandbox",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'fumehood' has no attribute {name!r}")
        try:
            return getattr(__import__(f"fumehood.{_MODULES[name]}", fromlist=[name]), name)
        except (ImportError, AttributeError):
            from fumehood.sandbox.errors import require_linux

            require_linux()  # Windows has no `fcntl` or `select.poll`. Say what it really lacks.
            raise

    def __dir__():
        return list(_MODULES)
