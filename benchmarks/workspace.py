"""Measures how long a sandbox with a large workspace takes to start, beside `cp -a`.

    python benchmarks/workspace.py [--files 20000] [--repeats 7]

A start lasts from `Sandbox(...)` until a first command has ended. The project, the cache that holds
a review's copy, and the copy by `cp` are all in TMPDIR. The contenders take turns.
"""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from fumehood import Policy, Sandbox


def make_project(top: Path, files: int) -> None:
    """Twenty files a folder. Their sizes have a median of 3 KB and a long tail, as source has."""
    chance = random.Random(0)
    for number in range(files):
        folder = top / f"package{number // 400}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_bytes(
            chance.randbytes(int(chance.lognormvariate(8, 1)))
        )
    subprocess.run(["git", "init", "--quiet", top], check=True)


def copy(project: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(["cp", "-a", project, folder], check=True)
        return {"cp -a": time.perf_counter() - began}


def start(project: Path, *, review: bool) -> dict[str, float]:
    name, began = "review" if review else "live", time.perf_counter()
    with Sandbox(Policy(workspace=project, review=review), tier="native") as box:
        assert box.exec(["true"]).exit_code == 0
        first = time.perf_counter()
        box.exec(["true"])
        second = time.perf_counter()
        times = {f"{name}: start": first - began, f"{name}: a further command": second - first}
        if review:
            assert box.changes() == []
            times["review: changes()"] = time.perf_counter() - second
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FUMEHOOD_CACHE"] = f"{folder}/cache"
        make_project(project := Path(folder, "project"), options.files)
        rounds = [
            copy(project) | start(project, review=True) | start(project, review=False)
            for _ in range(options.repeats)
        ]
    print("| | median | times `cp -a` | least and most |\n| --- | --- | --- | --- |")
    for name in rounds[0]:
        seconds = statistics.median(each[name] for each in rounds)
        ratios = sorted(each[name] / each["cp -a"] for each in rounds)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"| {name} | {1000 * seconds:.0f} ms | {statistics.median(ratios):.2f} | {spread} |")


if __name__ == "__main__":
    main()
