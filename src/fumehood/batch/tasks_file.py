"""Reads a batch's tasks from JSON Lines, a line at a time."""

import codecs
import io
from collections.abc import Iterator
from typing import Any

from fumehood._base.errors import FumehoodError
from fumehood._base.units import format_size
from fumehood.batch.task import LARGEST
from fumehood.sandbox import values

TaskId = str | int

_EXAMPLE = '{"id": 1, "code": "print(1)"}'
_LONGEST_ID = 1000
# A file that starts with this many lines that cannot be tasks is some other kind of file.
_MOST_STRAY_LINES = 1000


def lines(path: str) -> Iterator[tuple[int, str | None]]:
    """Each line that is not blank, with its number. None stands for one that is too long."""
    stray: int | None = 0  # None once a line has looked like a task.
    try:
        with open(path, "rb") as raw:
            utf16 = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            file = io.TextIOWrapper(raw, "utf-16" if utf16 else "utf-8", "surrogateescape")
            for number, line in enumerate(iter(lambda: file.readline(LARGEST + 1), ""), start=1):
                too_long = len(line) > LARGEST
                # Files that were joined may have a byte order mark on any line.
                text = line.lstrip("\ufeff").strip()
                if stray is not None and text:
                    is_object = text[0] == "{" and '"' in text and (too_long or text[-1] == "}")
                    stray = None if is_object else stray + 1
                    if stray and (too_long or stray > _MOST_STRAY_LINES):
                        raise FumehoodError(f"{path} is not JSON Lines, each like {_EXAMPLE}")
                if too_long:
                    while line and not line.endswith("\n"):
                        line = file.readline(LARGEST)
                    yield number, None
                elif text:
                    yield number, text
    except OSError as error:
        raise FumehoodError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise FumehoodError(f"{path} is not valid UTF-16. Save it as UTF-8.") from None


def parse(line: str | None) -> tuple[TaskId, dict[str, Any]]:
    if line is None:
        raise FumehoodError(f"it is longer than the limit of {format_size(LARGEST)}")
    if not line.startswith("{"):
        raise FumehoodError(f"it is not an object such as {_EXAMPLE}")
    try:
        fields = values.decode(line.encode())
    except UnicodeError:
        raise FumehoodError("it is not UTF-8 text") from None
    except ValueError as error:
        raise FumehoodError(f"it is not JSON: {getattr(error, 'msg', error)}") from None
    except MemoryError:
        raise FumehoodError("its data does not fit in the memory that is left") from None
    if not isinstance(fields, dict):  # `{"$bytes": ...}` decodes to bytes.
        raise FumehoodError(f"it is not an object such as {_EXAMPLE}")
    fields = {key.lower(): value for key, value in fields.items()} | fields
    task_id = fields.get("id")
    too_big = type(task_id) is int and task_id.bit_length() > 4 * _LONGEST_ID  # For `str`, too.
    if type(task_id) not in (str, int) or too_big or len(str(task_id)) > _LONGEST_ID:
        raise FumehoodError(
            f"`id` must be a whole number, or text of up to {_LONGEST_ID} characters"
        )
    return fields["id"], fields
