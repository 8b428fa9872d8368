"""A session's snapshots: taking one, going back to one, and forking from one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.snapshots.snapshot import keep

if TYPE_CHECKING:
    from fumehood.sandbox.api.session import Session
    from fumehood.sandbox.snapshots.memory import BeforeCopying
    from fumehood.sandbox.snapshots.snapshot import Ledger, Snapshot
    from fumehood.sandbox.supervisor.worker import Worker


def snapshot(
    session: Session, before_copying: BeforeCopying | None, ledger: Ledger | None
) -> Snapshot:
    with session._copying:
        session._take_turn()
        try:
            session._check_not_over()
            taken = keep(session._slot.capture(before_copying), ledger)
            session._recorder.record("snapshot", snapshot=taken._id, size=taken.size)
            return taken
        finally:
            session._end_turn()


def restore(session: Session, point: Snapshot) -> None:
    state = session._slot.state_in(point)
    session._take_turn()
    try:
        if session._closed:
            raise SandboxError("this sandbox is closed. Use Sandbox(policy, start=snapshot).")
        session._recorder.record("restore", snapshot=point._id)
        session._slot.move_to(state)
        session._ended = None
    finally:
        session._end_turn()


def fork(session: Session) -> Session:
    """Its worker raises its walls while a large memory is being copied for it."""
    if session.policy.review:
        raise SandboxError("a sandbox under review cannot fork: its changes are its own")
    early: list[Worker] = []
    try:
        twin = type(session)(
            session.policy,
            on_event=session._on_event,
            language=session.tier.language,
            snapshot=session.snapshot(lambda image: early.append(session._slot.worker_for(image))),
            for_client=session._for_client,
            start=lambda spec: early.pop() if early else session._slot.another_worker(spec),
        )
    finally:
        for unused in early:
            unused.close()
    twin.toolbox = session.toolbox
    return twin
