"""The engine versions that a repository pins."""

import datetime
from typing import Annotated, Literal

from pydantic import Field

from fumehood.results.document import Document, Record
from fumehood.results.engine import AdvisoryClass, Build

Role = Literal["default", "alternative", "library", "test"]
Bump = Literal["none", "partial", "automatic", "floating"]
Resolution = Literal["exact", "floating", "unresolved"]


class Exposure(Record):
    """A time in which a published advisory's range held the pinned version."""

    id: str
    advisory_class: Annotated[AdvisoryClass, Field(alias="class")]
    status: Literal["open", "conditional", "unverified"]
    start: datetime.date
    end: datetime.date | None
    """Null while it lasts."""


class Period(Record):
    """A value that the pin held."""

    raw: str
    version: str | None
    since: datetime.date | None
    """Null where the history is cut off before it."""
    until: datetime.date | None
    """Null for the present value."""
    commit: str | None
    file: str
    exposures: list[Exposure] = Field(default_factory=list)


class ReleaseRange(Record):
    """The stable releases in the data that a range of versions admits."""

    lowest: str
    highest: str
    releases: int


class Pin(Build):
    file: str
    line: int | None
    """Where the value is written. Null for a submodule."""
    name: str
    """The variable, key or package that holds it."""
    raw: str
    role: Role
    resolution: Resolution
    """`floating` is chosen at build time; `unresolved` is fixed, but not by a version seen here."""
    range: ReleaseRange | None = None
    """Where set, `advisories` are those of any release in it, each with its `extent`."""
    note: str | None = None
    since: datetime.date | None
    age_days: int | None
    history: list[Period] = Field(default_factory=list)
    """Oldest first, ending with the present value. Empty where there is no history."""
    usual_gap_days: int | None = None
    """The median time between changes of the value."""
    bump: Bump
    bump_reason: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class UpstreamRelease(Record):
    version: str
    date: datetime.date


class Finding(Record):
    """A warning about a line of the repository."""

    id: Literal["docs-mismatch", "privileged"]
    file: str
    line: int
    message: str


class Origin(Record):
    """Tells one repository from another, which a `source` such as `.` does not."""

    name: str
    """The last part of its path or URL."""
    location: str
    """A digest of its URL, or of its absolute path."""
    first_commit: str | None
    """Null where there is no history, or the clone is shallow."""


class Mention(Record):
    """A line that shows the use of an engine for which no default pin was found."""

    engine: str
    file: str
    line: int
    text: str


class PinsDocument(Document):
    kind: Literal["pins"] = "pins"
    source: str
    """The path or URL, without any password."""
    origin: Origin | None = None
    commit: str | None
    """Null for a folder with no history."""
    as_of: datetime.date
    pins: list[Pin]
    mentions: list[Mention] = Field(default_factory=list)
    warnings: list[Finding] = Field(default_factory=list)
    releases: dict[str, list[UpstreamRelease]] = Field(default_factory=dict)
    """Each pinned engine's stable releases up to `as_of`, by date."""
    notes: list[str] = Field(default_factory=list)
    """What limited the search: a shallow clone, files too large to read."""
