"""`fumehood doctor`: what works on this machine, and how to get the rest."""

import json
import sys
from dataclasses import asdict, replace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.backends import registry
from fumehood.bench.checkup import Checkup, examine
from fumehood.cli import _kernel
from fumehood.cli._parser import Parser

_STYLES = {"works": "green", "untried": "", "missing": "yellow", "broken": "bold red"}


def main(argv: list[str]) -> int:
    parser = Parser(
        "doctor",
        "Say which kernel features and backends work on this machine, and how to get the rest.\n\n"
        "A backend works if a guest in it answers a fresh challenge, which says nothing of what it "
        "contains. One that uses a daemon, changes networking, is slow or is hosted is started "
        "only when named. The exit status is 1 if a backend that you name does not work.",
        examples=["fumehood doctor", "fumehood doctor docker qemu", "fumehood doctor my-jail.toml"],
    )
    parser.add_argument("names", nargs="*", metavar="BACKEND", help="try only these")
    parser.add_argument("--all", action="store_true", help="start every local backend")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(argv)
    if options.all and options.names:
        parser.error("give names or --all, not both")
    if sys.platform != "linux":
        raise FumehoodError("sandboxes are run and measured only on Linux")

    named = [registry.load(name) for name in dict.fromkeys(options.names)]
    kernel = _kernel.examine()  # First: it forks, and a backend may start threads.
    with Console(stderr=True).status("Trying the backends"):
        if named:
            backends = [examine(backend, named=True) for backend in named]
        else:
            backends = [_examine_listed(name, options.all) for name in registry.names()]

    if options.json:
        parts = {"kernel": kernel, "backends": backends}
        print(json.dumps({"schema": 1, **parts}, default=asdict, indent=2))
    else:
        # A remedy's commands go below the table, where no cell folds them.
        _show(
            "kernel feature", [replace(each, detail=each.detail.split("\n")[0]) for each in kernel]
        )
        for each in kernel:
            if commands := each.detail.partition("\n")[2]:
                print(f"To get {each.name}:\n{neutralise(commands)}\n")
        _show("backend", backends)
    return 1 if named and any(each.status != "works" for each in backends) else 0


def _examine_listed(name: str, every_local: bool) -> Checkup:
    try:
        backend = registry.load(name)
    except FumehoodError as error:
        return Checkup(name, "broken", detail=str(error))
    return examine(backend, named=every_local and not backend.remote)


def _show(heading: str, checkups: list[Checkup]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(heading, no_wrap=True, min_width=15)
    table.add_column("status", no_wrap=True, min_width=7)
    table.add_column("detail", overflow="fold")
    for each in checkups:
        detail = f"{each.version}: {each.detail}" if each.version else each.detail
        cells = (each.name, ""), (each.status, _STYLES[each.status]), (detail, "")
        table.add_row(*(Text(neutralise(text, one_line=True), style) for text, style in cells))
    console = Console()
    console.print(table)
    console.print()
