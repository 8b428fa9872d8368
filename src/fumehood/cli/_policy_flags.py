"""The flags that make a policy, for every command that runs guests."""

from __future__ import annotations

from fumehood._base.startup import TYPE_CHECKING, read_plain_flags
from fumehood.sandbox.errors import PolicyError

if TYPE_CHECKING:
    from argparse import ArgumentParser
    from typing import Any

    from fumehood.sandbox.policy.model import Policy

# By flag: what it takes, and its help.
_SINGLE = {
    "--policy": ("FILE", "a TOML policy; the flags below change its limits and add to its lists"),
    "--timeout": ("SECONDS", "wall time, such as 5 or 500ms (default 30s)"),
    "--cpu-time": ("SECONDS", "processor time, such as 2 or 500ms (default: no limit of its own)"),
    "--cpus": ("N", "on the native tier, how many processors it may keep busy, such as 1 or 0.5"),
    "--memory": ("SIZE", "memory, such as 512M (default 256M)"),
    "--max-output": ("SIZE", "standard output and error together (default 16M)"),
    "--disk": ("SIZE", "bytes in files (default 64M)"),
    "--files": ("N", "files and folders (default 4096)"),
    "--processes": ("N", "on the native tier, processes and threads (default 64)"),
    "--venv": ("DIR", "on the native tier, a virtual environment to show read-only"),
    "--event-log": ("FILE", "append a hash-chained record of each run and decision"),
}
_REPEATED = {
    "--mount": ("HOST:GUEST[:rw]", "show a host folder to the guest, read-only unless :rw"),
    "--allow-host": ("HOST[:PORT]", "allow HTTP and HTTPS to a host"),
    "--package": ("NAME", "let the guest import a package from `fumehood install`"),
    "--env": ("K=V", "set an environment variable in the guest"),
}
_KEYS = {"timeout": "timeout", "memory": "memory", "max_output": "output", "disk": "disk"}
_KEYS |= {"cpu_time": "cpu_time", "cpus": "cpus", "files": "files", "processes": "processes"}


def add_policy_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("policy")
    for flag, (metavar, text) in _SINGLE.items():
        group.add_argument(flag, metavar=metavar, help=text)
    for flag, (metavar, text) in _REPEATED.items():
        group.add_argument(flag, metavar=metavar, help=f"{text} (repeatable)", action="append")
    group.add_argument(
        "--unsafe-allow-missing-walls",
        action="store_true",
        help="run even where the kernel has no seccomp or Landlock",
    )


def read_plain(argv: list[str], own: dict[str, str]) -> dict[str, Any] | None:
    """The policy's flags and the command's `own`, as `startup.read_plain_flags` reads them."""
    names = {flag: flag[2:].replace("-", "_") for flag in (*_SINGLE, *_REPEATED)}
    flags = read_plain_flags(argv, names | {flag: [names[flag]] for flag in _REPEATED} | own)
    return flags and dict.fromkeys(own.values()) | flags


def policy_from(flags: dict[str, Any]) -> Policy:
    """`flags` is `vars()` of the parsed arguments. Those not given may be left out."""
    from fumehood.sandbox.policy.model import Policy

    policy = Policy.load(flags["policy"]) if flags.get("policy") is not None else Policy()
    changes: dict[str, Any] = {key: flags.get(flag) for flag, key in _KEYS.items()}
    changes |= {key: flags.get(key) for key in ("event_log", "venv")}
    changes["unsafe_allow_missing_walls"] = flags.get("unsafe_allow_missing_walls") or None
    if mounts := flags.get("mount"):
        changes["mounts"] = [*policy.mounts, *mounts]
    changes |= {"workspace": flags.get("workspace"), "review": flags.get("review") or None}
    for key in ("hide", "unprotect"):
        if paths := flags.get(key):
            changes[key] = [*getattr(policy, key), *paths]
    if hosts := flags.get("allow_host"):
        changes["allow_hosts"] = [*policy.allow_hosts, *hosts]
    if packages := flags.get("package"):
        changes["packages"] = [*policy.packages, *packages]
    if pairs := flags.get("env"):
        changes["env"] = policy.env | dict(map(_split_variable, pairs))
    return policy.replace(**changes)


def _split_variable(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise PolicyError(f'--env takes NAME=VALUE. To pass yours on: --env {name}="${name}"')
    return name, value
