"""Says when a terminal's unfinished line is shown, although it could end in half a secret.

It decides by the output's shape and by what the caller has typed. If it looked at a secret, the
moments at which output came would spell that out.
"""

import re

# Their numbers are short, so little of a secret can pass for the end of an unfinished one.
_CONTROL = rb"\x1b(?:\[\??[0-9]{0,4}(?:;[0-9]{0,4})*[A-Za-z]|\([A-Z]|[=>])"
_ENDS_IN_CONTROL = re.compile(_CONTROL + rb"\Z")
# What ends one of these is not held back: a control sequence, a prompt, or a byte outside ASCII.
_BREAK = re.compile(_CONTROL + rb"|[ :>?\])]|[^ -~]")
_LOOKED_AT, _MOST_TYPED = 256, 4096


class UnfinishedLines:
    def __init__(self) -> None:
        self._typed = b""
        self._unechoed = b""  # The keys of the current line that have yet to come back.
        self._is_reply = False  # Whether the next output is the first since a key.

    def note_typed(self, keys: bytes) -> None:
        self._typed = (self._typed + keys)[-_MOST_TYPED:]
        line = re.split(rb"[\r\n]", self._unechoed + keys)[-1]
        self._unechoed, self._is_reply = line[-_MOST_TYPED:], bool(line)

    def may_show(self, whole: bytes, new: bytes) -> bool:
        """For each piece of output, `new`. `whole` is that, after what has waited for it."""
        is_reply, self._is_reply = self._is_reply, False
        if self._unechoed and (word := _last_word(new)) and word in self._unechoed:
            self._unechoed = self._unechoed.partition(word)[2]
            return True
        # A full-screen program ends its drawing with a control sequence, and no newline.
        if _ENDS_IN_CONTROL.search(whole[-_LOOKED_AT:]):
            return True
        # A line from the shell's history, which the caller knows already.
        return is_reply and bool(word := _last_word(whole)) and word in self._typed


def _last_word(data: bytes) -> bytes:
    return _BREAK.split(data[-_LOOKED_AT:])[-1]
