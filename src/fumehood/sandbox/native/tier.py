"""The supervisor's side of the native tier: what to ask the fork parent for."""

from __future__ import annotations

import os

from fumehood._base.errors import suggestion
from fumehood.sandbox.errors import PolicyError, SandboxError
from fumehood.sandbox.native import view
from fumehood.sandbox.walls import cgroups

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fumehood.sandbox.policy.hosts import HostRule
    from fumehood.sandbox.policy.model import Policy
    from fumehood.sandbox.process.frames import StartFailure

    Spec = dict[str, Any]

LANGUAGES = ("python", "shell")
# Keeps our groups apart from those of a supervisor in another PID namespace.
_GROUP_PREFIX = f"fumehood-{os.urandom(4).hex()}-"
_TUNNEL = "HTTPS passes the native tier's proxy as a TLS tunnel, which shows only its host and port"


def spec(policy: Policy, language: str) -> Spec:
    if language not in LANGUAGES:
        advice = suggestion(language, LANGUAGES)
        raise SandboxError(f"{language!r} is not a language of the native tier. {advice}")
    _refuse_unenforceable(policy)
    seen = view.View(policy)
    parents = cgroups.usable()
    if not parents and os.environ.get("FUMEHOOD_CGROUP"):
        raise SandboxError(
            "FUMEHOOD_CGROUP must name a writable version 2 cgroup, with memory and pids "
            "in its cgroup.subtree_control"
        )
    return {
        "entry": "fumehood.sandbox.native.holder",
        "native": True,
        "bubblewrap": bubblewrap(),
        **{name: getattr(seen, name) for name in ("shown", "links", "executor", "python")},
        "loader": seen.loader(),
        "environment": seen.environment(proxy_loopback=any(map(_loopback, policy.allow_hosts))),
        **{name: getattr(policy, name) for name in ("memory", "disk", "files", "processes")},
        "mounts": [(mount.host, mount.guest, mount.writable) for mount in policy.mounts],
        "unsafe": policy.unsafe_allow_missing_walls,
        # A worker's group is this path with its process id at the end.
        "cgroups": parents and cgroups.below(parents, _GROUP_PREFIX),
        "scratch": None,
        "without": (),
    }


def bubblewrap() -> str:
    for folder in (*os.get_exec_path(), "/usr/bin"):
        path = os.path.join(folder, "bwrap")
        if os.path.isabs(path) and os.access(path, os.X_OK):
            return path
    raise SandboxError("the native tier needs bubblewrap. Install it: apt install bubblewrap")


def recover(failed: Spec, failure: StartFailure) -> Spec | None:
    step, cause = failure.args
    if step == "namespaces":
        raise SandboxError(
            f"the native tier needs user namespaces, which are forbidden here ({cause}). "
            "The WebAssembly tier, `fumehood run`, works without them."
        )
    return failed | {"cgroups": None} if step == "cgroups" else None


def host_folders(started: Spec) -> list[str]:
    return [host for host, _, writable in started["mounts"] if writable]


def engine(language: str) -> dict[str, str]:
    return {"name": "bubblewrap", "version": _version(bubblewrap()), "kernel": os.uname().release}


_versions: dict[str, str] = {}


def _version(program: str) -> str:
    if program not in _versions:
        import subprocess

        answer = subprocess.run([program, "--version"], capture_output=True, text=True)
        _versions[program] = answer.stdout.strip().rpartition(" ")[2]
    return _versions[program]


def _loopback(rule: HostRule) -> bool:
    from fumehood.sandbox.policy.hosts import address

    found = address(rule.host)
    return found.is_loopback if found else rule.host == "localhost"


def _refuse_unenforceable(policy: Policy) -> None:
    for index, rule in enumerate(policy.allow_hosts):
        if rule.limited and rule.ports != (80,) and not _loopback(rule):
            raise PolicyError(
                f"allow_hosts[{index}]: methods and paths cannot be enforced for {rule}: "
                f"{_TUNNEL}. Remove them, or use the WebAssembly tier."
            )
    for secret in policy.secrets:
        if not all(map(_loopback, secret.hosts)):
            raise PolicyError(
                f"secrets.{secret.name}: it cannot be put into a request: {_TUNNEL}. "
                "Make the call in a tool, or use the WebAssembly tier."
            )
    if policy.packages and not policy.allow_native:
        raise PolicyError(
            "packages: these are for WebAssembly guests. Use venv on the native tier."
        )
