"""A backend that a user describes in a TOML file. docs/backends.md gives the format."""

import re
import secrets
import shlex
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fumehood._base.errors import FumehoodError, suggestion
from fumehood._base.files import parse_toml, read_text
from fumehood.backends.command import Command
from fumehood.backends.interface import Backend, Engine, Mount, Profile, Program, Spec
from fumehood.backends.process import ProcessSandbox, version_of
from fumehood.backends.tools import attempt

_LARGEST_FILE = 64 << 10
_SCHEMA = 1
# As in `--command`, ${name} and %{name} belong to some other program.
_NAME = re.compile(r"(?<![$%])\{name\}")
_MOUNTS = re.compile(r"(?<!\S)\{mounts\}(?!\S)")


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class _Profiles(_Table):
    default: str
    hardened: str | None = None


class _Mounts(_Table):
    read_only: str
    writable: str


class _Description(_Table):
    schema_version: int = Field(alias="schema")
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$")
    summary: str = Field(default="described in a file", max_length=200)
    language: Literal["python", "javascript"] = "python"
    engine: str | None = Field(default=None, max_length=200)
    version_command: str | None = None
    teardown: str | None = None
    profiles: _Profiles
    mounts: _Mounts | None = None


class Described(Backend):
    opaque = True

    def __init__(self, path: str) -> None:
        table = _lower_keys(parse_toml(read_text(path, limit=_LARGEST_FILE), path), path)
        try:
            self._file = file = _validate(table)
            self._templates: dict[Profile, str] = {"default": file.profiles.default}
            if file.profiles.hardened is not None:
                self._templates["hardened"] = file.profiles.hardened
            self._check_commands()
        except FumehoodError as error:
            raise FumehoodError(f"{path}: {error}") from None
        self.name, self.summary, self.language = file.name.lower(), file.summary, file.language
        self.profiles = tuple(self._templates)
        self.supports = self._command(Spec()).supports
        if file.mounts:
            self.supports |= {"mounts"}

    def missing(self) -> str | None:
        reasons = (self._command(Spec(profile)).missing() for profile in self.profiles)
        return next(filter(None, reasons), None)

    def engine(self) -> Engine:
        asked = self._file.version_command
        name = self._file.engine or self._command(Spec()).engine().name
        return Engine(name, version_of(*shlex.split(asked)) if asked else None)

    def create(self, spec: Spec) -> ProcessSandbox:
        name = f"fumehood-{secrets.token_hex(8)}"
        teardown = shlex.split(_NAME.sub(name, self._file.teardown or ""))
        return _Sandbox(self._command(spec, name).create(spec), teardown)

    def _command(self, spec: Spec, name: str = "fumehood") -> Command:
        template = _NAME.sub(name, self._templates.get(spec.profile, self._file.profiles.default))
        flags = shlex.join(word for mount in spec.mounts for word in self._mount_flags(mount))
        return Command(_MOUNTS.sub(lambda _: flags, template))

    def _mount_flags(self, mount: Mount) -> list[str]:
        if self._file.mounts is None:
            return []
        template = self._file.mounts.writable if mount.writable else self._file.mounts.read_only
        return [word.replace("{path}", mount.host) for word in shlex.split(template)]

    def _check_commands(self) -> None:
        file = self._file
        declared = set()
        for profile, template in self._templates.items():
            if bool(_MOUNTS.search(template)) != bool(file.mounts):
                raise FumehoodError(
                    f"profiles.{profile}: the word {{mounts}} and the table [mounts] go together"
                )
            try:
                declared.add(self._command(Spec(profile)).supports)
            except FumehoodError as error:
                raise FumehoodError(f"profiles.{profile}: {error}") from None
        if len(declared) > 1:
            raise FumehoodError("both profiles must use the placeholders of the same limits")
        _check_words("version_command", file.version_command, may_use=())
        _check_words("teardown", file.teardown, may_use=("name",))
        for key, flags in file.mounts or ():
            _check_words(f"mounts.{key}", flags, may_use=("path",))
            if "{path}" not in flags:
                raise FumehoodError(f"mounts.{key} must say where the folder goes, with {{path}}")


class _Sandbox(ProcessSandbox):
    def __init__(self, command: ProcessSandbox, teardown: list[str]) -> None:
        super().__init__(command.spec)
        self._command = command
        self._teardown = teardown

    def command_line(self, program: Program) -> list[str]:
        return self._command.command_line(program)

    def close(self) -> None:
        # Its status is ignored, as the sandbox may have removed itself. The probes see what stays.
        if self._teardown and self._children:
            attempt(*self._teardown)


def _lower_keys(table: dict[str, Any], path: str, depth: int = 2) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        plain = key.lower().replace("-", "_")
        if plain in lowered:
            raise FumehoodError(f"{path}: the key {plain} is given twice")
        nested = isinstance(value, dict) and depth > 1
        lowered[plain] = _lower_keys(value, path, depth - 1) if nested else value
    if isinstance(lowered.get("language"), str):
        lowered["language"] = lowered["language"].lower()
    return lowered


def _validate(table: dict[str, Any]) -> _Description:
    schema = table.get("schema")
    if type(schema) is not int or schema < _SCHEMA:
        raise FumehoodError(f"a backend file needs the line `schema = {_SCHEMA}`")
    if schema > _SCHEMA:
        raise FumehoodError(f"its schema is newer than {_SCHEMA}, which we read. Upgrade fumehood.")
    try:
        return _Description.model_validate(table)
    except ValidationError as invalid:
        # A mistyped key also makes one go missing, and is the better thing to report.
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    *parents, key = map(str, error["loc"])
    place = ".".join([*parents, key])
    if error["type"] == "extra_forbidden":
        tables: dict[str, type[_Table]] = {"profiles": _Profiles, "mounts": _Mounts}
        fields = (tables[parents[0]] if parents else _Description).model_fields
        known = [field.alias or name for name, field in fields.items()]
        raise FumehoodError(f"{place} is not a key. {suggestion(key, known)}")
    plainly = {
        "missing": "is missing",
        "model_type": "must be a table",
        "string_type": "must be a string",
        "string_pattern_mismatch": "must be 1 to 40 letters, digits, dots, hyphens or underscores",
    }
    raise FumehoodError(f"{place} {plainly.get(error['type'], 'is wrong: ' + error['msg'])}")


def _check_words(key: str, template: str | None, *, may_use: tuple[str, ...]) -> None:
    if template is None:
        return
    try:
        words = shlex.split(template)
    except ValueError as error:
        raise FumehoodError(f"{key}: cannot split it into words: {error}") from None
    if not words or "\0" in template:
        raise FumehoodError(f"{key} is empty or holds a NUL character")
    for placeholder in re.findall(r"(?<![$%])\{([a-z_]+)\}", template):
        if placeholder not in may_use:
            raise FumehoodError(f"{key} cannot use {{{placeholder}}}")
