import argparse
import itertools
import os
import platform
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed import __doc__ as description
from benchmarks.speed import live, processes, state, tools
from benchmarks.speed.timing import Contest, Target


def main() -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--docker", action="store_true", help="include Docker, through its daemon")
    parser.add_argument("--wheel", type=Path, help="reinstall this here, to time a first run")
    parser.add_argument("--share", type=float, default=1, help="this share of the usual rounds")
    parser.add_argument("--only", default="", help="the contests whose title holds this")
    flags = parser.parse_args()
    print(f"Python {platform.python_version()}, Linux {platform.release()}, {os.cpu_count()} CPUs")
    with ExitStack() as stack:
        for contest in itertools.chain(
            live.contests(stack, seconds=3 * flags.share),
            tools.contests(stack),
            state.contests(stack, share=flags.share),
            processes.contests(stack, docker=flags.docker, wheel=flags.wheel),
        ):
            if flags.only in contest.title:
                contest.hold(flags.share)
                print(table(contest))
                sys.stdout.flush()


def table(contest: Contest) -> str:
    ours = next(iter(contest.turns))
    lines = [f"\n**{contest.title}** ({contest.unit})\n"]
    lines += ["| | median | p95 | n | the first row, as a ratio to this |", "| --- " * 5 + "|"]
    for name, turn in contest.turns.items():
        if isinstance(turn, str):
            lines.append(f"| {name} | {turn} | | | |")
            continue
        ratio = contest.median(ours) / contest.median(name) if ours in contest.samples else 0
        cells = [f"{contest.median(name):.3g}", f"{contest.p95(name):.3g}"]
        cells += [str(len(contest.samples[name])), f"{ratio:.2f}" if ratio and name != ours else ""]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join([*lines, "", *(verdict(contest, target) for target in contest.targets)])


def verdict(contest: Contest, target: Target) -> str:
    measure = f"x {target.peer}" if target.peer else contest.unit
    wanted = f"Target: at {'least' if target.at_least else 'most'} {target.bound:g} {measure}."
    if not {target.ours, target.peer or target.ours} <= contest.samples.keys():
        return f"{wanted} Not measured."
    figure = contest.median(target.ours) / (contest.median(target.peer) if target.peer else 1)
    met = figure >= target.bound if target.at_least else figure <= target.bound
    return f"{wanted} {'Met' if met else 'Missed'} by {target.ours}: {figure:.2f}."


main()
