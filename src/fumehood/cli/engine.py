"""`fumehood engine`: how stale a version of an engine is."""

import sys

from fumehood._base.errors import FumehoodError
from fumehood.cli._parser import Parser
from fumehood.engines.catalog import ENGINES, Engine, find_engine
from fumehood.engines.dates import parse_as_of
from fumehood.engines.lookup import Knowledge
from fumehood.engines.packages import Package, installed_package
from fumehood.engines.versions import parse_version
from fumehood.results.engine import EngineDocument


def main(argv: list[str]) -> int:
    parser = Parser(
        "engine",
        "Say how old a version of an engine is, how many releases it is behind, and which "
        "advisories apply to it. Works offline; `fumehood refresh` updates the data.\n\n"
        "For a distribution's package, give its version or the word `installed`, and its "
        "backports are read from the changelog on this machine.",
        examples=[
            "fumehood engine firecracker 1.15.0",
            "fumehood engine cloud-hypervisor v44.0 --as-of 2026-05-21 --json",
            "fumehood engine runc installed",
        ],
    )
    parser.add_argument("name", metavar="NAME", help=f"one of {', '.join(ENGINES)}")
    parser.add_argument("version", metavar="VERSION", help="a version, or `installed`")
    parser.add_argument("--as-of", metavar="DATE", help="know nothing later than this day (UTC)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_args(argv)

    engine = find_engine(arguments.name)
    knowledge = Knowledge(engine, parse_as_of(arguments.as_of))
    version, package = _with_package(engine, arguments.version)
    build = knowledge.assess(version, package=package)
    if arguments.json:
        sys.stdout.write(EngineDocument(**dict(build)).to_json())
    else:
        from rich.console import Console

        from fumehood.report.terminal.engine import build_view

        Console().print(build_view(build))
    return 0


def _with_package(engine: Engine, version: str) -> tuple[str, Package | None]:
    """A bare version means upstream's release, whatever this machine has installed."""
    if version.lower() == "installed":
        package = installed_package(engine)
        if package is None:
            raise FumehoodError(f"no package of {engine.title} is installed. Give a version.")
        return package.version, package
    if parse_version(version).origin == "upstream":
        return version, None
    package = installed_package(engine)
    return version, package and package.at(version.strip())
