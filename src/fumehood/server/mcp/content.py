"""Results and files as a model can take them in: short text, and images as images."""

import base64
import codecs
import hashlib
import json
from collections.abc import Callable, Iterator
from typing import BinaryIO
from urllib.parse import quote

from mcp import types

from fumehood._base.terminal import neutralise
from fumehood._base.units import format_size
from fumehood.sandbox.api.session import Session
from fumehood.sandbox.errors import FileError
from fumehood.sandbox.result import Result
from fumehood.sandbox.supervisor.displays import as_text
from fumehood.server import showing, users
from fumehood.server.pacing import ThreadMeter
from fumehood.server.refusal import Refusal

Content = list[types.ContentBlock]

LONGEST_TEXT = 20_000
LARGEST_BINARY = 3 << 20
_ROOM_FOR_A_NOTE = 50
_SLICE = 1 << 18
_MOST_IMAGES = 4
_MOST_LOOKED_AT = 64
_IMAGE_NAMES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def text(words: str) -> types.TextContent:
    # A guest can return a lone surrogate, which the transport could not encode.
    return types.TextContent(type="text", text=words.encode(errors="backslashreplace").decode())


def shorten(
    whole: str, longest: int = LONGEST_TEXT, clean: Callable[[str], str] = neutralise
) -> str:
    """Also spells out control characters, since a client may show the text in a terminal."""
    kept = longest
    # One that is spelled out takes up to six characters, so fewer of those fit.
    while len(shown := clean(showing.shorten(whole, kept))) > longest + _ROOM_FOR_A_NOTE:
        kept = kept * 3 // 4
    return shown


def say(words: str, *, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[text(shorten(words))], is_error=failed)


def structured(words: str, fields: dict[str, object]) -> types.CallToolResult:
    """The specification asks for the fields as JSON text too, for older clients."""
    return types.CallToolResult(
        content=[text(words), text(json.dumps(fields))], structured_content=fields
    )


def status_line(result: Result) -> str:
    ending = f"status: {result.status}, exit code {result.exit_code}"
    return f"{ending} ({shorten(result.reason)})" if result.reason else ending


def of_result(result: Result, *, in_session: bool) -> Content:
    parts = [status_line(result)]
    if in_session and not result.session_alive:
        parts.append("This session can run no more code. Its files can still be read.")
    elif result.recovered and "wasm" in result.walls:
        parts.append("This run was undone: the session's variables and /tmp are as before it.")
    elif result.recovered:
        parts.append("The session goes on, with its variables and files.")
    for name, printed in (("stdout", result.stdout), ("stderr", result.stderr)):
        if printed:
            parts.append(f"{name}:\n{shorten(printed)}")
    picture = _image(result.value) if isinstance(result.value, bytes) else None
    if isinstance(result.value, str) and "\n" in result.value:  # Such as a table.
        parts.append(f"value, as text:\n{shorten(result.value)}")
    elif result.value is not None and not picture:
        parts.append(f"value:\n{shorten(showing.value_text(result.value))}")
    return [text("\n".join(parts)), *filter(None, [picture]), *_of_displays(result)]


def _of_displays(result: Result) -> Content:
    """Only bytes that are an image pass as one. Markup, SVG included, stays text."""
    pictures: Content = []
    words = []
    for display in result.displays:
        found = (_image(each) for each in display.values() if isinstance(each, bytes))
        if len(pictures) < _MOST_IMAGES and (picture := next(filter(None, found), None)):
            pictures.append(picture)
        elif as_text(display) != result.value:  # A last value that draws itself is shown once.
            words.append(as_text(display))
    return [text(f"displays:\n{shorten(chr(10).join(words))}")] * bool(words) + pictures


def of_file(box: Session, path: str, offset: int) -> Content:
    """Blocks. The file can be as large as `disk`, so it is never in memory whole."""
    file, size = box.files.open(path)
    with file:
        data = file.read(min(size, LARGEST_BINARY + 1))
        if picture := _image(data):
            return [picture]
        file.seek(0)
        if page := _page_of_text(_slices(file, size), offset):
            return page
    if len(data) > LARGEST_BINARY:
        limit = format_size(LARGEST_BINARY)
        raise Refusal("too_large", f"{path} is over the limit of {limit} for a binary file")
    blob = types.BlobResourceContents(
        uri=f"sandbox:{quote(path)}",
        mime_type="application/octet-stream",
        blob=base64.b64encode(data).decode(),
    )
    return [types.EmbeddedResource(type="resource", resource=blob)]


def new_images(box: Session, shown: dict[str, bytes]) -> Content:
    """The images in /tmp that differ from their digest in `shown`, which is brought up to date."""
    try:
        paths = [path for path in box.files.listing("/tmp") if path.lower().endswith(_IMAGE_NAMES)]
    except FileError:
        return []
    for gone in shown.keys() - set(paths):
        del shown[gone]
    content: Content = []
    left_out = []
    # Those not met before come first, in case there are too many to look at.
    for path in sorted(paths, key=lambda each: each in shown)[:_MOST_LOOKED_AT]:
        try:
            file, size = box.files.open(path)
        except FileError:
            continue
        with file:
            data = file.read(min(size, LARGEST_BINARY + 1))
        if shown.get(path) == (latest := digest(data)):
            continue
        shown[path] = latest
        if len(content) < 2 * _MOST_IMAGES and (picture := _image(data)):
            content += [text(f"{path}:"), picture]
        else:
            left_out.append(path)
    if left_out:
        limits = f"at most {_MOST_IMAGES} images of {format_size(LARGEST_BINARY)} each"
        content.append(text(shorten(f"Not shown ({limits}): {', '.join(left_out)}")))
    return content


def digest(data: bytes) -> bytes:
    """Of its start alone, if it is too large to be shown."""
    return hashlib.sha256(data[: LARGEST_BINARY + 1]).digest()


def _image(data: bytes) -> types.ImageContent | None:
    if len(data) > LARGEST_BINARY or not (kind := showing.image_type(data)):
        return None
    return types.ImageContent(type="image", data=base64.b64encode(data).decode(), mime_type=kind)


def _slices(file: BinaryIO, size: int) -> Iterator[bytes]:
    meter = ThreadMeter(users.current().pace)
    for start in range(0, size, _SLICE):
        yield file.read(min(size - start, _SLICE))
        meter.rest()


def _page_of_text(slices: Iterator[bytes], offset: int) -> Content | None:
    """None unless all of it is text."""
    page, length, end = [], 0, offset + LONGEST_TEXT
    try:
        for piece in codecs.iterdecode(slices, "utf-8"):
            if "\0" in piece:
                return None
            page.append(piece[max(offset - length, 0) : max(end - length, 0)])
            length += len(piece)
    except UnicodeError:
        return None
    rest = [text(f"[{length - end} more characters. Go on with offset={end}.]")]
    return [text("".join(page)), *(rest if length > end else [])]
