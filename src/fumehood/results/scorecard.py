"""What products claim, layer by layer. None of it is a measurement."""

from typing import Literal

from pydantic import Field

from fumehood.results.document import Record


class Layer(Record):
    id: str
    name: str
    levels: list[str]
    """The rubric: what earns each score, from 0 to 4."""


class Source(Record):
    title: str
    url: str | None = None


class Claim(Record):
    backend: str
    profile: str
    layer: str
    score: int = Field(ge=0, le=4)
    claim: str
    """What the sources say, in our words."""
    sources: list[Source]
    probes: list[str] = Field(default_factory=list)
    """The probes whose failure would contradict this score."""
    contradicted_by: list[str] = Field(default_factory=list)
    """Those of them that failed in this run."""


class Scorecard(Record):
    """The scores have no total, and a backend that nobody has scored has no claims here."""

    basis: Literal["claims"] = "claims"
    labelled_by: Literal["model"] = "model"
    as_of: str
    """The date on which the sources were read."""
    layers: list[Layer]
    claims: list[Claim]
