"""A workflow of the repository's own that rewrites the pin and proposes the change."""

import posixpath
import re
from collections.abc import Iterator

from fumehood.engines.catalog import ENGINES
from fumehood.pins.bump.coverage import Checkout, Coverage
from fumehood.pins.text.match import File, PinMatch
from fumehood.pins.text.syntax import code_lines

_PROPOSES = re.compile(r"create-pull-request|gh pr create|git push|git-auto-commit|pulls\.create")
_EDITS = re.compile(r"\b(sed|yq|perl|tee)\b|cargo (update|upgrade)|go get|> ?\S|writefile")
_SCHEDULED = re.compile(r"\bschedule:")
_SEES_EVERY_RELEASE = re.compile(r"releases/latest|gh release (list|view)|/releases\b|tags\b")
_LOOKED_UP = re.compile(
    r"(?<![\w.$-])([\w.-]+/[\w.-]+)/(?:releases|tags)\b|(?:--repo|-r) ([\w.-]+/\S+)"
)
_FOLLOWS_BRANCHES = re.compile(r"refs/heads/|/branches\b")


def _asks_upstream(text: str, names: list[str]) -> bool:
    """False if the only repositories whose releases it looks up are other projects'."""
    repositories = ["".join(found) for found in _LOOKED_UP.findall(text)]
    return not repositories or any(name in each for each in repositories for name in names)


def reads(path: str) -> bool:
    return posixpath.dirname(path) == ".github/workflows"


def coverage(config: File, pin: PinMatch, file: File, checkout: Checkout) -> Iterator[Coverage]:
    if config.path == pin.file or not _PROPOSES.search(config.lowered):
        return
    text = "\n".join(line for _, line in code_lines(config)).lower()
    names = [name.split("-")[-1] for name in ENGINES[pin.engine or ""].names if name != "sysbox-ce"]
    names_engine = re.search(rf"(?<![a-z])({'|'.join(names)})(?![a-z])", text)
    # A lock file moves with the manifest beside it.
    targets = {pin.file.lower(), pin.file.lower().replace("cargo.lock", "cargo.toml")}
    names_file = any(re.search(rf"(?<![\w-])(?<!\w/){re.escape(t)}\b", text) for t in targets)
    if not (names_engine and names_file and _PROPOSES.search(text) and _EDITS.search(text)):
        return
    if not _SCHEDULED.search(text):
        yield Coverage("none", f"{config.path} moves it, but only when started.")
    elif _FOLLOWS_BRANCHES.search(text):
        reason = f"{config.path} follows release branches, and so skips patch releases."
        yield Coverage("partial", reason)
    elif _SEES_EVERY_RELEASE.search(text) and _asks_upstream(text, names):
        yield Coverage("automatic", f"{config.path} proposes new releases.")
    else:
        reason = f"{config.path} rewrites it on a schedule, but not plainly to each release."
        yield Coverage("partial", reason)
