"""The mix. Each round plays every episode, in a new order, and ends with the checks."""

import faulthandler
import os
import resource
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.soak import growth, honest, hostile, kills
from benchmarks.soak.judge import FAULTS, Judge
from benchmarks.soak.leftovers import Leftovers
from benchmarks.soak.stage import Stage
from fumehood.sandbox.supervisor.launcher import launcher
from fumehood.sandbox.worker.walls.privileges import adopt_orphans

Episode = Callable[[Stage, int], None]

_ROUND = 25_000  # Runs, or nearly.
_KILL_THE_FORK_PARENT = partial(kills.killing, victim="fork parent")
# An episode, how often a round has it, and its runs each time. Cheap runs are the most, so that
# a million take less than half an hour of one processor.
MIX: tuple[tuple[Episode, int, int], ...] = (
    (honest.session, 10, 1800),
    (partial(honest.session, language="javascript"), 2, 400),
    (partial(honest.session, tier="native"), 1, 600),
    (honest.commands, 1, 50),
    (honest.one_off, 2, 10),
    (honest.pooled, 1, 30),
    (partial(honest.pooled, reuse=100), 3, 500),
    (partial(honest.pooled, reuse=100, language="javascript"), 1, 60),
    (growth.long_served, 1, 1000),
    (partial(growth.long_served, language="javascript"), 1, 120),
    (honest.forks, 2, 20),
    (partial(honest.forks, language="javascript"), 1, 8),
    (honest.jobs, 1, 21),
    (honest.paused_readers, 1, 10),
    (partial(honest.paused_readers, tier="native"), 1, 5),
    (honest.abandoned, 1, 3),
    (partial(hostile.reaching, guest="wasm python"), 2, 600),
    (partial(hostile.reaching, guest="wasm javascript"), 1, 100),
    (partial(hostile.reaching, guest="native python"), 1, 100),
    (partial(hostile.reaching, guest="second wall"), 2, 1200),
    (hostile.excesses, 1, 40),
    (hostile.native_excesses, 1, 10),
    (partial(kills.killing, victim="worker"), 5, 0),
    (partial(kills.killing, victim="bubblewrap"), 1, 0),
    (partial(kills.killing, victim="executor"), 1, 0),
    (_KILL_THE_FORK_PARENT, 2, 0),
    (kills.killing_a_caller, 1, 0),
)
_FEWEST_RUNS = 11  # Enough for each attempt of a hostile guest.
_STUCK_SECONDS = 900


def soak(runs: int, seed: int) -> int:
    """Prints its progress and its counts, and returns the number of faults."""
    adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="soak-") as name:
        (temporary := Path(name, "tmp")).mkdir()
        os.environ["TMPDIR"] = str(temporary)
        stage, start = Stage(Path(name), seed), time.monotonic()
        judge, leftovers = stage.judge, Leftovers(stage.judge, temporary)
        print(f"seed {seed}, Linux {os.uname().release}, user {os.geteuid()}", flush=True)
        share, number = min(runs / _ROUND / 4, 1), 0
        while judge.runs.total() < runs or number < 2:  # The first round is what growth is from.
            # In the second half the fork parent is spared, since a leak in it needs time to show.
            _play(stage, share, spare_fork_parent=number > 0 and judge.runs.total() > runs / 2)
            stage.check_canaries()
            leftovers.check()
            number += 1
            print(
                f"{judge.runs.total():>9,} runs, {judge.kills.total():,} kills, "
                f"{judge.faults.total()} faults, {time.monotonic() - start:.0f} s, "
                f"caller {leftovers.last['caller KiB']:,} KiB",
                flush=True,
            )
        faulthandler.cancel_dump_traceback_later()
        launcher.stop()
        stage.close()
    _summarise(judge, leftovers, time.monotonic() - start)
    return judge.faults.total()


def _play(stage: Stage, share: float, *, spare_fork_parent: bool) -> None:
    episodes = [
        (episode, max(round(size * share), min(size, _FEWEST_RUNS)))
        for episode, times, size in MIX
        for _ in range(max(round(times * share), 1))
        if not (spare_fork_parent and episode is _KILL_THE_FORK_PARENT)
    ]
    stage.dice.shuffle(episodes)
    for episode, size in episodes:
        # A run that never returns is lost too. This shows where it waits, and exits with 1.
        faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)
        try:
            episode(stage, size)
        except Exception:
            stage.judge.fault("lost", traceback.format_exc()[-1000:])


def _summarise(judge: Judge, leftovers: Leftovers, seconds: float) -> None:
    print()
    for title, counts in (("runs", judge.runs), ("kills", judge.kills)):
        for kind, count in sorted(counts.items()):
            print(f"{count:>9,}  {kind}")
        print(f"{counts.total():>9,}  {title} in all\n")
    for name, last in leftovers.last.items():
        print(f"{name:<24}{leftovers.first.get(name, last):>9,} at first, {last:>9,} at last")
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    processor = sum(each.ru_utime + each.ru_stime for each in used)
    print(f"\n{seconds:.0f} s, and {processor:.0f} s of processor time")
    print(", ".join(f"{judge.faults[name]} {name}" for name in FAULTS))
