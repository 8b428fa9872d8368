"""One program of a batch."""

import difflib
import functools
import itertools
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fumehood._base.errors import quoted
from fumehood._base.units import format_size
from fumehood.batch.plan import Plan
from fumehood.sandbox import values, work
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.policy.limits import ALL_LIMITS, describe, read_limit
from fumehood.sandbox.policy.model import Policy
from fumehood.sandbox.snapshots.snapshot import state_of
from fumehood.sandbox.tiers.interface import LANGUAGES

# The rest of a request is the policy's environment.
LARGEST = work.LARGEST // 2
_OPTIONAL_KEYS = ("language", "inputs", "stdin", "timeout", "files", "limits")
# Under `limits`. As keys of a task, the other limits' names may well be the caller's own data.
_STRAY_LIMITS = ("memory", "cpu_time", "cpus", "disk")


class Task(NamedTuple):
    code: str
    language: str
    inputs: Mapping[str, object] | None = None
    stdin: str | bytes | None = None
    timeout: float | None = None
    files: Mapping[str, bytes] | None = None  # By path in the guest.
    limits: Mapping[str, float] | None = None  # Narrower than the policy's.


def read_task(given: object, plan: Plan) -> Task:
    """From code, or from a mapping that has it. Other keys are the caller's own business."""
    fields: Any = {"code": given} if isinstance(given, str) else given
    if not isinstance(fields, Mapping):
        raise SandboxError(f"a task is code or a mapping with `code`, not {type(given).__name__}")
    code, inputs, stdin = fields.get("code"), fields.get("inputs"), fields.get("stdin")
    if not isinstance(code, str):
        raise SandboxError("`code` is missing, or is not text")
    if not isinstance(inputs, Mapping | None) or not isinstance(stdin, str | bytes | None):
        raise SandboxError("`inputs` must be an object, and `stdin` must be text")
    program = work.Program(code, inputs)
    try:
        size = len(values.encode([code, program.inputs]))
        stdin = stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else stdin
    except (TypeError, ValueError) as error:
        raise SandboxError(f"an input cannot be sent: {error}") from None
    if size > LARGEST:
        raise SandboxError(f"the code and inputs are over the limit of {format_size(LARGEST)}")
    language = fields.get("language") or plan.language
    language = language.lower() if isinstance(language, str) else ""
    if language not in LANGUAGES[plan.tier]:
        raise SandboxError(f"`language` must be one of: {', '.join(LANGUAGES[plan.tier])}")
    if (plan.start or plan.setup is not None) and language != plan.language:
        raise SandboxError(f"`language` must be {plan.language}, like the state that it starts in")
    if language == "shell":
        work.as_shell_command(program)
    policy = plan.policy
    if limits := _limits(fields.get("limits"), policy):
        policy = policy._narrowed(limits)
        program.encode(policy, {}, 0)  # It raises if the task does not fit in its memory.
        if plan.start:
            state_of(plan.start).check_fits(policy)
    timeout = _timeout(fields.get("timeout"), policy) or limits.get("timeout")
    files = _files(fields.get("files"))
    return Task(code, language, program.inputs, stdin, timeout, files, limits)


def doubts(given: object) -> Iterator[str]:
    """A warning for each ignored key that was probably meant as one of ours."""
    if not isinstance(given, Mapping):
        return
    for key, value in itertools.islice(given.items(), 50):
        if key in _STRAY_LIMITS:
            yield f"the key {key!r} is ignored. To set that limit, put it under 'limits'."
        meant = _meant_by(key) if isinstance(key, str) and len(key) < 20 else None
        if meant == "inputs" and isinstance(value, str | bytes):
            meant = "stdin"
        if meant and meant not in given:
            yield f"the key {key!r} is ignored. Did you mean {meant!r}?"


@functools.lru_cache
def _meant_by(key: str) -> str | None:
    word = "language" if key.lower() == "lang" else key.lower()
    return next(iter(difflib.get_close_matches(word, _OPTIONAL_KEYS, 1, 0.75)), None)


def _timeout(given: object, policy: Policy) -> float | None:
    if given is None:
        return None
    seconds = read_limit("timeout", given)
    if seconds > policy.timeout:
        raise SandboxError(f"`timeout` is over the policy's {policy.timeout:g} s")
    return seconds


def _limits(given: object, policy: Policy) -> dict[str, Any]:
    at, limits = ARGUMENTS / "limits", {}
    for name, value in ({} if given is None else at.table(given, tuple(ALL_LIMITS))).items():
        limits[name] = read_limit(name, value, at)
        if limits[name] > (most := policy._limit(name)):
            raise (at / name).error(f"it is over the policy's {describe(name, most)}")
    return limits


def _files(given: object) -> dict[str, bytes]:
    if not isinstance(given, Mapping | None):
        raise SandboxError("`files` must be an object from paths to their contents")
    files = {}
    for name, content in (given or {}).items():
        path = posixpath.normpath(posixpath.join("/tmp", name)) if isinstance(name, str) else ""
        if not path.startswith("/tmp/") or not path.isprintable():
            raise SandboxError(f"`files`: {quoted(name)} is not the path of a file in /tmp")
        try:
            data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        except UnicodeError:
            data = None
        if not isinstance(data, bytes):
            raise SandboxError(f"`files`: the content of {quoted(name)} must be text or bytes")
        files[path] = data
    return files
