"""A guest's values and images as the demo and the MCP server show them."""

import json
import re

_LONGEST_DECIMAL_BITS = 200_000  # Writing digits takes quadratic time.
_DIGITS_AT_A_TIME = 2000
_PIECE = 10**_DIGITS_AT_A_TIME
_IMAGE_STARTS = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def value_text(value: object) -> str:
    """As JSON, but exact: every digit of an integer, NaN as NaN, and bytes as Python has them."""
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, dict):
        pairs = (f"{value_text(key)}: {value_text(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if type(value) is int:
        too_long = value.bit_length() > _LONGEST_DECIMAL_BITS
        return hex(value) if too_long else _decimal(value)
    if isinstance(value, bytes):
        return repr(value)
    # A lone surrogate has no glyph, so it is written as its escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _decimal(number: int) -> str:
    """In pieces: `str` refuses over 4,300 digits, and one long step would stop other threads."""
    rest, pieces = abs(number), []
    while rest >= _PIECE:
        rest, low = divmod(rest, _PIECE)
        pieces.append(str(low).zfill(_DIGITS_AT_A_TIME))
    return "-" * (number < 0) + str(rest) + "".join(reversed(pieces))


def image_type(data: bytes) -> str | None:
    """By the bytes themselves, whatever the guest calls them."""
    return next((kind for kind, start in _IMAGE_STARTS.items() if re.match(start, data)), None)


def shorten(whole: str, longest: int) -> str:
    """Both ends, since an error is at the last."""
    half, extra = longest // 2, len(whole) - longest
    if extra <= 0:
        return whole
    return f"{whole[:half]}\n[{extra} characters left out]\n{whole[-half:]}"
