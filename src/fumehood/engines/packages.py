"""The distribution package of an engine on this machine, and what its changelog says it fixed."""

import datetime
import email.utils
import gzip
import os
import re
import subprocess
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from fumehood.engines.catalog import Engine

_LONGEST_CHANGELOG = 4 << 20
_DEBIAN_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*(:[a-z0-9-]+)?")  # With its architecture.
_DEBIAN_ENTRY = re.compile(r"^\S+ \((?P<version>[^)\s]+)\) ", re.MULTILINE)
_DEBIAN_DATE = re.compile(r"^ -- .*>  (.+)$", re.MULTILINE)
_RPM_ENTRY = re.compile(r"^\* \w{3} (?P<date>\w{3} +\d+ \d{4}) .* (?P<version>\S+)$", re.MULTILINE)
# A changelog also names an advisory to say that it is still open.
_DOUBT = re.compile(
    r"\b(revert\w*|drop\w*|disabl\w*|remov\w*)\b[^.]{0,60}\b(fix|patch|backport)|\brevert"
    r"|(\bnot|n't|\bnever)\s+(yet\s+|been\s+|fully\s+)*(fix|patch|address|appl|backport)"
    r"|\b(unfixed|incomplete|partial\w*|postponed?|todo|no fix|still (open|vulnerable|affected))\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Entry:
    version: str
    date: datetime.date | None
    text: str

    def claims_fix(self, ids: frozenset[str]) -> bool | None:
        """True if it says that it fixes the advisory, False if doubtful, None if silent."""
        named = re.compile(rf"\b({'|'.join(map(re.escape, ids))})\b", re.IGNORECASE)
        items = [item for item in re.split(r"\n {0,2}[*-] ", self.text) if named.search(item)]
        return not any(_DOUBT.search(item) for item in items) if items else None


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    changelog: tuple[Entry, ...]
    """Newest first. Empty where the system leaves documentation out."""

    def at(self, version: str) -> "Package | None":
        """This package as it was at `version`, spelt in full or as its binary prints it."""
        wanted = _without_epoch(version)
        own = _without_epoch(self.version)
        if wanted in (own, own.rpartition("-")[0]):
            return self
        for place, entry in enumerate(self.changelog):
            if _without_epoch(entry.version) == wanted:
                return Package(self.name, entry.version, self.changelog[place:])
        return None


def package_owning(path: str) -> Package | None:
    """The installed package that owns the file at `path`."""
    real = os.path.realpath(path)
    # Where /bin and /sbin are links into /usr, dpkg may have recorded either spelling.
    for spelling in (real, real.removeprefix("/usr")):
        for line in _ask("dpkg-query", "--search", spelling).splitlines():
            name, _, owned = line.partition(": ")
            if owned == spelling and _DEBIAN_NAME.fullmatch(name):
                return _debian_package(name)
    return _rpm_package("--file", real)


def installed_package(engine: Engine) -> Package | None:
    """The installed package that has one of the engine's names."""
    for name in engine.names:
        if package := _debian_package(name) or _rpm_package(name):
            return package
    return None


def parse_changelog(text: str) -> tuple[Entry, ...]:
    """The entries of a Debian changelog, or of the output of `rpm --changelog`."""
    return tuple(_debian_entries(text)) or tuple(_rpm_entries(text))


def _debian_package(name: str) -> Package | None:
    answer = _ask("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}\n", name)
    status, _, version = answer.partition("\n")[0].partition(" ")
    if status != "installed":
        return None
    name = name.partition(":")[0]
    try:
        with gzip.open(f"/usr/share/doc/{name}/changelog.Debian.gz") as file:
            text = file.read(_LONGEST_CHANGELOG).decode(errors="replace")
    except (OSError, EOFError, zlib.error):
        text = ""
    return Package(name, version, parse_changelog(text))


def _rpm_package(*selector: str) -> Package | None:
    answer = _ask("rpm", "--query", "--queryformat", "%{NAME} %{VERSION}-%{RELEASE}\n", *selector)
    if not answer:
        return None
    name, _, version = answer.partition("\n")[0].partition(" ")
    return Package(name, version, parse_changelog(_ask("rpm", "--query", "--changelog", *selector)))


def _ask(*argv: str) -> str:
    """A package manager's answer, or nothing if it is absent or does not know."""
    try:
        done = subprocess.run(
            argv, capture_output=True, timeout=60, env={**os.environ, "LC_ALL": "C"}, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")


def _sections(heading: re.Pattern[str], text: str) -> Iterator[tuple[re.Match[str], str]]:
    headings = list(heading.finditer(text))
    for this, following in zip(headings, [*headings[1:], None], strict=False):
        yield this, text[this.end() : following.start() if following else None]


def _debian_entries(text: str) -> Iterator[Entry]:
    for heading, body in _sections(_DEBIAN_ENTRY, text):
        signed = _DEBIAN_DATE.search(body)
        try:
            date = email.utils.parsedate_to_datetime(signed[1]).date() if signed else None
        except (ValueError, OverflowError):
            date = None
        yield Entry(heading["version"], date, body)


def _rpm_entries(text: str) -> Iterator[Entry]:
    for heading, body in _sections(_RPM_ENTRY, text):
        try:
            date = datetime.datetime.strptime(heading["date"], "%b %d %Y").date()
        except ValueError:
            date = None
        yield Entry(heading["version"], date, body)


def _without_epoch(version: str) -> str:
    return version.rpartition(":")[2].removeprefix("v")
