"""The keyword arguments of `Policy`, for type checkers. docs/policy.md describes each."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict


class Settings(TypedDict, total=False):
    timeout: float | str | None
    memory: int | str | None
    output: int | str | None
    value_size: int | str | None
    disk: int | str | None
    files: int | None
    processes: int | None
    tool_calls: int | None
    concurrent_calls: int | None
    approval_timeout: float | str | None
    tool_size: int | str | None
    requests: int | None
    request_size: int | str | None
    response_size: int | str | None
    cpu_time: float | str | None
    cpus: float | None
    recover: bool | None
    mounts: Sequence[object] | None
    workspace: str | os.PathLike[str] | None
    review: bool | None
    hide: Sequence[str | os.PathLike[str]] | None
    unprotect: Sequence[str | os.PathLike[str]] | None
    allow_hosts: Sequence[object] | None
    env: Mapping[str, str] | None
    secrets: Mapping[str, Mapping[str, object]] | None
    upstream_proxy: str | Mapping[str, object] | None
    tools: Sequence[object] | Mapping[str, object] | None
    packages: Sequence[str] | None
    venv: str | os.PathLike[str] | None
    allow_native: bool | None
    event_log: str | os.PathLike[str] | None
    unsafe_allow_missing_walls: bool | None
