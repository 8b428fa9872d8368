"""`fumehood install`"""

from fumehood._base.terminal import neutralise
from fumehood.cli._parser import Parser
from fumehood.cli._streams import tell
from fumehood.packages.install import install, remove
from fumehood.sandbox.package_store import Index


def main(argv: list[str]) -> int:
    parser = Parser(
        "install",
        "Add pure Python wheels and their dependencies for WebAssembly guests, from the index that "
        "pip is configured with. None of their code runs on this machine.\n\n"
        "A guest sees a package only where its policy lists it, in `packages` or with --package.",
        examples=[
            "fumehood install sympy 'jinja2>=3.1'",
            "fumehood run --package sympy -c 'import sympy; print(sympy.prime(100))'",
        ],
    )
    parser.add_argument(
        "packages", nargs="*", metavar="PACKAGE", help="a requirement, or a .whl file"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--from", dest="folder", metavar="DIR", help="take wheels from this folder, not the index"
    )
    mode.add_argument("--remove", action="store_true", help="remove these packages instead")
    mode.add_argument("--list", action="store_true", help="print what is installed")
    flags = parser.parse_intermixed_args(argv)
    if flags.list == bool(flags.packages):
        parser.error("name at least one package, or give --list alone")
    if flags.remove:
        remove(flags.packages)
        return 0
    names = None if flags.list else install(flags.packages, flags.folder, _progress)
    index = Index.load()
    packages = index.packages if names is None else index.with_dependencies(names)
    for name, package in sorted(packages.items()):
        print(neutralise(f"{name}=={package.version}"))
    if names:
        _progress(f"To use: fumehood run {' '.join(f'--package {name}' for name in names)} FILE")
    return 0


def _progress(line: str) -> None:
    tell(neutralise(line))
