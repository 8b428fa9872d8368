import random
import re

import pytest

from fumehood.cli._screen import ScreenFilter

DRAWING = "\x1b[1;38;2;1;2;3mé\x1b[0m\r\n\x1b[2J\x1b[5;7H\x1b(0q\x1b(B\x1b[?25l\x1b[6n\x07\b\t"
NOT_DRAWING = [
    "\x1b]52;c;aGk=\x07",  # The clipboard.
    "\x1b]0;title\x1b\\",
    "\x1b[21t",  # Type the title.
    "\x1bP$qm\x1b\\",
    "\x1b_Gt=f;L2V0Yw==\x1b\\",  # Read a file.
    "\x1b[5i",  # Print.
    "\x1b[?3h",
    "\x1b[>1u",
    "\x1b[12l",
    "\x1bc",
    "\x1b%@",
    "\x05",
    "\x0e",
    "\x9d",
]


def through(data, size):
    screen = ScreenFilter()
    return b"".join(screen.feed(data[at : at + size]) for at in range(0, len(data), size))


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_only_drawing_passes_however_it_is_cut(size):
    data = DRAWING.join(["", *NOT_DRAWING]).encode()
    assert through(data, size) == DRAWING.encode() * len(NOT_DRAWING)


def test_what_is_left_of_dropped_sequences_never_joins_into_another():
    choose = random.Random(1)
    pieces = [b"\x1b", b"\x1b[", b"]", b"P", b"52;", b"\x00", b"\x07", b"t", b"m", b"\x9b", b"\xc2"]
    for _ in range(2000):
        shown = through(b"".join(choose.choices(pieces, k=12)), choose.randint(1, 5)).decode()
        assert not re.search("[\x1b\x80-\x9f]", re.sub(r"\x1b\[[0-9;]*[mP]", "", shown))


def test_modes_that_are_left_on_are_undone():
    screen = ScreenFilter()
    assert screen.feed(b"plain\x1b[?2004h\x1b[?2004l")
    assert screen.undo() == b""
    assert screen.feed(b"\x1b[?1049;9999;1000h\x1b[8m") == b"\x1b[?1049h\x1b[?1000h\x1b[8m"
    assert screen.undo() == b"\x1b[0m\x1b[?1000l\x1b[?1049l"
