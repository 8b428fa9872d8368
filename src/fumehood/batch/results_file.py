"""A batch's results: JSON Lines that are only ever added to, so that a batch can resume."""

import fcntl
import json
import os
import re
import sqlite3
import stat
from collections.abc import Iterator
from typing import BinaryIO

from fumehood._base.errors import FumehoodError
from fumehood.batch.tasks_file import TaskId
from fumehood.sandbox.events.line import is_fragment
from fumehood.sandbox.result import SCHEMA, Result

_START = b'{"id": '
# Parsed JSON can take 25 times its size, so a longer line is known by how it starts and ends.
_LONGEST_PARSED = 4 << 20
_HEAD = re.compile(
    rb'(?:\xef\xbb\xbf)?(\{"id": ?(?:-?\d+|"(?:[^"\\]|\\.){0,12000}"),'
    rb' ?"schema": ?\d+, ?"status": ?"\w+"),'
)


class ResultsFile:
    def __init__(self, path: str) -> None:
        self._path = path
        # An unnamed database spills to disk, so memory does not grow with the number of ids.
        self._ids = sqlite3.connect("")
        self._ids.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, line INTEGER) WITHOUT ROWID")
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise FumehoodError(f"cannot write {path}: {error.strerror}") from None
        try:
            self._take_over()
        except BaseException:
            self.close()
            raise

    def claim(self, task_id: TaskId, line: int) -> bool:
        """Whether this task has yet to run. Raises if an earlier line had the same id."""
        key = json.dumps(task_id)
        known = self._ids.execute("SELECT line FROM ids WHERE id = ?", (key,)).fetchone()
        if known and known[0]:
            raise FumehoodError(f"line {known[0]} has the same id, {key}")
        self._ids.execute("REPLACE INTO ids VALUES (?, ?)", (key, line))
        return not known

    def add(self, task_id: TaskId, result: Result) -> None:
        left = memoryview(json.dumps({"id": task_id, **result.to_dict()}).encode() + b"\n")
        try:
            while left:
                left = left[os.write(self._descriptor, left) :]
        except OSError as error:
            raise FumehoodError(
                f"cannot write {self._path}: {error.strerror}. The same command will resume."
            ) from None

    def close(self) -> None:
        self._ids.close()
        os.close(self._descriptor)

    def _take_over(self) -> None:
        if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            raise FumehoodError(f"{self._path} must be a regular file, so that a batch can resume")
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FumehoodError(f"another batch is writing {self._path}") from None
        with open(self._descriptor, "rb", closefd=False) as file:
            line = b"\n"
            for number, (offset, line) in enumerate(_lines(file), start=1):
                if not line.strip() or self._note(line):
                    continue
                if line.endswith(b"\n") or not is_fragment(line, _START):
                    raise FumehoodError(
                        f"{self._path}, line {number}: this is not a result that this fumehood "
                        "wrote, so the file was left as it is. Name another with --output."
                    )
                os.ftruncate(self._descriptor, offset)
                return
        if not line.endswith(b"\n"):
            os.write(self._descriptor, b"\n")

    def _note(self, line: bytes) -> bool:
        """Take in an earlier result, if the line is one."""
        try:
            document = json.loads(line)
        except (ValueError, RecursionError):
            return False
        if not isinstance(document, dict) or document.get("schema") != SCHEMA:
            return False
        if "id" not in document or "status" not in document:
            return False
        self._ids.execute("REPLACE INTO ids VALUES (?, NULL)", (json.dumps(document["id"]),))
        return True


def _lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each line and its offset. A long result is cut down to its id, schema and status."""
    offset = 0
    while line := file.readline(_LONGEST_PARSED):
        if len(line) == _LONGEST_PARSED and not line.endswith(b"\n"):
            if not (head := _HEAD.match(line)):
                yield offset, b"too long, and not ours\n"
                return
            while not line.endswith(b"\n") and (more := file.readline(_LONGEST_PARSED)):
                line = line[-2:] + more
            ending = b"}\n" if line.endswith((b"}\n", b"}\r\n")) else b"\n" * line.endswith(b"\n")
            line = head[1] + ending
        yield offset, line
        offset = file.tell()
