"""A command in a workspace. Under review it ends with a diff and a question, or with a patch."""

import json
import os
import re
import shlex
import signal
import stat
import termios
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fumehood._base.cache import private_cache
from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.cli._guest import conclude, relay
from fumehood.sandbox.api.reviewing import review_of, settle
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.result import Result
from fumehood.sandbox.workspace import git, names, patch
from fumehood.sandbox.workspace.apply import Step
from fumehood.sandbox.workspace.change import Change
from fumehood.sandbox.workspace.review import Review

# What tools write by the thousand. Each such folder gets one line, and no diff.
_BULK = (".git", ".venv", "__pycache__", ".pytest_cache", *names.INSTALLED)
# git refuses a whole patch for one path that some file system would take for `.git`.
_GITS_OWN = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*([/\\:]|$)", re.IGNORECASE)
_TOO_LARGE_FOR_GIT = 1023 << 20
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


def see_through(session: Session, run: Callable[[], Result], *, as_json: bool) -> int:
    """Run the command and close the session. Returns the command's exit status."""
    with _unwinding_on_signals(), session:
        try:
            result = run()
            if notices := settle(session):
                result = result._with(reason="; ".join(filter(None, [result.reason, notices])))
            if session.policy.review:
                return _review(session, result, as_json)
            return conclude(result, as_json=as_json)
        except BaseException:  # Ctrl-C, or a conflict. The guest's work must not be lost.
            if notices := settle(session):
                _say(f"fumehood: {notices}")
            if session.policy.review:
                with review_of(session) as copy:
                    found = copy.differences()
                    _tell_of_patch(_save_patch(copy, found), found)
            raise


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these would end us on the spot, as when the terminal is closed.

    Only the first counts: a second Ctrl-C would cut short the sweep, or the saving of the patch.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {each: signal.getsignal(each) for each in _ENDING if is_main}
    usual = (signal.SIG_DFL, signal.default_int_handler)
    taken = {number: handler for number, handler in handlers.items() if handler in usual}
    for number in taken:
        signal.signal(number, _leave)
    try:
        yield
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)


def _leave(number: int, _: object) -> None:
    _ignore_signals()
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _ignore_signals() -> None:
    """Those that `_unwinding_on_signals` has taken, until it ends."""
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING:
            if signal.getsignal(number) is _leave:
                signal.signal(number, signal.SIG_IGN)


def _review(session: Session, result: Result, as_json: bool) -> int:
    if not as_json:
        conclude(result, as_json=False)
    asks = os.isatty(0) and os.isatty(2) and not as_json
    with review_of(session) as copy:
        found = copy.differences()
        changes = [change for change, _ in found]
        if asks:
            _show_diff(copy, found)
    if not as_json:
        _say(*_summary(changes) or ["fumehood: no changes"])
    count = sum(not change.protected for change in changes)
    if count and asks and _agrees(f"Apply {_count(count, 'change')}? [y/N] "):
        _ignore_signals()  # Half an apply would wait for the next sandbox, unknown to the user.
        _say(f"fumehood: applied {_count(len(session.apply()), 'change')}")
        return result.exit_code
    with review_of(session) as copy:
        saved = _save_patch(copy, found)
    if as_json:
        document = result.to_dict() | {"changes": [vars(each) for each in changes], "patch": saved}
        relay("stdout", json.dumps(document).encode() + b"\n")
    else:
        _tell_of_patch(saved, found)
    return result.exit_code


def _tell_of_patch(path: str | None, found: list[tuple[Change, Step]]) -> None:
    if path:
        _say(f"fumehood: saved as a patch. In the workspace, run: git apply {shlex.quote(path)}")
        if os.path.getsize(path) >= _TOO_LARGE_FOR_GIT:
            _say("fumehood: git reads no patch so large. Split it first, at lines of 'diff --git'.")
    if any(".git" in change.path.split("/") and not change.protected for change, _ in found):
        _say("fumehood: the changes in .git are discarded: a patch holds no commits or stashes")


def _say(*lines: str) -> None:
    with suppress(FumehoodError, BrokenPipeError):  # The terminal may be gone.
        relay("stderr", "".join(f"{neutralise(each, one_line=True)}\n" for each in lines).encode())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _bulk_folder(change: Change) -> str | None:
    parts = change.path.split("/")
    ends = (index + 1 for index, part in enumerate(parts[:-1]) if part in _BULK)
    end = next(ends, None)
    return None if end is None or change.protected else "/".join(parts[:end])


