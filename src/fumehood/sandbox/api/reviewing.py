"""A session's access to its workspace, once its guest has worked there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.workspace.review import Review

if TYPE_CHECKING:
    from fumehood.sandbox.api.session import Session


def settle(session: Session) -> str:
    """End the guest, so that no file changes any more, and return the workspace's last notices."""
    workspace = session._slot.workspace
    assert workspace
    session.end("its workspace is being settled")
    session.tier.kill()
    workspace.settle()
    notices: str = session._vault.for_caller().scrub_data(workspace.take_notices())
    return notices


@contextmanager
def review_of(session: Session, *, still: bool = False) -> Iterator[Review]:
    """Between runs. With `still` no job may be running, or it could change what was checked."""
    review = session._slot.workspace
    if not isinstance(review, Review):
        raise SandboxError("changes are held back only with workspace and review in the policy")
    session._take_turn()
    try:
        if session._closed:
            raise SandboxError("this sandbox is closed, and its changes are gone")
        if still and session.tier.has_jobs and session.worker.alive:
            raise SandboxError("a job is still running, and could change the files. Kill it first.")
        with review.lock:
            yield review
    finally:
        session._end_turn()
