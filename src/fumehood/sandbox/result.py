"""How a run ended."""

from __future__ import annotations

import binascii

from fumehood._base.startup import TYPE_CHECKING, Record
from fumehood.sandbox import values

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

SCHEMA = 1


class Result(Record):
    """What a run printed and returned, and what confined it. docs/python-api.md has the fields."""

    status: str
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    value: Any
    walls: list[str]
    approximate: list[str]
    stopped_by: str | None
    reason: str | None
    session_alive: bool
    duration: float
    displays: Sequence[dict[str, str | bytes]] = ()
    # The defaults are for the answer of an older daemon.
    recovered: bool = False
    cpu_time: float = 0.0
    peak_memory: int = 0
    reused_worker: bool = False

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def to_dict(self) -> dict[str, Any]:
        """The document that `fumehood run --json` prints."""
        document: dict[str, Any] = {"schema": SCHEMA}
        for name, field in vars(self).items():
            if not name.endswith("_bytes"):
                document[name] = values.to_json(field)
                continue
            stream = name.removesuffix("_bytes")
            document[stream] = text = field.decode(errors="replace")
            if text.encode() != field:
                document[f"{stream}_base64"] = binascii.b2a_base64(field, newline=False).decode()
        return document

    @classmethod
    def _from_dict(cls, document: dict[str, Any]) -> Result:
        names = (name for name in cls.__annotations__ if not name.endswith("_bytes"))
        # A field may be missing only if it has a default.
        fields = {n: document[n] for n in names if n in document or not hasattr(cls, n)}
        for stream in ("stdout", "stderr"):
            exact = document.get(f"{stream}_base64")
            data = binascii.a2b_base64(exact) if exact else document[stream].encode()
            fields[f"{stream}_bytes"] = data
        fields["displays"] = values.from_json(document.get("displays", []))
        return cls(**fields | {"value": values.from_json(document["value"])})
