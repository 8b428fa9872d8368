"""Makes the workspace that a policy asks for."""

import atexit

from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.workspace import store
from fumehood.sandbox.workspace.interface import Workspace, failure


def open_workspace(policy: Policy) -> Workspace:
    assert policy.workspace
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
