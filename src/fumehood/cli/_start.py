"""Starts the one sandbox of `fumehood run` or `exec`."""

from __future__ import annotations

from fumehood.sandbox.process.worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.session import Sandbox


def start_sandbox(policy: Policy, tier: str, language: str) -> Sandbox:
    """The worker is asked for first, and raises its walls while the supervisor is imported."""
    module = __import__(f"fumehood.sandbox.{tier}.tier", fromlist=["spec"])
    worker = Worker(module.spec(policy, language))
    from fumehood.sandbox.session import Sandbox

    return Sandbox(policy, language=language, tier=tier, _start=lambda _: worker)
