"""`Policy`: reads every key, then checks the rules against each other."""

from __future__ import annotations

import os

from fumehood._base.startup import TYPE_CHECKING, Record
from fumehood._base.tables import KeyPath, one_spelling
from fumehood.sandbox.errors import PolicyError
from fumehood.sandbox.policy import ARGUMENTS
from fumehood.sandbox.policy.limits import ALL_LIMITS, UNSET, WORKSPACE_DEFAULTS, read_limit
from fumehood.sandbox.policy.mounts import Mount, read_mounts, within

if TYPE_CHECKING:
    from typing import Any, Unpack

    from fumehood.sandbox.policy.hosts import HostRule
    from fumehood.sandbox.policy.secrets import SecretRule
    from fumehood.sandbox.policy.settings import Settings
    from fumehood.sandbox.policy.tools import ToolRule
    from fumehood.sandbox.policy.upstream import UpstreamProxy

SCHEMA = 1
WORKSPACE_KEYS = ("workspace", "review", "hide", "unprotect")
KEYS = (
    *ALL_LIMITS,
    *("mounts", "allow_hosts", "env", "secrets", "tools", "packages", "venv", "event_log"),
    *("recover", "allow_native", "unsafe_allow_missing_walls", "upstream_proxy"),
    *WORKSPACE_KEYS,
)
_NARROWED_LISTS = ("mounts", "allow_hosts", "tools", "packages")
# Room for the JSON around a payload.
_ENVELOPE = 1 << 16


