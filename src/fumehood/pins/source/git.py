"""Reads a repository's objects and history, and never lets git obey the repository.

A repository's own configuration can name programs (fsmonitor, filters, textconv, gpg, a remote
to fetch missing objects from). So git never sees it: every command runs in an empty git
directory of ours, which borrows the repository's objects and references and nothing else.
"""

import datetime
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fumehood._base.errors import FumehoodError, quoted
from fumehood._base.files import read_bytes

LARGEST_FILE = 4 << 20
SUBMODULE = "160000"
_FILE_MODES = ("100644", "100755")
_TIMEOUT = 600
_LAST_SECOND = 253402300799  # Of the year 9999.
# One record of each listing.
_ID = "([0-9a-f]{40,64})"
_COMMIT = re.compile(rf"([0-9]{{1,20}}) {_ID}")
_TREE_ENTRY = re.compile(rf"([0-7]+) \w+ {_ID}\t(.*)", re.DOTALL)
_CHANGE = re.compile(rf":([0-7]+) ([0-7]+) {_ID} {_ID} \w+")


@dataclass(frozen=True)
class Entry:
    """A file or a submodule in a tree."""

    mode: str
    object: str


@dataclass(frozen=True)
class Commit:
    id: str
    date: datetime.date


@dataclass(frozen=True)
class Change:
    commit: str
    path: str
    before: Entry | None
    after: Entry | None


def run_git(arguments: list[str], env: dict[str, str], cwd: str, stdin: bytes = b"") -> bytes:
    try:
        done = subprocess.run(
            ["git", *arguments],
            env=env,
            cwd=cwd,
            input=stdin,
            capture_output=True,
            timeout=_TIMEOUT,
        )
    except FileNotFoundError:
        raise FumehoodError("reading a repository needs git. Install it.") from None
    except subprocess.TimeoutExpired:
        raise FumehoodError(f"git {arguments[0]} took over {_TIMEOUT} s, the limit") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[-400:]
        raise FumehoodError(f"git {arguments[0]} failed: {said}")
    return done.stdout


def git_directory(folder: Path) -> Path | None:
    """Where the checkout or bare repository at `folder` keeps its HEAD."""
    dot_git = folder / ".git"
    if dot_git.is_file():
        dot_git = folder / _small_text(dot_git).removeprefix("gitdir:").strip()
    for place in (dot_git, folder):
        if (place / "HEAD").is_file() and (_common_directory(place) / "objects").is_dir():
            return place
    return None


@contextmanager
def open_repository(directory: Path) -> Iterator["Repository"]:
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-git-"))
        yield Repository(directory.resolve(), Path(scratch), stack)


