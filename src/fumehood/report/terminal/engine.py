"""One build of an engine, for a terminal."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fumehood._base.terminal import neutralise
from fumehood.results.engine import Advisory, Build

_STANDINGS = {
    "affected": ("affected", "bold red"),
    "maybe-affected": ("may be affected", "bold yellow"),
    "not-known": ("not known", "bold yellow"),
    "none-known": ("no known advisory applies", "bold"),
}
_STATUS_STYLES = {
    "open": "red",
    "conditional": "yellow",
    "unverified": "yellow",
    "backported": "green",
}

Row = tuple[str, RenderableType]


def plain(text: object, style: str = "") -> Text:
    """Text from a feed or a repository, which can neither mark up nor act on the terminal."""
    return Text(neutralise(str(text), one_line=True), style, overflow="fold")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def build_view(build: Build) -> RenderableType:
    rows = [*version_rows(build), *advisory_rows(build)]
    if build.advisory_history:
        classes = ", ".join(f"{count} {name}" for name, count in build.advisory_history.items())
        rows.append(("history", plain(f"in all versions: {classes}")))
    if build.fuzzing:
        rows.append(("fuzzing", plain(f"{build.fuzzing.summary} (seen {build.fuzzing.seen})")))
    return card(
        heading(build, f"{build.engine_class}, as of {build.as_of}"), [*rows, data_row(build)]
    )


def grid(rows: Sequence[Sequence[RenderableType]], gap: int = 2, **label_column: Any) -> Table:
    """Only the last column wraps. `label_column` holds rich's options for the others."""
    table = Table.grid(padding=(0, gap))
    for _ in range(len(rows[0]) - 1 if rows else 1):
        table.add_column(no_wrap=True, **label_column)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def indented(part: RenderableType) -> RenderableType:
    return Padding(part, (0, 0, 0, 2), expand=False)


def card(title: Text, rows: list[Row]) -> RenderableType:
    return Group(title, indented(grid(rows, style="dim", min_width=10)))


def heading(build: Build, detail: str) -> Text:
    name = f"{build.engine} {build.version or ''}".rstrip()
    words, style = _STANDINGS[build.standing]
    return Text.assemble(plain(name, "bold"), ": ", (words, style), plain(f"  ({detail})", "dim"))


def version_rows(build: Build) -> list[Row]:
    rows: list[Row] = []
    if build.package:
        rows.append(("package", plain(build.package)))
    if build.released and build.release_age_days is not None:
        age = counted(build.release_age_days, "day")
        rows.append(("released", plain(f"{build.released}, {age} old")))
    lag = (
        "not known" if build.releases_behind is None else counted(build.releases_behind, "release")
    )
    if build.releases_behind is not None and build.as_of > build.data_date:
        lag = f"at least {lag}" if build.releases_behind else "not known beyond the data"
    latest = f"; the latest in the data is {build.latest}" if build.latest else ""
    return [*rows, ("behind", plain(lag + latest))]


def advisory_rows(build: Build) -> list[Row]:
    rows: list[Row] = [
        ("in all" if advisory.extent else "advisory", _advisory_view(advisory))
        for advisory in build.advisories
        if advisory.extent != "some"
    ]
    # A wide range meets dozens of these, so each gets a few words only.
    if some := [f"{a.id} ({a.advisory_class})" for a in build.advisories if a.extent == "some"]:
        rows.append(("in some", plain(", ".join(some), "yellow")))
    if build.ruled_out:
        rows.append(("ruled out", plain(f"{', '.join(build.ruled_out)}: precondition not met")))
    return rows + [("not known", plain(reason, "yellow")) for reason in build.not_known]


def data_row(build: Build) -> Row:
    age = f"to {build.data_date}, {counted(build.data_age_days, 'day')} old"
    if build.as_of > build.data_date:
        age += ". Nothing later is known: run `fumehood refresh`."
    return "data", plain(age)


def _advisory_view(advisory: Advisory) -> RenderableType:
    facts: list[str] = [advisory.advisory_class]
    if advisory.days_exposed is not None:
        facts.append(f"{counted(advisory.days_exposed, 'day')} exposed")
    facts.append(f"fixed in {advisory.fixed_in}" if advisory.fixed_in else "no fixed release known")
    title = Text.assemble(
        plain(advisory.id, "bold"),
        " ",
        (advisory.status, _STATUS_STYLES[advisory.status]),
        plain(f": {', '.join(facts)}"),
    )
    reason = "" if advisory.status == "open" and not advisory.precondition else advisory.reason
    return Group(title, plain(f"{advisory.summary} {reason}".strip(), "dim"))
