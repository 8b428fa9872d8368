"""Many mixed runs. Exits 1 if anything escaped, crossed, was orphaned, leaked or was lost."""

import argparse
import random
import sys

from benchmarks.soak.rounds import soak


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, metavar="N", help="at least N")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the mix")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    return 1 if soak(options.runs, options.seed) else 0


if __name__ == "__main__":
    sys.exit(main())
