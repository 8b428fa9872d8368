"""Any mix of saved documents, arranged by the sandbox or repository that each speaks of."""

import datetime
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from fumehood._base.errors import FumehoodError
from fumehood._base.files import read_text
from fumehood.results import store
from fumehood.results.audit import AuditDocument
from fumehood.results.bench import BackendInfo, BenchDocument, ProbeInfo, Result, Timing
from fumehood.results.document import Document
from fumehood.results.engine import Build, EngineDocument
from fumehood.results.pins import PinsDocument
from fumehood.results.scorecard import Claim, Scorecard

MOST_DOCUMENTS = 1000
_LARGEST_FILE = 64 << 20
_HOW_TO_SAVE = f"`fumehood bench` and `audit` save their results in {store.DEFAULT_FOLDER}/."
_YEARS = range(2000, 3000)

D = TypeVar("D", bound=Document, covariant=True)


@dataclass(frozen=True)
class Saved(Generic[D]):
    path: str
    document: D

    @property
    def day(self) -> datetime.date:
        return self.document.date.astimezone(datetime.UTC).date()


@dataclass(frozen=True)
class Cell:
    """One probe's result, with the run and the column that it came from."""

    result: Result
    backend: BackendInfo
    run: Saved[BenchDocument]


@dataclass
class Sandbox:
    """One backend under one profile. Every list is oldest first."""

    name: str
    profile: str
    wrapper: str | None
    """What tells apart the sandboxes that have no name of their own."""
    number: int | None = None
    """Set where several have the same name and profile."""
    columns: list[tuple[BackendInfo, Saved[BenchDocument]]] = field(default_factory=list)
    cells: dict[str, list[Cell]] = field(default_factory=dict)
    audits: list[Saved[AuditDocument]] = field(default_factory=list)

    @property
    def info(self) -> BackendInfo | None:
        return self.columns[-1][0] if self.columns else None

    @property
    def audit(self) -> AuditDocument | None:
        return self.audits[-1].document if self.audits else None

    @property
    def control(self) -> bool:
        return bool(self.columns) and all(info.control for info, _ in self.columns)

    @property
    def skipped(self) -> str | None:
        never_ran = all(info.skipped for info, _ in self.columns)
        return self.info.skipped if self.info and never_ran else None

    @property
    def stand_in(self) -> bool:
        return any(info.stand_in for info, _ in self.columns) or any(
            each.document.stand_in for each in self.audits
        )

    @property
    def title(self) -> str:
        return f"{self.name} {self.number}" if self.number else self.name

    @property
    def notes(self) -> list[str]:
        """What must always be read with the name."""
        return [self.profile] * (self.profile != "default") + ["stand-in"] * self.stand_in

    @property
    def label(self) -> str:
        return f"{self.title} ({', '.join(self.notes)})" if self.notes else self.title

    def newest(self, probe: str) -> Cell | None:
        return self.cells[probe][-1] if probe in self.cells else None


