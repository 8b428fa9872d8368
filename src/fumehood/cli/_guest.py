"""What `fumehood run` and `exec` share: starting one sandbox, and showing its output and result."""

from __future__ import annotations

import os
import select

from fumehood._base.errors import FumehoodError
from fumehood._base.startup import TYPE_CHECKING
from fumehood._base.terminal import neutralise
from fumehood.sandbox.supervisor.launcher import launcher

if TYPE_CHECKING:
    from typing import Any

    from fumehood.sandbox.api.session import Session
    from fumehood.sandbox.result import Result

_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def start_session(flags: dict[str, Any], tier: str, language: str, *, fresh: bool) -> Session:
    """`fresh` says that this process has only just started, and will end with the run.

    Each step is begun before the next one's imports, so that the two overlap.
    """
    launcher.start(by_fork=fresh)  # Before the policy is read, so that a fork holds none of it.
    from fumehood.cli._policy_flags import policy_from
    from fumehood.sandbox.supervisor.worker import Worker
    from fumehood.sandbox.tiers.interface import make_tier

    if flags.get("policy") and tier == "wasm":  # A TOML parser takes as long to load as a guest.
        launcher.preload(make_tier(tier, policy_from({}), language).spec)
    policy = policy_from(flags)
    if launcher.forked and (policy.secrets or policy.tools):
        launcher.stop()  # Their keys may be in our environment. The next is a fresh interpreter.
    # A workspace's part of the spec is known only to its session.
    early = None if policy.workspace else Worker(make_tier(tier, policy, language).spec)
    import fumehood.sandbox.work  # noqa: F401
    from fumehood.sandbox.api.session import Session

    return Session(policy, language=language, tier=tier, start=lambda spec: early or Worker(spec))


def relay(stream: str, data: bytes) -> None:
    """Pass output on byte for byte, except to a terminal, which must not obey the guest."""
    if os.isatty(_DESCRIPTORS[stream]):
        data = neutralise(data.decode(errors="backslashreplace")).encode()
    write_all(stream, data)


def write_all(stream: str, data: bytes) -> None:
    descriptor, left = _DESCRIPTORS[stream], memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:  # Whoever started us left it non-blocking.
            select.select([], [descriptor], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise FumehoodError(f"cannot write to {stream}: {error.strerror}") from None


def conclude(result: Result, *, as_json: bool) -> int:
    """Say how the run ended, and return the exit status."""
    if as_json:
        import json

        relay("stdout", json.dumps(result.to_dict()).encode() + b"\n")
    elif result.reason:
        relay("stderr", f"fumehood: {neutralise(result.reason, one_line=True)}\n".encode())
    return result.exit_code
