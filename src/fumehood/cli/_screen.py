"""What a guest with `--tty` may ask of the caller's terminal: to draw, and nothing else.

A terminal obeys much more than that. It can set its clipboard and title, rebind keys, print, send
files, and type text of the guest's choice back. So only listed sequences pass, each one whole.
"""

import codecs
import re

_TOKEN = re.compile(
    r"""
      (?P<text>[^\x00-\x06\x0e-\x1f\x7f-\x9f]+)     # With BEL, backspace, tab and line ends.
    | \x1b\[(?P<csi>[0-?]*[ -/]*[@-~])
    | \x1b[\]PX^_k][^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)   # A string for the terminal itself.
    | (?P<unfinished>\x1b(?:\[[0-?]*[ -/]*|[\]PX^_k][^\x07\x1b\x9c\n]*\x1b?|[ -/]*)\Z)
    | \x1b(?P<escape>[ -/]*[0-~])
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
# Moving, erasing, scrolling, colour, the cursor's shape and inserting. Then two questions, which
# programs wait on and whose answers are numbers: where the cursor is, and what the terminal is.
_CSI = re.compile(r"[0-9;:]{0,80}[@A-MPSTXZ`abdefmrsu]|[0-6]? q|4[hl]|6n|>?0?c")
# Saving the cursor, the next and the previous line, the keypad, and line drawing.
_ESCAPES = {"7", "8", "D", "E", "M", "=", ">", "(B", "(0"}
_MODE = re.compile(r"\?([0-9;]{1,80})([hl])")
# By number, whether each starts on: cursor keys, wrapping, the cursor, the second screen, the
# mouse, focus, bracketed paste and synchronised drawing.
_MODES = {"7": True, "25": True} | dict.fromkeys(
    ("1", "12", "47", "1047", "1049", "1000", "1002", "1003", "1004", "1006", "2004", "2026"), False
)
# By a sequence's last character: what undoes it.
_UNDO = {"m": "\x1b[0m", "r": "\x1b7\x1b[r\x1b8", "q": "\x1b[0 q", "h": "\x1b[4l"}
_UNDO |= {"=": "\x1b>", "0": "\x1b(B"}
_LONGEST_SEQUENCE = 1 << 16


class ScreenFilter:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._unfinished = ""
        self._undo: dict[str, str] = {}

    def feed(self, data: bytes) -> bytes:
        text, self._unfinished = self._unfinished + self._decode(data), ""
        return _TOKEN.sub(self._allowed, text).encode()

    def undo(self) -> bytes:
        """Takes back each mode that the guest has left changed."""
        return "".join(reversed(self._undo.values())).encode()

    def _allowed(self, token: re.Match[str]) -> str:
        if token["text"]:
            return token[0]
        if token["unfinished"] and len(token[0]) < _LONGEST_SEQUENCE:
            self._unfinished = token[0]
        elif mode := _MODE.fullmatch(token["csi"] or ""):
            return "".join(self._set(each, mode[2]) for each in mode[1].split(";"))
        elif _CSI.fullmatch(token["csi"] or "") or token["escape"] in _ESCAPES:
            if (last := token[0][-1]) in _UNDO:
                self._undo[last] = _UNDO[last]
            return token[0]
        return ""

    def _set(self, mode: str, letter: str) -> str:
        if mode not in _MODES:
            return ""
        usual = "h" if _MODES[mode] else "l"
        self._undo.pop(f"?{mode}", None)
        if letter != usual:
            self._undo[f"?{mode}"] = f"\x1b[?{mode}{usual}"
        return f"\x1b[?{mode}{letter}"
