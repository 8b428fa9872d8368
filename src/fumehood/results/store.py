"""Saves documents whole or not at all, and loads them with a clear word on what is wrong."""

import json
import os
from importlib import import_module
from pathlib import Path

from pydantic import ValidationError

from fumehood._base.errors import FumehoodError
from fumehood._base.files import read_text, write_atomic
from fumehood.results.document import SCHEMA, Document

# kind: its class, in the module of this package that has the kind's name.
KINDS = {
    "bench": "BenchDocument",
    "audit": "AuditDocument",
    "engine": "EngineDocument",
    "pins": "PinsDocument",
}
DEFAULT_FOLDER = "fumehood-results"
_LARGEST_FILE = 64 << 20


def model_of(kind: str) -> type[Document]:
    model: type[Document] = getattr(import_module(f"fumehood.results.{kind}"), KINDS[kind])
    return model


def new_path(folder: str | Path, document: Document) -> Path:
    """An unused name in `folder`, which is made if need be. Names sort by date."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise FumehoodError(f"cannot make the folder {folder}: {error.strerror}") from None
    # The random part keeps apart two runs that start in the same second.
    return Path(folder, f"{document.kind}-{document.date:%Y%m%d-%H%M%S}-{os.urandom(2).hex()}.json")


def save(document: Document, path: str | Path) -> None:
    write_atomic(path, document.to_json().encode())


def load(path: str | Path) -> Document:
    """The document in a file, as the class of its kind."""
    return parse(read_text(path, limit=_LARGEST_FILE), str(path))


def parse(text: str, name: str) -> Document:
    data = _parse_json(text, name)
    foreign = f"{name} is not a fumehood results file"
    if not isinstance(data, dict) or type(data.get("schema")) is not int:
        raise FumehoodError(f'{foreign}: it has no "schema" number')
    if data["schema"] > SCHEMA:
        raise FumehoodError(
            f"{name} has schema {data['schema']}, and this fumehood reads up to {SCHEMA}. "
            "Upgrade fumehood."
        )
    kind = data.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise FumehoodError(f'{foreign}: its "kind" is not one of {", ".join(KINDS)}')
    # These have defaults for a new document. An old one must never pass for today's.
    for key in ("date", "host"):
        if key not in data:
            raise FumehoodError(f'{name} is damaged: it has no "{key}"')
    try:
        return model_of(kind).model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the document"
        raise FumehoodError(f"{name} is damaged at {place}: {first['msg']}") from None


def _parse_json(text: str, name: str) -> object:
    if not text.strip():
        raise FumehoodError(f"{name} is empty")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        # No token of JSON but a string is longer than a few characters.
        near_end = len(text.rstrip()) - error.pos <= len("\\uffff")
        if text.lstrip().startswith("{") and (near_end or error.msg.startswith("Unterminated")):
            raise FumehoodError(f"{name} is cut short: it ends in the middle of its JSON") from None
        raise FumehoodError(f"{name} is not JSON: {error.msg}, at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise FumehoodError(f"{name} is not JSON that can be read: too large or too deep") from None
