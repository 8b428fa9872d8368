"""Fuzzes our parsers with atheris, each in a process of its own. Exits 1 if an input fails."""

import argparse
import io
import os
import random
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import atheris


@contextmanager
def _instrumented() -> Iterator[None]:
    with atheris.instrument_imports(include=["fumehood"]), redirect_stderr(io.StringIO()):
        yield


with _instrumented():
    from fuzz.mutations import mutate
    from fuzz.target import LONGEST_INPUT, Target, scratch_folder
    from fuzz.targets import TARGETS

_MOST_MEGABYTES = 1024
_HANG_SECONDS = 120  # Wall time. A target's own cap is in processor time, and is much lower.


def _fuzz(target: Target, folder: Path, seconds: float) -> None:
    """Never returns. libFuzzer saves an input that passes a cap, and we any other that fails."""
    with _instrumented():  # For what is imported only at its first use.
        for seed in target.seeds:
            target.read(seed)
    clock = time.monotonic if target.slow else time.process_time  # Its work is in other processes.
    inputs, end = 0, clock() + seconds

    def one(data: bytes) -> None:
        nonlocal inputs
        inputs += 1
        try:
            target.try_input(data)
        except Exception:
            (folder / "failed-input").write_bytes(data)
            traceback.print_exc()
            os._exit(1)
        if clock() > end:
            os.write(1, b"%9d inputs" % inputs)
            os._exit(0)

    def either_way(data: bytes, longest: int, seed: int) -> bytes:
        if seed % 2:
            return bytes(atheris.Mutate(data, longest))
        return mutate(data, random.Random(seed))[:longest]

    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), 2)
    caps = [f"-max_len={LONGEST_INPUT}", f"-rss_limit_mb={_MOST_MEGABYTES}"]
    caps += [f"-timeout={_HANG_SECONDS}", f"-artifact_prefix={folder}/"]
    atheris.Setup(["fuzz", str(corpus), *caps], one, custom_mutator=either_way)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=20, help="of processor time, for each")
    parser.add_argument("--out", type=Path, default="build/fuzz", help="for corpora and findings")
    options = parser.parse_args()
    if unknown := set(options.names) - TARGETS.keys():
        parser.error(f"{min(unknown)} is not a target. They are: {', '.join(TARGETS)}")
    out, failed = options.out.resolve(), False
    for name in options.names or TARGETS:
        print(f"{name:<20}", end="", flush=True)
        with scratch_folder():
            if not (child := os.fork()):
                try:
                    _fuzz(TARGETS[name], out / name, options.seconds)
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(1)
            status = os.waitpid(child, 0)[1]
        print(f"   FAILED: see {out / name}/log, and the input beside it" if status else "")
        failed |= bool(status)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