class Repository:
    def __init__(self, directory: Path, scratch: Path, stack: ExitStack) -> None:
        common = _common_directory(directory)
        self._scratch = str(scratch)
        self._stack = stack
        self._reader: subprocess.Popen[bytes] | None = None
        self._env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_CEILING_DIRECTORIES": str(scratch.parent),
        }
        (scratch / "config").write_text(self._own_config(common / "config"))
        head = _small_text(directory / "HEAD")
        (scratch / "HEAD").write_bytes(os.fsencode(head + "\n"))
        for name in ("objects", "refs", "packed-refs", "reftable", "shallow"):
            if (common / name).is_dir() or (common / name).is_file():
                (scratch / name).symlink_to(common / name)
        if not (scratch / "refs").exists():
            (scratch / "refs").mkdir()
        self._env["GIT_DIR"] = self._scratch
        self.branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else None
        self.cut_off = frozenset(_small_text(common / "shallow").split())
        """The commits whose parents a shallow clone lacks."""

    def resolve(self, revision: str) -> str | None:
        if "\n" in revision or "\0" in revision:
            return None
        answer = self._git("cat-file", "--batch-check", stdin=f"{revision}^{{commit}}\n")
        found = re.fullmatch(rf"{_ID} commit [0-9]+\n", answer)
        return found[1] if found else None

    def first_parents(self, commit: str) -> list[Commit]:
        """The line of history that ends at `commit`, newest first, dated by committer in UTC."""
        listed = self._git("rev-list", "--first-parent", "--timestamp", commit, "--")
        return [
            Commit(name, datetime.datetime.fromtimestamp(seconds, datetime.UTC).date())
            for stamp, name in (_fields(_COMMIT, each) for each in listed.strip().split("\n"))
            for seconds in [min(int(stamp), _LAST_SECOND)]
        ]

    def tree(self, commit: str) -> dict[str, Entry]:
        entries = {}
        for record in _records(self._git("ls-tree", "-r", "-z", commit)):
            mode, name, path = _fields(_TREE_ENTRY, record)
            if entry := _entry(mode, name):
                entries[path] = entry
        return entries

    def working_files(self, folder: Path) -> list[str]:
        """What is in the checkout and not ignored. With no index of ours, all is "other"."""
        arguments = ["ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
        listed = run_git(arguments, self._env | {"GIT_WORK_TREE": str(folder)}, str(folder))
        return _records(os.fsdecode(listed))

    def changes(self, commit: str, paths: Iterable[str]) -> list[Change]:
        """What happened to `paths` along the first parents of `commit`, newest first."""
        options = ("--first-parent", "-m", "--root", "--raw", "--no-abbrev", "--no-renames", "-z")
        return _parse_changes(self._git("log", *options, "--format=%H", commit, "--", *paths))

    def difference(self, parent: str, commit: str) -> list[Change]:
        listed = self._git("diff-tree", "-r", "--no-renames", "-z", parent, commit)
        return _parse_changes(f"{commit}\0{listed}")

    def signatures(self, commits: list[str]) -> list[str]:
        """For each commit, its author, committer and message."""
        options = ("--no-walk=unsorted", "--stdin", "-z", "--format=%an%n%cn%n%B")
        return self._git("log", *options, stdin="\n".join(commits) + "\n").split("\0")[:-1]

    def branches(self) -> list[str]:
        try:
            return self._git("for-each-ref", "--format=%(refname)").split()
        except FumehoodError:
            return []

    def read(self, name: str) -> bytes | None:
        """An object's content, or None if it is missing or over `LARGEST_FILE`."""
        if self._reader is None:
            self._reader = self._stack.enter_context(
                subprocess.Popen(
                    # Above the threshold git streams a blob, and so never holds a huge one.
                    ["git", "-c", f"core.bigFileThreshold={LARGEST_FILE}", "cat-file", "--batch"],
                    env=self._env,
                    cwd=self._scratch,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    bufsize=1 << 16,
                )
            )
        requests, answers = self._reader.stdin, self._reader.stdout
        assert requests and answers
        requests.write(f"{name}\n".encode())
        requests.flush()
        header = answers.readline().split()
        if header[-1:] == [b"missing"]:
            return None
        size = header[2] if len(header) == 3 else b""
        if re.fullmatch(rb"[0-9]{1,20}", size) and int(size) <= LARGEST_FILE:
            data = answers.read(int(size) + 1)
            if len(data) > int(size):
                return data[:-1]
        # Too large, or so damaged that git gave up. The next read starts another reader.
        self._reader.kill()
        self._reader.communicate()
        self._reader = None
        return None

    def _git(self, *arguments: str, stdin: str = "") -> str:
        return os.fsdecode(run_git([*arguments], self._env, self._scratch, os.fsencode(stdin)))

    def _own_config(self, theirs: Path) -> str:
        """Carries over the two settings without which objects and references cannot be read."""
        lines = ["[core]", "repositoryformatversion = 1", "[extensions]"]
        text = _small_text(theirs)
        for key, value in (("objectformat", "sha256"), ("refstorage", "reftable")):
            if re.search(rf"^[ \t]*{key}[ \t]*=[ \t]*{value}\b", text, re.I | re.M):
                lines.append(f"{key} = {value}")
        return "\n".join(lines) + "\n"


def _common_directory(directory: Path) -> Path:
    """A linked worktree has its own HEAD, and shares the rest."""
    return directory / _small_text(directory / "commondir")


def _small_text(path: Path) -> str:
    if not path.is_file():
        return ""
    return os.fsdecode(read_bytes(path, limit=LARGEST_FILE)).replace("\0", "").strip()


def _entry(mode: str, name: str) -> Entry | None:
    return Entry(mode, name) if mode in (*_FILE_MODES, SUBMODULE) else None


def _records(output: str) -> list[str]:
    """Each ends in a null. To drop one that was cut short could hide a pin."""
    *records, rest = output.split("\0")
    if rest:
        raise FumehoodError(f"git's output was cut short, at {quoted(rest)}")
    return records


def _fields(form: re.Pattern[str], record: str) -> tuple[str, ...]:
    if found := form.fullmatch(record):
        return found.groups()
    raise FumehoodError(f"git printed what fumehood cannot read: {quoted(record)}")


def _parse_changes(output: str) -> list[Change]:
    """From git's raw format, in which each commit's id comes before its changes."""
    changes, commit = [], ""
    fields = iter(_records(output))
    for field in map(str.strip, fields):
        if field.startswith(":"):
            old_mode, new_mode, old, new = _fields(_CHANGE, field)
            changes.append(
                Change(commit, next(fields, ""), _entry(old_mode, old), _entry(new_mode, new))
            )
        elif field:
            commit = field
    return changes
