"""Takes turns between contestants, so that a busy moment falls on all of them alike."""

import math
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field

# One turn: it does the work, checks the answer, and returns the figure.
Turn = Callable[[], float]


@dataclass
class Target:
    ours: str
    peer: str | None  # With none, `bound` is a figure and not a ratio.
    bound: float
    at_least: bool = False


@dataclass
class Contest:
    title: str
    unit: str
    # The text in place of a turn says why that contestant is absent.
    turns: dict[str, Turn | str]
    rounds: int
    targets: list[Target] = field(default_factory=list)
    # Seconds before each turn, for the last one's background work to end.
    pause: float = 0.02
    samples: dict[str, list[float]] = field(default_factory=dict)

    def hold(self, share: float) -> None:
        present = [(name, turn) for name, turn in self.turns.items() if callable(turn)]
        order = random.Random(0)
        self.samples = {name: [] for name, _ in present}
        for warming_up in [True] + [False] * max(round(self.rounds * share), 1):
            for name, turn in order.sample(present, len(present)):
                time.sleep(self.pause)
                figure = turn()
                if not warming_up:
                    self.samples[name].append(figure)

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def p95(self, name: str) -> float:
        ranked = sorted(self.samples[name])
        return ranked[math.ceil(0.95 * len(ranked)) - 1]


def timed(work: Callable[[], object], expected: object) -> Turn:
    """Milliseconds that `work` takes. A wrong answer ends the benchmark."""

    def turn() -> float:
        start = time.perf_counter()
        answer = work()
        elapsed = time.perf_counter() - start
        if answer != expected:
            raise SystemExit(f"expected {expected!r}, and got {answer!r}")
        return elapsed * 1000

    return turn


def output_of(*argv: str) -> str:
    """Run a whole process, in a clean environment: inherited variables can double Node's time."""
    env = {"PATH": "/usr/bin:/bin", "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
    env |= {
        name: os.environ[name] for name in ("DOCKER_HOST", "DOCKER_CONFIG") if name in os.environ
    }
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else f"exit {done.returncode}: {done.stderr}"


def process(argv: list[str | None], expected: str = "1\n") -> Turn | str:
    """None in `argv` stands for a program that was not found."""
    words = [word for word in argv if word is not None]
    return timed(lambda: output_of(*words), expected) if words == argv else "not installed"
