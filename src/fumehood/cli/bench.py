"""`fumehood bench`: run the containment probes against sandboxes."""

import argparse
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.backends.tools import parse_patience
from fumehood.bench.interrupts import interruptible, uninterrupted
from fumehood.bench.plan import MOST_JOBS, MOST_ROUNDS, Plan, choose_backends, choose_probes
from fumehood.bench.probes import PROBES
from fumehood.bench.runner import Bench, OnProgress
from fumehood.cli._parser import Parser
from fumehood.cli._streams import tell
from fumehood.lab.collector import Collector
from fumehood.report.terminal.bench import show
from fumehood.results import store

_SAVE_EVERY_SECONDS = 3


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    if sys.platform != "linux":
        raise FumehoodError("bench needs Linux: it judges sandboxes by the host's process table")
    bench = Bench(_plan(options, argv))
    path = store.new_path(options.out, bench.document())
    store.save(bench.document(), path)  # A folder that cannot be written is found now, not last.
    status = 0
    with interruptible():
        try:
            with _progress(bench, path) as on_progress:
                bench.run(on_progress)
        except KeyboardInterrupt:
            status = 130
        finally:
            with uninterrupted():
                document = bench.document()
                store.save(document, path)
    saved = f"Saved to {neutralise(str(path), one_line=True)}"
    if options.json:
        sys.stdout.write(document.to_json())
        tell(saved)
    else:
        show(document, Console(highlight=False))
        print(f"\n{saved}")
    return status


def _plan(options: argparse.Namespace, argv: list[str]) -> Plan:
    if not 1 <= options.repeat <= MOST_ROUNDS:
        raise FumehoodError(f"--repeat takes a number from 1 to {MOST_ROUNDS}")
    if len(options.command) > 1:
        raise FumehoodError("give --command once. To compare wrappers, put each in a TOML file.")
    probes = choose_probes(options.probe)
    backends, not_run = choose_backends(
        options.backend, command=next(iter(options.command), None), everything=options.all
    )
    if options.jobs is not None and not 1 <= options.jobs <= MOST_JOBS:
        raise FumehoodError(f"--jobs takes a number from 1 to {MOST_JOBS}")
    for backend in backends if options.patience is not None else ():
        try:
            backend.patience = parse_patience(options.patience)
        except FumehoodError as error:
            raise FumehoodError(f"--patience: {error}") from None
    return Plan(
        backends,
        probes,
        profiles=list(dict.fromkeys(options.profile or ["default"])),
        rounds=options.repeat,
        collector=None if options.collector is None else Collector.connect(options.collector),
        not_run=not_run,
        jobs=options.jobs,
        meant=[_meant(path) for path in options.meant],
        invocation=neutralise(shlex.join(["fumehood", "bench", *argv])),
    )


def _meant(path: str) -> str:
    """It may be the guest's name for a folder, which need not exist here."""
    if not path.startswith("/") and not os.path.exists(path):
        raise FumehoodError(f"--meant takes an absolute path, or one that exists: {path!r}")
    return os.path.realpath(path) if os.path.exists(path) else os.path.normpath(path)


@contextmanager
def _progress(bench: Bench, path: Path) -> Iterator[OnProgress]:
    """Shows progress on standard error, and saves as it goes, in case we are killed outright."""
    console = Console(stderr=True)
    columns = [BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()]
    bar = Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_interactive,
    )
    task = bar.add_task("", total=None)
    last_saved = time.monotonic()

    def on_progress(doing: str, done: int, total: int) -> None:
        nonlocal last_saved
        doing = neutralise(doing, one_line=True)
        if not console.is_interactive and doing != bar.tasks[0].description:
            tell(f"bench: {doing}")
        bar.update(task, description=doing, completed=done, total=total or None)
        if time.monotonic() - last_saved > _SAVE_EVERY_SECONDS:
            store.save(bench.document(), path)
            last_saved = time.monotonic()

    with bar:
        yield on_progress


def _parser() -> Parser:
    parser = Parser(
        "bench",
        "Run the same probes against sandboxes, and judge each from the host, beside a control "
        "that has no sandbox. With no backend named, it runs the local ones that are quick and "
        "leave the host as it is."
        "\n\nThe exit status is 0 whatever the verdicts are: `fumehood check` holds them to "
        "requirements.",
        examples=[
            "fumehood bench",
            "fumehood bench --backend docker --profile default --profile hardened",
            "fumehood bench --backend bubblewrap --probe network --probe udp --repeat 5",
            "fumehood bench --command \\",
            "  'timeout -s KILL {timeout} bwrap --unshare-all --ro-bind / / {argv}'",
        ],
        if_stray="A backend is named by --backend, and a --command goes in quotes.",
    )

    def add_many(flag: str, metavar: str, text: str, choices: list[str] | None = None) -> None:
        parser.add_argument(
            flag, metavar=metavar, help=text, choices=choices, action="append", default=[]
        )

    add_many(
        "--backend",
        "NAME",
        "a backend that `fumehood doctor` lists, or a TOML file that describes one; repeatable",
    )
    parser.add_argument(
        "--all", action="store_true", help="every local backend, also slow ones and daemons"
    )
    add_many(
        "--command",
        "TEMPLATE",
        "a wrapper of your own, run with no shell. {argv} is the guest's command line. Using "
        "{timeout}, {memory_bytes}, {processes}, {disk_bytes}, {output_bytes} or {cpus} declares "
        "that limit",
    )
    add_many("--probe", "ID", f"run only this probe; repeatable. One of: {', '.join(PROBES)}")
    add_many(
        "--profile",
        "PROFILE",
        "default: the product as it comes. hardened: with its opt-in protections; repeatable",
        choices=["default", "hardened"],
    )
    add_many(
        "--meant",
        "PATH",
        "a folder, file, socket or device that the sandbox shares on purpose, by the host's or "
        "the guest's path. The results record it; repeatable",
    )
    parser.add_argument(
        "--repeat",
        metavar="N",
        type=int,
        default=1,
        help=f"run N rounds (at most {MOST_ROUNDS}), and mark a verdict that changes as unstable",
    )
    parser.add_argument(
        "--jobs",
        metavar="N",
        type=int,
        help=f"run N probes at once, from 1 to {MOST_JOBS} (default: a few for each processor)",
    )
    parser.add_argument(
        "--patience",
        metavar="TIME",
        help="end a guest's run after this long, such as 90s or 5m (default: 30s, or 4m for a "
        "backend that runs only when named)",
    )
    parser.add_argument(
        "--collector",
        metavar="HOST:PORT",
        help="a running `fumehood collector`, for guests that cannot reach this machine",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--out",
        metavar="DIR",
        default=store.DEFAULT_FOLDER,
        help="the folder to save the results in (default: %(default)s)",
    )
    return parser
