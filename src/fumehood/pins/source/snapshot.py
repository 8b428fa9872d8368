"""The files to search: a plain folder, a checkout as it stands, one commit, or a URL's clone."""

import datetime
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fumehood._base.errors import FumehoodError
from fumehood._base.files import decode_text, read_bytes
from fumehood.pins.source.git import (
    LARGEST_FILE,
    SUBMODULE,
    Commit,
    Entry,
    Repository,
    git_directory,
    open_repository,
    run_git,
)
from fumehood.pins.text.paths import FOREIGN_FOLDERS
from fumehood.results.pins import Origin

MOST_FILES = 500_000
_PROTOCOLS = ("https", "http", "ssh", "git")
_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)(://|::)")
_SCP_LIKE = re.compile(r"\w[\w.-]*@\w[\w.-]*:")
# These would point git at the repository that we were started from, as in a hook.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


@dataclass
class Snapshot:
    repository: Repository | None = None
    commits: list[Commit] = field(default_factory=list)
    """The first-parent history, newest first. Empty for a plain folder."""
    tree: dict[str, Entry] = field(default_factory=dict)
    folder: Path | None = None
    """Where set, a file here is read in place of the committed one."""
    paths: list[str] = field(default_factory=list)
    scope: str = ""
    """The part of the repository that was asked about, with a trailing slash."""
    unread: set[str] = field(default_factory=set)

    def text(self, path: str) -> str | None:
        data = self._read(path)
        if data is None:
            self.unread.add(path)
        return None if data is None else as_text(data)

    def _read(self, path: str) -> bytes | None:
        if self.folder and _is_plain_file(self.folder, path):
            try:
                return read_bytes(self.folder / path, limit=LARGEST_FILE)
            except FumehoodError:
                return None
        entry = self.tree.get(path)
        return self.repository.read(entry.object) if self.repository and entry else None


def as_text(data: bytes) -> str:
    """Empty for a binary file. Other encodings still spell names and versions in ASCII."""
    try:
        text = decode_text(data, "")
    except FumehoodError:
        text = decode_text(data.decode(errors="replace").encode(), "")
    return "" if "\0" in text[:8000] else text


@contextmanager
def open_snapshot(source: str, rev: str | None, as_of: datetime.date | None) -> Iterator[Snapshot]:
    with ExitStack() as stack:
        source = _without_file_scheme(source)
        remote = _is_url(source) and not os.path.isdir(source)
        folder = stack.enter_context(_cloned(source)) if remote else _existing_folder(source)
        snapshot = None
        for root in (folder, *folder.parents):
            if directory := git_directory(root):
                repository = stack.enter_context(open_repository(directory))
                checkout = None if directory == root else root
                scope = "" if root == folder else f"{folder.relative_to(root).as_posix()}/"
                snapshot = _of_repository(repository, checkout, scope, rev, as_of)
                break
        if snapshot is None:
            if rev is not None:
                raise FumehoodError(f"--rev needs git history, and {folder} has none")
            snapshot = Snapshot(folder=folder, paths=[] if remote else _walk(folder))
        if len(snapshot.paths) > MOST_FILES:
            raise FumehoodError(f"there are over {MOST_FILES} files, the limit. Name a subfolder.")
        yield snapshot


def origin_of(source: str, snapshot: Snapshot) -> Origin:
    """Names the repository that was scanned, so that reports never take two for one."""
    source = _without_file_scheme(source)
    remote = not os.path.isdir(source)  # It was opened, so it is a folder or a URL.
    place = without_secret(source) if remote else os.path.realpath(source)
    place = place.rstrip("/").removesuffix(".git").rstrip("/")
    first = snapshot.commits[-1].id if snapshot.commits else None
    shallow = snapshot.repository and first in snapshot.repository.cut_off
    return Origin(
        name=os.path.basename(place).encode(errors="backslashreplace").decode(),
        location=hashlib.sha256(os.fsencode(place)).hexdigest()[:16],
        first_commit=None if shallow else first,
    )


def _without_file_scheme(source: str) -> str:
    """It is read in place: cloning it would run git under that repository's configuration."""
    return unquote(urlsplit(source).path) if source.startswith("file://") else source


def _existing_folder(source: str) -> Path:
    if not os.path.isdir(source):
        problem = "is a file" if os.path.exists(source) else "does not exist"
        raise FumehoodError(f"{source} {problem}. Give a folder, a repository or a git URL.")
    if not os.access(source, os.R_OK | os.X_OK):
        raise FumehoodError(f"cannot read {source}: Permission denied")
    return Path(source).resolve()


def _of_repository(
    repository: Repository,
    checkout: Path | None,
    scope: str,
    rev: str | None,
    as_of: datetime.date | None,
) -> Snapshot | None:
    """None where the folder has no history: nothing of it was ever committed."""
    tip = repository.resolve("HEAD" if rev is None else rev)
    if tip is None:
        if rev is not None:
            raise FumehoodError(f"--rev {rev!r} is not a commit of this repository")
        if checkout is None:
            raise FumehoodError("the repository's HEAD names no commit. Choose one with --rev.")
        return None
    commits = repository.first_parents(tip)
    if scope and not any(path.startswith(scope) for path in repository.tree(tip)):
        return None
    if as_of and rev is None:
        place = next((i for i, commit in enumerate(commits) if commit.date <= as_of), None)
        if place is None:
            shallow = " This clone is shallow: fetch more of it." if repository.cut_off else ""
            raise FumehoodError(
                f"the history starts on {commits[-1].date}, after --as-of {as_of}.{shallow}"
            )
        commits = commits[place:]
    tree = repository.tree(commits[0].id)
    paths = {path for path, entry in tree.items() if entry.mode != SUBMODULE}
    folder = checkout if rev is None and as_of is None else None
    if folder:
        listed = repository.working_files(folder)
        paths.update(path for path in listed if _is_plain_file(folder, path))
    return Snapshot(repository, commits, tree, folder, sorted(paths), scope)


def _walk(folder: Path) -> list[str]:
    paths: list[str] = []
    waiting = [""]
    while waiting and len(paths) <= MOST_FILES:
        prefix = waiting.pop()
        try:
            with os.scandir(folder / prefix) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        paths.append(prefix + entry.name)
                    elif entry.is_dir(follow_symlinks=False) and entry.name not in FOREIGN_FOLDERS:
                        waiting.append(f"{prefix}{entry.name}/")
        except OSError as error:
            raise FumehoodError(f"cannot read {folder / prefix}: {error.strerror}") from None
    return sorted(paths)


def _is_plain_file(folder: Path, path: str) -> bool:
    """No link is followed, since it could lead out of the folder; a pipe would never end."""
    full = os.path.join(folder, path)
    try:
        return stat.S_ISREG(os.lstat(full).st_mode) and os.path.realpath(full) == full
    except OSError:
        return False


def _is_url(source: str) -> bool:
    return bool(_URL.match(source) or _SCP_LIKE.match(source))


def without_secret(text: str) -> str:
    """A token is often given as the user name, so over HTTP that goes too."""
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text, flags=re.IGNORECASE)
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", text)


@contextmanager
def _cloned(url: str) -> Iterator[Path]:
    """A bare clone, made with the user's own git settings, for their proxy and credentials."""
    match = _URL.match(url)
    if match and (match["scheme"] not in _PROTOCOLS or match[2] == "::"):
        raise FumehoodError(
            f"{match[0]} URLs are refused. Use a folder, or one of: {', '.join(_PROTOCOLS)}."
        )
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= {"GIT_ALLOW_PROTOCOL": ":".join(_PROTOCOLS), "GIT_TERMINAL_PROMPT": "0"}
    options = ["--bare", "--quiet", "--template=", f"--filter=blob:limit={LARGEST_FILE + 1}"]
    with tempfile.TemporaryDirectory(prefix="fumehood-clone-") as scratch:
        try:
            run_git(["clone", *options, "--", url, "clone"], env, scratch)
        except FumehoodError as error:
            raise FumehoodError(without_secret(f"cannot fetch {url}: {error}")) from None
        yield Path(scratch, "clone")
