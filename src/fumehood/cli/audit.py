"""`fumehood audit`: what a running sandbox really is."""

import argparse
import os
import sys

from fumehood._base.errors import FumehoodError
from fumehood._base.terminal import neutralise
from fumehood.cli._parser import Parser
from fumehood.cli._streams import tell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.audit.document import Options
    from fumehood.backends.interface import Backend
    from fumehood.results.audit import AuditDocument

_CLAIM_STATUS = {"contradicted": 1, "undecided": 3}


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    if arguments.script:
        from fumehood.audit.inside import script

        sys.stdout.write(script())
        return 0
    if sys.platform != "linux" and arguments.file is None:
        raise FumehoodError("the audit reads Linux's /proc, so it runs only on Linux")
    from fumehood.results import store

    jobs = _jobs(arguments)
    audits: list[AuditDocument] = []
    failures = 0
    for job in jobs:
        try:
            audits.append(job())
            # Each is saved as it is done, so an interruption loses only the one under way.
            path = store.new_path(arguments.out or store.DEFAULT_FOLDER, audits[-1])
            store.save(audits[-1], path)
            _tell(f"saved {path}")
        except FumehoodError as error:
            _tell(f"fumehood: {error}")
            failures += 1
    if audits:
        _show(audits, as_json=arguments.json, several=len(jobs) > 1)
    claims = {audit.runtime.claim.verdict for audit in audits if audit.runtime.claim}
    return 2 if failures else min((s for v, s in _CLAIM_STATUS.items() if v in claims), default=0)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser(
        "audit",
        "Start a sandbox, attach to a running one, or look from inside one, and answer four "
        "questions with evidence: "
        "which engine really runs, which build it is, what confines the engine itself, and what "
        "the guest sees of the host and the network. Several backends are shown side by side.\n\n"
        "The exit status is 0 whatever is found, unless --claim is contradicted (1) or cannot be "
        "decided (3).",
        examples=[
            "fumehood audit bubblewrap",
            "fumehood audit fumehood docker gvisor --profile hardened",
            "fumehood audit --command 'vendor-sandbox run -- {argv}' --claim microvm",
            "fumehood audit --pid 4242 --source https://github.com/VENDOR/SANDBOX",
            "fumehood audit --container web",
            "fumehood audit --script > look.py",
            "fumehood audit --from look.json",
        ],
        if_stray="A backend's name needs no flag, and a --command goes in quotes.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a backend; `fumehood doctor` lists them")
    add("--command", metavar="TEMPLATE", help="any wrapper; {argv} is the guest's command line")
    add("--pid", type=int, help="a process of a running sandbox, which is only read")
    add("--container", metavar="NAME", help="a running Docker or podman container")
    add("--inside", action="store_true", help="the sandbox that this command runs in")
    add("--script", action="store_true", help="print one Python file to run in a sandbox")
    add("--from", dest="file", metavar="FILE", help="judge what that file printed; - is stdin")
    add(
        "--profile",
        choices=("default", "hardened"),
        default="default",
        help="default: the product as it comes. hardened: with its opt-in protections",
    )
    add("--claim", metavar="CLASS_OR_ENGINE", help="what the vendor says that it is")
    add("--source", metavar="REPO", help="the product's folder or git URL, for its engine's pin")
    add("--collector", metavar="ADDRESS", help="a `fumehood collector` that the guest may reach")
    add(
        "--meant",
        action="append",
        default=[],
        metavar="PATH",
        help="a folder or socket that is shared on purpose; may be repeated",
    )
    add("--show-identifiers", action="store_true", help="do not redact the host's identifiers")
    add("--trust-binary", action="store_true", help="run an engine not on PATH, for its version")
    add("--json", action="store_true", help="print JSON: a document, or a list of several")
    add("--out", metavar="DIR", help="where to save the results (default: fumehood-results)")
    arguments = parser.parse_intermixed_args(argv)
    starts = bool(arguments.names) or arguments.command is not None
    attaches = [each is not None for each in (arguments.pid, arguments.container, arguments.file)]
    if sum([starts, *attaches, arguments.inside, arguments.script]) != 1:
        parser.error(
            "give a backend's name or --command, or else one of --pid, --container, --inside, "
            "--script and --from"
        )
    from_within = arguments.inside or arguments.script or arguments.file is not None
    if from_within and arguments.collector is not None:
        parser.error("--collector needs a guest that fumehood starts from outside")
    if arguments.profile == "hardened" and not arguments.names:
        parser.error("only a named backend has a hardened profile")
    return arguments


def _backends(arguments: argparse.Namespace) -> "list[Backend]":
    """All are checked before any is started."""
    from fumehood.audit.auditor import check_auditable
    from fumehood.backends import registry
    from fumehood.backends.command import Command

    backends = [registry.load(name) for name in dict.fromkeys(arguments.names)]
    if arguments.command is not None:
        backends.append(Command(arguments.command))
    for backend in backends:
        check_auditable(backend)
        if reason := backend.missing():
            raise FumehoodError(f"cannot audit {backend.name}: {reason}")
    return backends


def _jobs(arguments: argparse.Namespace) -> "list[Callable[[], AuditDocument]]":
    """One for each audit that was asked for."""
    from functools import partial

    from fumehood.audit import inside
    from fumehood.audit.auditor import Auditor
    from fumehood.lab.collector import Collector
    from fumehood.lab.survey import paths_in

    backends = _backends(arguments)
    options = _options(arguments)
    if arguments.inside:
        return [lambda: inside.judge(inside.run_here(), options, "fumehood audit --inside")]
    if arguments.file is not None:
        command = f"fumehood audit --from {arguments.file}"
        return [lambda: inside.judge(inside.read(arguments.file), options, command)]
    collector = None if arguments.collector is None else Collector.connect(arguments.collector)
    auditor = Auditor(options, collector, arguments.trust_binary, _tell)
    if arguments.container is not None:
        return [partial(auditor.container, arguments.container)]
    if arguments.pid is not None:
        return [partial(auditor.attach, arguments.pid)]

    def start(backend: "Backend") -> "AuditDocument":
        with backend:
            return auditor.start(backend, arguments.profile, paths_in(arguments.command or ""))

    return [partial(start, backend) for backend in backends]


def _options(arguments: argparse.Namespace) -> "Options":
    from fumehood.audit.document import Options
    from fumehood.audit.runtime.recognition import parse_claim

    claim, pins = None if arguments.claim is None else parse_claim(arguments.claim), None
    if not all(path.strip() for path in arguments.meant):
        raise FumehoodError("--meant needs a path")
    if arguments.source is not None:
        from fumehood.pins.scan import scan

        _tell("finding the pins in the source")
        pins = scan(arguments.source).pins
    meant = tuple(map(os.path.abspath, arguments.meant))
    return Options(claim, pins, arguments.show_identifiers, meant)


def _show(audits: "list[AuditDocument]", *, as_json: bool, several: bool) -> None:
    if as_json:
        documents = ",\n".join(audit.to_json().rstrip() for audit in audits)
        print(f"[{documents}]" if several else documents)
    else:
        from rich.console import Console

        from fumehood.report.terminal.audit import audit_view
        from fumehood.report.terminal.audit_comparison import comparison_view

        console = Console()
        console.print(comparison_view(audits, console.width) if several else audit_view(audits[0]))


def _tell(text: str) -> None:
    tell(neutralise(text))
