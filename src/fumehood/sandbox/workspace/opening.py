"""Makes the workspace that a policy asks for."""

import atexit

from fumehood._base import proc
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.workspace import store
from fumehood.sandbox.workspace.interface import Workspace, failure


def open_workspace(policy: Policy) -> Workspace:
    assert policy.workspace
    _check_umask()
    try:
        notices = store.clear_up(policy.workspace)
    except OSError as error:
        raise failure("clear up after an earlier review", error) from None
    if policy.review:
        from fumehood.sandbox.workspace.review import Review

        workspace: Workspace = Review(policy)
    else:
        from fumehood.sandbox.workspace.live import LiveWorkspace

        workspace = LiveWorkspace(policy)
    atexit.register(workspace.close)  # A sandbox that nobody closes would leave its files.
    workspace.notices += notices
    return workspace


def _check_umask() -> None:
    """`os.umask` reads it only by setting it, which the caller's other threads would feel."""
    for line in proc.read("/proc/self/status").splitlines():
        if line.startswith("Umask:") and (mask := int(line.split()[1], 8)) & 0o700:
            raise SandboxError(
                f"with umask {mask:03o} you could not use what is made in the workspace. "
                f"Run `umask {mask & 0o077:03o}` first, which keeps files as private."
            )