class Policy(Record):
    """What a guest may do. Anything that it does not grant is denied, and every limit is finite.

    It takes the keys of a policy file as keyword arguments, and cannot be changed afterwards.
    Raises `PolicyError` for an unknown key, or a rule that cannot take effect.
    """

    timeout: float
    memory: int
    output: int
    value_size: int
    disk: int
    files: int
    processes: int
    tool_calls: int
    concurrent_calls: int
    approval_timeout: float
    tool_size: int
    requests: int
    request_size: int
    response_size: int
    cpu_time: float | None
    cpus: float | None
    recover: bool
    mounts: tuple[Mount, ...]
    workspace: str | None
    review: bool
    hide: tuple[str, ...]
    unprotect: tuple[str, ...]
    allow_hosts: tuple[HostRule, ...]
    secrets: tuple[SecretRule, ...]
    upstream_proxy: UpstreamProxy | None
    tools: tuple[ToolRule, ...] | None
    packages: tuple[str, ...]
    venv: str | None
    event_log: str | None
    allow_native: bool
    unsafe_allow_missing_walls: bool
    _env: dict[str, str]
    _file: str | None
    _user: str | None = None  # The daemon's user whose ceiling this is. Events name them.
    _defaulted: frozenset[str]  # The limits that nobody set, and whose default a workspace changes.

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._fill(settings, ARGUMENTS, None)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        """Read a TOML file. Its relative paths start from the folder that holds it."""
        from fumehood._base.files import read_text
        from fumehood._base.toml import parse_toml

        path = os.fspath(path)
        settings, top = parse_toml(ARGUMENTS.parse(read_text, path), path, PolicyError)
        top.pop_version(settings, SCHEMA)
        policy = cls.__new__(cls)
        policy._fill(settings, top, os.path.abspath(one_spelling(path)))
        return policy

    def replace(self, **settings: Unpack[Settings]) -> Policy:
        """A copy with these keys set anew, and checked again as a whole."""
        policy = Policy.__new__(Policy)
        changes = ARGUMENTS.table(settings, KEYS)
        kept = {key: getattr(self, key) for key in KEYS if key not in self._defaulted}
        policy._fill(kept | changes, ARGUMENTS, self._file)
        return policy

    def __eq__(self, other: object) -> bool:
        """A limit that is set to its default equals one that is left alone."""
        alike = {"_defaulted": None}
        return isinstance(other, Policy) and vars(self) | alike == vars(other) | alike

    def _narrowed(self, changes: dict[str, Any]) -> Policy:
        """A copy with `changes`, each of which is checked to grant no more than this policy.

        Unlike `replace`, it looks up no path, and keeps a rule that can no longer take effect:
        a secret must still be scrubbed from output when its host has been given up.
        """
        fields = vars(self) | {"_defaulted": self._defaulted - changes.keys()}
        for key, value in changes.items():
            at = ARGUMENTS / key
            if key == "env":
                fields["_env"] = _read_env(value, at)
                continue
            if key == "recover":  # It grants the guest nothing.
                fields[key] = at.flag(value)
                continue
            if key in WORKSPACE_KEYS:
                from fumehood.sandbox.policy.workspace import is_no_wider

                fields[key], granted = value, is_no_wider(self, key, value)
            elif key in ALL_LIMITS:
                amount = read_limit(key, value)
                fields[key], granted = _if_set(amount), amount <= self._limit(key)
            else:
                fields[key] = tuple(each for _, each in at.items(value))
                granted = key in _NARROWED_LISTS and all(
                    self._grants(key, each) for each in fields[key]
                )
            if not granted:
                raise at.error("it grants more than the policy that it narrows")
        if not fields["workspace"]:
            fields.update(review=False, hide=(), unprotect=())
            if self.hide:
                from fumehood.sandbox.policy.workspace import may_hide_in_venv

                if may_hide_in_venv(self):  # Nothing would cover those files any more.
                    fields["venv"] = None
        policy = Policy.__new__(Policy)
        vars(policy).update(fields)
        policy._check_secrets(ARGUMENTS)
        return policy

    def _for_user(self, name: str, *, allow_native: bool) -> Policy:
        policy = Policy.__new__(Policy)
        vars(policy).update(vars(self), _user=name, allow_native=self.allow_native and allow_native)
        return policy

    def _limit(self, name: str) -> float:
        """A limit as a number, which is infinite for one that is not set."""
        amount: float | None = getattr(self, name)
        return UNSET if amount is None else amount

    def _grants(self, key: str, rule: Any) -> bool:
        if key == "mounts":
            return rule in self.mounts or Mount(**vars(rule) | {"writable": True}) in self.mounts
        if key == "allow_hosts":
            return any(own.includes(rule) for own in self.allow_hosts)
        if key == "tools":
            # With no allowlist the caller may bring tools, but may not name code of the host's.
            return rule.function is None if self.tools is None else rule in self.tools
        return rule in self.packages

    @property
    def env(self) -> dict[str, str]:
        return dict(self._env)

    @property
    def _reads_requests(self) -> bool:
        """Whether some rule cannot be held by looking at a host and a port alone."""
        rules = self.allow_hosts
        return bool(rules and (self.secrets or any(rule.limited for rule in rules)))

    @property
    def _largest_question(self) -> int:
        """The most bytes that a sound worker sends in one message."""
        return _ENVELOPE + max(self.value_size, self.tool_size, self.request_size * 4 // 3)

    @property
    def _largest_answer(self) -> int:
        """The most bytes that we send to a worker in one reply."""
        response = self.response_size * 4 // 3 if self.allow_hosts else 0
        return max(self._largest_question, _ENVELOPE + response)

    def _summary(self) -> dict[str, Any]:
        """The policy as JSON data, without the value of any secret or environment variable."""
        summary: dict[str, Any] = _plain(self)
        return summary | {"env": sorted(self._env)}

    def _fill(self, settings: object, top: KeyPath, file: str | None) -> None:
        given = top.table(settings, KEYS)
        fields = vars(self)
        fields["_defaulted"] = frozenset(WORKSPACE_DEFAULTS.keys() - given.keys())
        fields.update(workspace=None, review=False, hide=(), unprotect=())
        if "workspace" in given or any(map(given.get, WORKSPACE_KEYS)):
            from fumehood.sandbox.policy.workspace import read_workspace

            fields.update(read_workspace(given, top))
            given = WORKSPACE_DEFAULTS | given
        fields.update({key: _if_set(read_limit(key, given.get(key), top)) for key in ALL_LIMITS})
        fields.update(allow_hosts=(), secrets=(), tools=None, packages=(), _file=file)
        fields["mounts"] = read_mounts(given.get("mounts", ()), top / "mounts")
        fields["_env"] = _read_env(given.get("env", {}), top / "env")
        for key in ("recover", "allow_native", "unsafe_allow_missing_walls"):
            fields[key] = (top / key).flag(given.get(key, False))
        for key in ("event_log", "venv"):
            fields[key] = (top / key).path(given[key]) if key in given else None
        if self.venv and not os.path.isfile(os.path.join(self.venv, "pyvenv.cfg")):
            raise (top / "venv").error(
                f"{self.venv} is not a virtual environment. Make one with `python3 -m venv`."
            )
        if self.event_log:
            _check_log(self.event_log, top / "event_log")
        # Most runs use none of the rest, and these modules are slow to import.
        if given.get("allow_hosts", ()) != ():
            from fumehood.sandbox.policy.hosts import read_hosts

            fields["allow_hosts"] = read_hosts(given["allow_hosts"], top / "allow_hosts")
        if given.get("secrets", ()) != ():
            from fumehood.sandbox.policy.secrets import read_secrets

            fields["secrets"] = read_secrets(given["secrets"], top / "secrets", self.allow_hosts)
        fields["upstream_proxy"] = None
        if "upstream_proxy" in given:
            from fumehood.sandbox.policy.upstream import read_upstream_proxy

            proxy = read_upstream_proxy(given["upstream_proxy"], top / "upstream_proxy")
            fields["upstream_proxy"] = proxy
        if "tools" in given:
            from fumehood.sandbox.policy.tools import read_tools

            fields["tools"] = read_tools(given["tools"], top / "tools")
        if given.get("packages", ()) != ():
            from fumehood.sandbox.policy.packages import read_packages

            fields["packages"] = read_packages(given["packages"], top / "packages")
        self._check_budgets(top)
        self._check_secrets(top)
        if self.workspace:
            from fumehood.sandbox.policy.workspace import check_workspace

            check_workspace(self, top)
        if any(mount.writable for mount in self.mounts):
            from fumehood.sandbox.policy.trusted import check_mounts

            check_mounts(self, top)

    def _check_budgets(self, top: KeyPath) -> None:
        for rules, budget in (("allow_hosts", "requests"), ("tools", "tool_calls")):
            if getattr(self, rules) and not getattr(self, budget):
                raise (top / budget).error(f"with 0, {rules} cannot take effect. Raise it.")
        for rule in self.tools or ():
            if (rule.max_calls or 0) > self.tool_calls:
                raise (top / "tools" / rule.name / "max_calls").error(
                    f"it cannot take effect above tool_calls = {self.tool_calls}. Raise that too."
                )

    def _check_secrets(self, top: KeyPath) -> None:
        for secret in self.secrets:
            at = top / "secrets" / secret.name
            if secret.name in self._env:
                raise at.error("env sets the same name. Remove it there.")
            for mount in self.mounts:
                if secret.from_file and within(secret.from_file, mount.host):
                    raise at.error(
                        f"the guest could read {secret.from_file} through the mount at "
                        f"{mount.guest}. Move the file."
                    )


def _if_set(amount: float) -> float | None:
    return None if amount == UNSET else amount


def _check_log(path: str, at: KeyPath) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise at.error(f"{path} is not a regular file. Name one, such as events.jsonl.")
    if not os.path.isdir(os.path.dirname(path)):
        raise at.error(f"there is no folder {os.path.dirname(path)}. Create it.")


def _read_env(value: object, at: KeyPath) -> dict[str, str]:
    env = {}
    for name, each in at.names(value).items():
        if not name or "=" in name or not name.isprintable():
            raise (at / name).error("not a name that an environment variable can have")
        # In TOML a key belongs to the table above it, so this limit would silently not apply.
        if at.folder and name in KEYS:
            raise (at / name).error("this is a key of the policy. Move it above [env].")
        if isinstance(each, float) or (isinstance(each, int) and abs(each) < 1 << 1024):
            each = str(each).lower()
        env[name] = (at / name).text(each, empty=True)
    return env


def _plain(value: object) -> Any:
    if isinstance(value, Record):
        return {name: _plain(each) for name, each in vars(value).items() if name[0] != "_"}
    return [_plain(each) for each in value] if isinstance(value, tuple) else value
