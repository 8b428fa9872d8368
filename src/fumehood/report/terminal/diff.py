"""The changes between two runs, for a terminal or a CI log."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from fumehood.report.diff.compare import Change
from fumehood.report.terminal.engine import counted, plain

_EFFECTS = {
    "regression": ("REGRESSION", "bold red"),
    "improvement": ("improved", "green"),
    "change": ("changed", "yellow"),
}


def diff_lines(changes: Sequence[Change]) -> Iterator[Text]:
    if not changes:
        yield Text("Nothing changed. Timings are not compared.")
        return
    for change in sorted(changes, key=lambda each: list(_EFFECTS).index(each.effect)):
        word, style = _EFFECTS[change.effect]
        yield Text.assemble(
            (f"{word:<12}", style),
            plain(f"{change.subject}: {change.what}", "bold"),
            plain(f"  {change.old} -> {change.new}"),
            plain(f"  ({change.detail})" if change.detail else "", "dim"),
        )
    counts = Counter[str](change.effect for change in changes)
    yield Text()
    yield Text(", ".join(counted(counts[effect], effect) for effect in _EFFECTS) + ".")