class Collection:
    def __init__(self, documents: Sequence[Saved[Document]]) -> None:
        self.documents = sorted(documents, key=lambda each: each.document.date)
        self.probes: dict[str, ProbeInfo] = {}
        self.runs: list[Saved[BenchDocument]] = []
        self.scans: list[Saved[PinsDocument]] = []
        self.engines: list[Saved[EngineDocument]] = []
        self._sandboxes: dict[tuple[str, str, str | None], Sandbox] = {}
        for saved in self.documents:
            if isinstance(saved.document, BenchDocument):
                self._add_run(Saved(saved.path, saved.document))
            elif isinstance(saved.document, PinsDocument):
                self.scans.append(Saved(saved.path, saved.document))
            elif isinstance(saved.document, EngineDocument):
                self.engines.append(Saved(saved.path, saved.document))
        # After the runs, whose order of backends is the one to show.
        for saved in self.documents:
            if isinstance(audit := saved.document, AuditDocument):
                self._sandbox(audit.backend, audit.profile, _wrapper_of(audit)).audits.append(
                    Saved(saved.path, audit)
                )
        self.sandboxes = list(self._sandboxes.values())
        self._number_namesakes()

    @property
    def newest_scans(self) -> list[Saved[PinsDocument]]:
        """One for each repository: the one that describes its latest day."""
        by_day = sorted(self.scans, key=lambda each: each.document.as_of)
        return list({each.document.source: each for each in by_day}.values())

    def builds(self) -> Iterator[Build]:
        """Everything that was judged by the data on releases and advisories."""
        for document in (saved.document for saved in self.documents):
            if isinstance(document, Build):
                yield document
            elif isinstance(document, PinsDocument):
                yield from (pin for pin in document.pins if pin.role != "test")
            elif isinstance(document, AuditDocument) and isinstance(document.build, Build):
                yield document.build

    def timings(self, run: Saved[BenchDocument]) -> list[tuple[Sandbox, Timing]]:
        timings = {(each.backend, each.profile): each for each in run.document.timings}
        return [
            (sandbox, timings[sandbox.name, sandbox.profile])
            for sandbox in self.sandboxes
            if (sandbox.name, sandbox.profile) in timings
            and any(source is run for _, source in sandbox.columns)
        ]

    def claims(self) -> tuple[Scorecard | None, list[tuple[Sandbox, dict[str, Claim]]]]:
        """The newest rubric, and each product's claims by layer. A control claims nothing."""
        cards = [run.document.scorecard for run in self.runs if run.document.scorecard]
        claims: dict[tuple[str, str], dict[str, Claim]] = {}
        for claim in (claim for card in cards for claim in card.claims):
            claims.setdefault((claim.backend, claim.profile), {})[claim.layer] = claim
        rows = [
            (sandbox, claims[sandbox.name, sandbox.profile])
            for sandbox in self.sandboxes
            if (sandbox.name, sandbox.profile) in claims and not sandbox.control
        ]
        return (cards[-1] if rows else None), rows

    def _sandbox(self, name: str, profile: str, wrapper: str | None) -> Sandbox:
        return self._sandboxes.setdefault((name, profile, wrapper), Sandbox(name, profile, wrapper))

    def _add_run(self, run: Saved[BenchDocument]) -> None:
        document = run.document
        self.runs.append(run)
        self.probes |= {probe.id: probe for probe in document.probes}
        columns = {(info.name, info.profile): info for info in document.backends}
        if len(columns) < len(document.backends):
            raise FumehoodError(f"{run.path} is damaged: it lists one backend twice")
        owners = {}
        for key, info in columns.items():
            owners[key] = self._sandbox(*key, info.command if info.name == "command" else None)
            owners[key].columns.append((info, run))
        for result in document.results:
            key = result.backend, result.profile
            if key not in columns or result.probe not in self.probes:
                raise FumehoodError(
                    f"{run.path} is damaged: it has a result of {result.probe} on "
                    f"{result.backend}, and does not list both"
                )
            owners[key].cells.setdefault(result.probe, []).append(Cell(result, columns[key], run))

    def _number_namesakes(self) -> None:
        counts = Counter((each.name, each.profile) for each in self.sandboxes)
        seen: Counter[tuple[str, str]] = Counter()
        for sandbox in self.sandboxes:
            if counts[key := (sandbox.name, sandbox.profile)] > 1:
                seen[key] += 1
                sandbox.number = seen[key]


def _wrapper_of(audit: AuditDocument) -> str | None:
    if audit.backend == "pid":
        return ", ".join(f"{each.name} {each.pid}" for each in audit.runtime.processes[:1])
    return audit.command if audit.backend == "command" else None


def load(paths: Sequence[str]) -> Collection:
    """Each path is a document, a list of them as `audit --json` prints, or a folder of files."""
    documents: list[Saved[Document]] = []
    for file in dict.fromkeys(file for path in paths for file in _files(path)):
        for name, text in _texts(file):
            document = store.parse(text, name)
            if document.date.year not in _YEARS:
                raise FumehoodError(f"{name} is damaged: its date is {document.date}")
            documents.append(Saved(file, document))
            if len(documents) > MOST_DOCUMENTS:
                raise FumehoodError(f"there are more than {MOST_DOCUMENTS} documents to read")
    return Collection(documents)


def _files(path: str) -> list[str]:
    try:
        files = sorted(str(each) for each in Path(path).iterdir() if each.suffix.lower() == ".json")
    except FileNotFoundError:
        raise FumehoodError(f"cannot read {path}: it does not exist. {_HOW_TO_SAVE}") from None
    except OSError:
        return [path]  # Reading it as a file says what is wrong, if anything is.
    if not files:
        raise FumehoodError(f"the folder {path} holds no .json file. {_HOW_TO_SAVE}")
    return files


def _texts(file: str) -> list[tuple[str, str]]:
    text = read_text(file, limit=_LARGEST_FILE)
    if not text.lstrip().startswith("["):
        return [(file, text)]
    try:
        items = [json.dumps(item) for item in json.loads(text)]
    except (ValueError, RecursionError):
        raise FumehoodError(f"{file} is cut short, or is not JSON") from None
    if not items:
        raise FumehoodError(f"{file} is not a fumehood results file: it is an empty list")
    return [(f"{file}, item {number},", item) for number, item in enumerate(items, start=1)]
