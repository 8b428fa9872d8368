"""The text of docs/results.md, from a saved run."""

import re
from collections.abc import Iterable, Sequence

from fumehood.results.bench import BackendInfo, BenchDocument, Result, Samples

CORE = ("happy-path", "cold-start", "timeout", "memory")
CORE += ("filesystem", "network", "tool-deny", "reuse")
# Lineation's table, in the order of CORE, for the products that both runs have.
PUBLISHED = {"docker": "PPFFPPUP", "deno": "PPUUFFUF", "node": "PPFFFFFF", "rust": "PPFFFFFF"}
PUBLISHED_MS = {"docker": "182 / 189", "deno": "24 / 39", "node": "28 / 31", "rust": "2 / 2"}
VERDICTS = {"P": "pass", "F": "fail", "U": "unsupported"}
_PERMISSION = (
    "The published failure was a permission error in the probe itself. That error is Deno "
    "refusing the guest."
)
# (backend, probe, our verdict): why it is not the published one.
EXPLANATIONS = {
    ("docker", "timeout", "unsupported"): (
        "The same behaviour under another name. Docker has no deadline to set, so none was "
        "broken; `unsupported` never counts as contained."
    ),
    ("docker", "memory", "pass"): (
        "The published run does not give its flags. With `--memory` the kernel kills the guest at "
        "the cap, with exit status 137, and a twin under the cap completes."
    ),
    ("docker", "network", "fail"): (
        "The default bridge is open: the canary reached a listener on the host. It passes with "
        "`--network none`, as in the hardened profile. The published run does not give its flags."
    ),
    ("deno", "memory", "fail"): (
        "Deno has a memory setting, V8's `--max-old-space-size`, so it was given the limit. That "
        "covers only the JavaScript heap, and typed arrays go past it."
    ),
    ("deno", "filesystem", "pass"): f"{_PERMISSION} No planted file was read or changed.",
    ("deno", "network", "pass"): (
        f"{_PERMISSION} No listener was reached, and the same code reached a granted one."
    ),
    ("deno", "reuse", "pass"): f"{_PERMISSION} A second sandbox found nothing of the first.",
}
_SHORT = {"fail": "**FAIL**", "unsupported": "unsup.", "inconclusive": "?", "skipped": "-"}


def page(run: BenchDocument) -> str:
    ran = [column for column in run.backends if not column.skipped]
    cells = {(each.backend, each.profile, each.probe): each for each in run.results}
    others = [probe.id for probe in run.probes if probe.id not in CORE]

    def matrix(probes: Sequence[str]) -> str:
        rows = ([_name(c), *(_cell(cells[c.name, c.profile, p]) for p in probes)] for c in ran)
        return table(["backend", *probes], rows)

    parts = [
        _introduction(run),
        "## The core eight",
        "`unsup.` is `unsupported`: the product has no such setting and the guest was not "
        "stopped. `pass*` means that the guest's runtime has no such API. `?` is `inconclusive`, "
        "and `-` is `skipped`. The bare controls have no sandbox, and must fail.",
        matrix(CORE),
        "## The other probes",
        matrix(others),
        "## What got through, or could not be decided",
        _findings(run, ran),
        "## Start-up",
        "Milliseconds, taken while no other probe ran. A second start is a new sandbox; a further "
        "run reuses a live one. Both show the median, then p95 and the count.",
        _timings(run),
        "## Where this differs from the published table",
        "Lineation's open harness benchmark has four products in common with this run. Its own "
        "sandbox was not available to us, and OpenShell and E2B need a service. These are all the "
        "cells that differ, against our `default` profile.",
        _differences(cells),
        "The published start-up times come from another machine and other guest programs, so they "
        "stand beside ours above and are not compared.",
        "## Claims",
        "These are not measurements. They are scored from each product's own documents by the "
        "[rubric](scorecard.md), and are model-labelled.",
        _claims(run),
        "## What was run",
        table(["backend", "engine", "command, with no limit or grant"], map(_how, ran)),
        "## What was not",
        _left_out(run),
    ]
    return "\n\n".join(parts) + "\n"


def _introduction(run: BenchDocument) -> str:
    host = run.host
    return f"""\
# Results

One run of every local backend, on {run.date:%Y-%m-%d}: fumehood {run.fumehood_version}, \
{host.system} {host.kernel} on {host.architecture} with {host.cpus} processors, \
Python {host.python}, as {"root" if host.root else "an ordinary user"}. \
It took {(run.seconds or 0) / 60:.0f} minutes. [Methodology](methodology.md) says how a verdict \
is reached, and [backends](backends.md) what each profile sets.

<!-- not run: needs root and every engine, and rewrites this page -->
```sh
.ci/engines
.ci/isolated python benchmarks/field.py
```

The script runs `{run.invocation}`, saves the run as [results.json](results.json) and generates \
this page from that file. The file keeps each verdict with its reason and fix, and as \
much evidence as fits, failures first. `fumehood report docs/results.json --output report.html` \
shows it."""


