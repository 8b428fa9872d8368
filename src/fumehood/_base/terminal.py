"""Keeps untrusted text from acting on a terminal."""

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0))
_REORDERING = (0x061C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ONE_LINE = {code: f"\\x{code:02x}" for code in _CONTROLS} | {
    code: f"\\u{code:04x}" for code in _REORDERING
}
_MANY_LINES = {code: shown for code, shown in _ONE_LINE.items() if chr(code) not in "\n\t"}


def neutralise(text: str, *, one_line: bool = False) -> str:
    """Spell out control characters, direction overrides and lone surrogates.

    Newlines and tabs stay unless `one_line` is set.
    """
    if not one_line:
        text = text.replace("\r\n", "\n")
    shown = text.translate(_ONE_LINE if one_line else _MANY_LINES)
    return shown.encode("utf-8", "backslashreplace").decode()
