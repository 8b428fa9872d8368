"""`fumehood refresh`: update engine releases and advisories from upstream."""

import time

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.cli._parser import Parser
from fumehood.cli._streams import tell
from fumehood.engines.catalog import ENGINES, Engine, find_engine
from fumehood.engines.refresh import Gain, open_feeds, refresh


def main(argv: list[str]) -> int:
    parser = Parser(
        "refresh",
        "Merge upstream releases and advisories, from GitHub's API and from OSV, into your "
        "cache. A run that a rate limit cuts short keeps what it got, and the next goes on.\n\n"
        "Set GITHUB_TOKEN for a higher rate limit. The token needs no permission.",
        examples=["fumehood refresh", "fumehood refresh runc wasmtime"],
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="engines; all if none is named")
    names = parser.parse_args(argv).names
    engines = dict.fromkeys(map(find_engine, names or ENGINES))

    causes: dict[str, list[str]] = {}
    kept = []
    with open_feeds(_wait) as feeds:
        for outcome in refresh(engines, feeds):
            if outcome.gain:
                print(_summary(outcome.engine, outcome.gain), flush=True)
            else:
                kept.append(outcome.engine.name)
            if outcome.error:
                cause = neutralise(str(outcome.error), one_line=True)
                causes.setdefault(cause, []).append(outcome.engine.name)
    if causes:
        lines = [f"{', '.join(failed)}: {cause}" for cause, failed in causes.items()]
        lines += [f"The old data is kept for: {', '.join(kept)}."] if kept else []
        raise FumehoodError("\n".join(lines))
    return 0


def _wait(seconds: float) -> None:
    tell(f"The service asks for a pause: waiting {seconds:.0f} s.")
    time.sleep(seconds)


def _summary(engine: Engine, gain: Gain) -> str:
    advisories = f"new advisories: {gain.advisories}, withdrawn: {gain.withdrawn}"
    if not engine.github_advisories:
        advisories = "advisories: no feed has them, so they keep their date"
    lines = [f"{engine.name:<17} new releases: {gain.releases}, {advisories}"]
    if gain.undated:
        lines.append(f"Tags left for the next run: {gain.undated}.")
    if gain.gap:
        lines.append(gain.gap)
    return f"\n{'':<18}".join(lines)