def _summary(changes: list[Change]) -> list[str]:
    lines, bulk = [], dict[str, list[Change]]()
    for change in changes:
        if folder := _bulk_folder(change):
            bulk.setdefault(folder, []).append(change)
        else:
            mark = "protected, left out" if change.protected else "look closely"
            note = f"  [{mark}: {change.danger}]" if change.danger else ""
            lines.append(f"{change.kind:8} {change.path}{note}")
    for folder, inside in bulk.items():
        marked = [each for each in inside if each.danger]
        note = f"  [look closely at {len(marked)}, such as {marked[0].path}]" if marked else ""
        kinds = sorted(Counter(each.kind for each in inside).items())
        counts = ", ".join(f"{number} {kind}" for kind, number in kinds)
        lines.append(
            f"{kinds[0][0] if len(kinds) == 1 else 'changed':8} {folder}/ ({counts}){note}"
        )
    return lines


def _show_diff(copy: Review, found: list[tuple[Change, Step]]) -> None:
    shown = [each for each in found if not _bulk_folder(each[0])]
    for path, old, new in copy.sides(shown, for_git=False):
        if old and new and stat.S_ISREG(old.mode) and stat.S_ISREG(new.mode):
            before, after = old.mode & 0o777, new.mode & 0o777
            if before != after:  # A diff has only the owner's right to execute.
                _say(f"{path}: its mode changes from {before:03o} to {after:03o}")
            if old.data == new.data:
                continue
        if not patch.is_text(old, new):
            kind = "deleted" if not new else "changed" if old else "added"
            _say(f"{path}: a binary or large file is {kind}")
            continue
        for raw in patch.diff(path, old, new).split(b"\n")[:-1]:
            line = neutralise(raw.decode(errors="backslashreplace").removesuffix("\r"))
            if (colour := _COLOURS.get(line[:1])) and not os.environ.get("NO_COLOR"):
                line = f"\x1b[{colour}m{line}\x1b[0m"
            os.write(2, f"{line}\n".encode())


def _agrees(question: str) -> bool:
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed for the guest is no answer.
    relay("stderr", question.encode())
    return os.read(0, 1024).strip().lower() in (b"y", b"yes")


def _is_refused(change: Change, step: Step) -> bool:
    is_link = step.new and stat.S_ISLNK(step.new.mode)
    if is_link and ".gitmodules" in change.path.casefold().split("/"):
        return True
    return bool(_GITS_OWN.search(change.path))


def _save_patch(copy: Review, found: list[tuple[Change, Step]]) -> str | None:
    """In the cache, since the workspace must stay untouched. git takes no path inside a .git."""
    wanted = [
        (change, step)
        for change, step in found
        if not (change.protected or change.path.endswith("/") or change.path.startswith("../"))
        and ".git" not in change.path.casefold().split("/")
    ]
    if refused := [each for each in wanted if _is_refused(*each)]:
        _say(*(f"fumehood: git allows no {change.path} in a patch" for change, _ in refused))
    if not (wanted := [each for each in wanted if each not in refused]):
        return None
    # Below a repository's top, `git apply` takes paths from there, and silently skips the others.
    top = copy.rules.top
    outer = None if git.folder_of(top) else git.enclosing_tree(top)
    prefix = f"{os.path.relpath(top, outer)}/" if outer else ""
    hash_name = git.hash_name(outer or top)
    wanted.sort(key=lambda each: each[0].kind != "deleted")
    name = re.sub(r"[^\w.-]", "_", os.path.basename(top))[:100]
    name += f"-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.patch"
    path = os.path.join(private_cache("patches"), name)
    try:
        with open(path, "xb") as file:
            for changed, old, new in copy.sides(wanted, for_git=True):
                file.write(patch.diff(prefix + changed, old, new, hash_name))
        if not os.path.getsize(path):  # git refuses an empty patch.
            os.unlink(path)
            return None
    except OSError as error:
        raise FumehoodError(f"cannot save the patch {path}: {error.strerror}") from None
    return path