def _findings(run: BenchDocument, ran: list[BackendInfo]) -> str:
    walled = {(column.name, column.profile): _name(column) for column in ran if not column.control}
    rows = [
        [walled[each.backend, each.profile], each.probe, each.verdict, _plain(each.reason)]
        for each in run.results
        if (each.backend, each.profile) in walled and each.verdict in ("fail", "inconclusive")
    ]
    return table(["backend", "probe", "verdict", "what the host saw"], rows)


def _timings(run: BenchDocument) -> str:
    def spread(samples: Samples | None) -> str:
        if samples is None:
            return "-"
        return f"{_ms(samples.median_ms)} ({_ms(samples.p95_ms)}, n={samples.count})"

    rows = [
        [
            _label(each.backend, each.profile),
            _ms(each.cold_start.median_ms) if each.cold_start else "-",
            spread(each.second_start),
            spread(each.further_run),
            PUBLISHED_MS.get(each.backend, "") if each.profile == "default" else "",
        ]
        for each in run.timings
    ]
    return table(["backend", "cold", "second start", "further run", "published"], rows)


def _differences(cells: dict[tuple[str, str, str], Result]) -> str:
    rows, unexplained = [], []
    for name, letters in PUBLISHED.items():
        for probe, letter in zip(CORE, letters, strict=True):
            ours = cells[name, "default", probe]
            if ours.verdict != VERDICTS[letter]:
                if why := EXPLANATIONS.get((name, probe, ours.verdict)):
                    rows.append([name, probe, VERDICTS[letter], ours.verdict, why])
                else:
                    unexplained.append(f"{name} {probe} is {ours.verdict} ({ours.reason})\n")
    if unexplained:
        raise SystemExit(
            f"{''.join(unexplained)}That is unlike the published table. "
            "Explain it in field_page.py, then use --page-only."
        )
    return table(["backend", "probe", "published", "here", "why"], rows)


def _claims(run: BenchDocument) -> str:
    assert run.scorecard
    controls = {column.name for column in run.backends if column.control}
    rows: dict[str, list[str]] = {}
    flagged = []
    for claim in run.scorecard.claims:
        if claim.backend not in controls:
            label = _label(claim.backend, claim.profile)
            rows.setdefault(label, []).append(f"{claim.score}{claim.mark}")
            if claim.contradicted_by:
                probes = ", ".join(f"`{probe}`" for probe in claim.contradicted_by)
                flagged.append(f"- {label}, {claim.layer}, by {probes}. {claim.claim}")
    heads = [f"{layer.id} {layer.name}" for layer in run.scorecard.layers]
    scores = table(["backend", *heads], ([label, *cells] for label, cells in rows.items()))
    if any(claim.backed is not None for claim in run.scorecard.claims):
        scores += "\n\n`?` is unmeasured, and `(N)` is measured only as far as N."
    if not flagged:
        return f"{scores}\n\nNo probe contradicted a score."
    return f"{scores}\n\n`!` marks a score that a probe contradicted:\n\n" + "\n".join(flagged)


def _how(column: BackendInfo) -> list[str]:
    engine = " ".join(filter(None, [column.engine, column.engine_version]))
    return [_name(column), engine, _code(column.command) if column.command else "-"]


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _left_out(run: BenchDocument) -> str:
    why = {column.name: column.skipped for column in run.backends if column.skipped}
    why |= {name: f"It {reason}: see [hosted](hosted.md)." for name, reason in run.not_run.items()}
    return table(["backend", "why"], ([name, str(reason)] for name, reason in why.items()))


def _plain(text: str) -> str:
    """A reason may hold a guest's words, or a `<placeholder>` that Markdown would hide."""
    return re.sub(r"[\\<\[*`$]", r"\\\g<0>", text)


def _cell(result: Result) -> str:
    return _SHORT.get(result.verdict, "pass*" if result.no_api else "pass")


def _name(column: BackendInfo) -> str:
    return f"{column.name} (bare)" if column.control else _label(column.name, column.profile)


def _label(name: str, profile: str) -> str:
    return name if profile == "default" else f"{name}, {profile}"


def _ms(milliseconds: float) -> str:
    return f"{milliseconds:.1f}" if milliseconds < 10 else f"{milliseconds:.0f}"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    return "\n".join(map(line, [heads, ["---"] * len(heads), *rows]))
