"""`fumehood refresh`: update engine releases and advisories from upstream."""

import sys
import time

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.cli._parser import Parser
from fumehood.engines.catalog import ENGINES, Engine, find_engine
from fumehood.engines.feeds.client import FeedError, Unavailable
from fumehood.engines.refresh import Gain, open_feeds, refresh, stalest_first


def main(argv: list[str]) -> int:
    parser = Parser(
        "refresh",
        "Merge upstream releases and advisories, from GitHub's API and from OSV, into your "
        "cache. An engine's data is replaced whole or not at all.\n\n"
        "Set GITHUB_TOKEN for a higher rate limit. The token needs no permission.",
        examples=["fumehood refresh", "fumehood refresh runc wasmtime"],
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="engines; all if none is named")
    names = parser.parse_args(argv).names
    waiting = stalest_first(dict.fromkeys(map(find_engine, names or ENGINES)))

    causes = []
    with open_feeds(_wait) as feeds:
        for engine in list(waiting):
            try:
                print(_summary(engine, refresh(engine, feeds)), flush=True)
                waiting.remove(engine)
            except FeedError as error:
                causes.append(f"{engine.name}: {neutralise(str(error), one_line=True)}")
                if isinstance(error, Unavailable):
                    break
    if waiting:
        kept = ", ".join(engine.name for engine in waiting)
        raise FumehoodError("\n".join([*causes, f"The old data is kept for: {kept}."]))
    return 0


def _wait(seconds: float) -> None:
    print(f"The service asks for a pause: waiting {seconds:.0f} s.", file=sys.stderr)
    time.sleep(seconds)


def _summary(engine: Engine, gain: Gain) -> str:
    advisories = f"new advisories: {gain.advisories}, withdrawn: {gain.withdrawn}"
    if not engine.github_advisories:
        advisories = "advisories: no feed has them, so they keep their date"
    return f"{engine.name:<17} new releases: {gain.releases}, {advisories}"
