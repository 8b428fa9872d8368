"""What all the tasks of a batch have in common, and the set-up that comes before them."""

import os
from typing import NamedTuple

from fumehood.sandbox.api.session import Session, language_for
from fumehood.sandbox.api.slot import VARIABLES_LOST
from fumehood.sandbox.broker.tools import Tools
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.result import Result
from fumehood.sandbox.snapshots import files
from fumehood.sandbox.snapshots.snapshot import Snapshot
from fumehood.sandbox.supervisor.reuse import check_reuse
from fumehood.sandbox.tiers.interface import make_tier
from fumehood.sandbox.work import Program

_LONGEST_COMPLAINT = 2000


class Plan(NamedTuple):
    policy: Policy
    tools: Tools | None = None
    language: str = "python"  # Of the set-up, and of a task that names none.
    tier: str = "wasm"
    setup: str | None = None  # A program whose variables and files every task begins with.
    start: Snapshot | None = None  # The state that every task begins in, the set-up's included.
    tmp: files.FolderImage | None = None  # In place of both: all that a shell set-up has left.
    reuse: int = 1  # How many tasks one worker may serve.


def make_plan(
    policy: Policy,
    tools: Tools | None,
    language: str,
    tier: str,
    setup: str | None,
    start: Snapshot | None = None,
    reuse: int = 1,
) -> Plan:
    """Runs the set-up, so that any error shows before the first task."""
    if setup is not None and start is not None:
        raise SandboxError("give `setup` or `start`, not both. Run the set-up before the snapshot.")
    check_reuse(reuse, tier)
    plan = Plan(policy, tools, language_for(language, start), tier, setup, start, reuse=reuse)
    if tier != "wasm" or plan.language == "shell":  # It raises for a wrong tier or language.
        make_tier(tier, policy, plan.language)
    if setup is None and start is None:
        return plan
    with Session(policy, tools=tools, language=plan.language, tier=tier, snapshot=start) as session:
        if setup is None:
            return plan
        if complaint := complaint_about(session.execute(Program(setup, want_value=False))):
            raise SandboxError(complaint)
        if tier == "wasm":
            return plan._replace(start=session.snapshot())
        if plan.language == "shell":
            return plan._replace(setup=None, tmp=_files_left_by(session))
        return plan  # A native interpreter cannot be copied, so each task runs the set-up again.


def _files_left_by(session: Session) -> files.FolderImage:
    session.tier.kill()  # Nothing may change them while they are copied.
    folder, policy = session.worker.open_tmp(), session.policy
    try:
        return files.capture(
            folder, files.FolderImage(), disk=policy.disk, files=policy.files, has_mounts=True
        )
    except OSError as error:
        raise SandboxError(f"cannot copy the set-up's files: {error.strerror}") from None
    finally:
        os.close(folder)


def complaint_about(setup: Result) -> str | None:
    if setup.ok:
        # With `recover` a session outlasts its interpreter, but what the set-up made does not.
        if setup.session_alive and not (setup.recovered or VARIABLES_LOST in (setup.reason or "")):
            return None
        return "the set-up program failed: it ended its interpreter, so its variables are lost"
    own_words = "" if setup.stopped_by else setup.stderr.strip()[-_LONGEST_COMPLAINT:]
    cause = "; ".join(filter(None, (own_words, setup.reason)))
    return f"the set-up program failed: {cause or f'it exited with status {setup.exit_code}'}"
