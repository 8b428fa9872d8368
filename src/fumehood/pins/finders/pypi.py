"""Python's requirements and lock files. Two engines come whole in a package of their name."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from packaging.requirements import InvalidRequirement, Requirement

from fumehood.pins.text.match import File, PinMatch
from fumehood.pins.text.paths import base_name, suffix
from fumehood.pins.text.structured import entries, locked_packages, parse_json, parse_toml, table
from fumehood.pins.text.syntax import code_lines
from fumehood.results.pins import Role

_ENGINES = ("wasmtime", "deno")
_TOML_LOCK = re.compile(r"(uv|poetry|pdm)\.lock|pylock(\..+)?\.toml")
_TOML_MANIFESTS = ("pyproject.toml", "pipfile", "pixi.toml")
_SCRIPT_METADATA = re.compile(r"^# /// script\n((?:#.*\n){1,100}?)# ///$", re.MULTILINE)
_CONDA = re.compile(r"(environment|conda).*\.ya?ml")
_LISTS_REQUIREMENTS = re.compile(r"depend|require|constraint|^(dev-)?packages")
_FOR_DEVELOPERS = re.compile(
    r"(?<![a-z])(dev|develop\w*|tests?|testing|lint|docs|dependency-groups|build-system|envs)(?![a-z])"
)


def reads(path: str) -> bool:
    name = base_name(path)
    return (
        name in (*_TOML_MANIFESTS, "pipfile.lock", "setup.cfg")
        or suffix(path) in (".txt", ".in", ".pip", ".py")
        or bool(re.fullmatch(r"requirements.*\.lock", name))
        or bool(_TOML_LOCK.fullmatch(name) or _CONDA.fullmatch(name))
    )


def find(file: File) -> Iterator[PinMatch]:
    name = base_name(file.path)
    if _TOML_LOCK.fullmatch(name):
        ecosystem = "uv" if name == "uv.lock" else "pip"
        for package, version, _, line in locked_packages(file):
            for pin in _requirement(file, line, f"{package}=={version}", ""):
                yield replace(pin, ecosystem=ecosystem, locked=True)
    elif name == "pipfile.lock":
        yield from (replace(pin, locked=True) for pin in _tables(file, parse_json(file.text)))
    elif name in _TOML_MANIFESTS:
        yield from _tables(file, parse_toml(file.text))
    elif name == "setup.py":
        yield from _setup_py(file)
    elif suffix(name) == ".py":
        # A script may carry its own requirements, as TOML in a comment (PEP 723).
        for block in _SCRIPT_METADATA.findall(file.text)[:1]:
            for pin in _tables(file, parse_toml(re.sub(r"(?m)^# ?", "", block))):
                offset = file.text.find(pin.name, file.text.find(block))
                yield replace(pin, line=file.line_at(offset), ecosystem=None)
    else:
        yield from _lines(file)


def _requirement(file: File, line: int, text: str, place: str) -> Iterator[PinMatch]:
    """`place` is the names of the tables that it stands in."""
    if not text.strip().lower().startswith(_ENGINES):
        return
    try:
        wanted = Requirement(text.strip())
    except (InvalidRequirement, RecursionError):
        return
    engine, clauses = wanted.name.lower(), sorted(wanted.specifier, key=str, reverse=True)
    if engine not in _ENGINES:
        return
    role: Role | None = "test" if _FOR_DEVELOPERS.search(place) else None
    raw = ",".join(map(str, clauses)) or "*"
    pin = PinMatch(engine, file.path, line, engine, raw, "range", role, ecosystem="pip")
    exact = [c.version for c in clauses if c.operator in ("==", "===") and "*" not in c.version]
    if wanted.url:
        pin = replace(pin, raw="a URL", form="hidden", note="It is installed from a URL.")
    elif exact:
        # To pip, ==20 is 20.0.0 and no later patch.
        pin = replace(pin, raw=exact[0] + ".0" * (2 - exact[0].count(".")), form="value")
    if "override-dependencies" in place:
        pin = replace(pin, syntax="override", overrides=(file.path.rpartition("/")[0],))
    yield pin


def _tables(file: File, document: object) -> Iterator[PinMatch]:
    for keys, value in entries(document):
        place = " ".join(keys)
        is_lock = keys[:1] in (("default",), ("develop",))
        if not keys or not (is_lock or _LISTS_REQUIREMENTS.search(place)):
            continue
        if keys[-1].lower() in _ENGINES and not str(value).lower().startswith(_ENGINES):
            if isinstance(value, dict) or re.match(r"[\d*^~<>=!]", str(value)):
                yield from _keyed(file, keys, value)
        elif isinstance(value, str) and value.lower().startswith(_ENGINES):
            yield from _requirement(file, file.line_of(*keys, value), value, place)


def _keyed(file: File, keys: tuple[str, ...], value: object) -> Iterator[PinMatch]:
    """`wasmtime = "^20"` or `wasmtime = {version = "==20.0.0"}`, as Poetry and Pipenv write it."""
    wanted = str(table(value).get("version", "") if isinstance(value, dict) else value)
    line = file.line_of(*keys, wanted or keys[-1])
    exact = re.fullmatch(r"=*\s*(\d[\w.]*)", wanted)
    text = f"{keys[-1]}=={exact[1]}" if exact else keys[-1]
    for pin in _requirement(file, line, text, " ".join(keys)):
        if not wanted:
            yield replace(
                pin, raw="git or a path", form="hidden", note="It is no released package."
            )
        else:
            yield pin if exact else replace(pin, raw=wanted)


def _setup_py(file: File) -> Iterator[PinMatch]:
    """Any string in a list, since the lists reach `setup()` by many routes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            waiting: list[tuple[ast.AST, str, bool]] = [(ast.parse(file.text), "", False)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    while waiting:
        node, place, listed = waiting.pop()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            for text in node.value.splitlines():
                if re.search("[<>=]", text) or (listed and re.search("depend|req|deps", place)):
                    yield from _requirement(file, node.lineno, text, place)
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                name = getattr(key, "value", "")
                waiting.append((value, f"{place} {name if isinstance(name, str) else ''}", False))
        else:
            label = getattr(node.targets[0], "id", "") if isinstance(node, ast.Assign) else ""
            label = (node.arg or "") if isinstance(node, ast.keyword) else label
            is_list = isinstance(node, ast.List | ast.Tuple)
            waiting += [
                (n, f"{place} {label}".lower(), is_list) for n in ast.iter_child_nodes(node)
            ]


def _lines(file: File) -> Iterator[PinMatch]:
    """A requirements file of any name, setup.cfg, or conda's list."""
    name = base_name(file.path)
    is_conda = bool(_CONDA.fullmatch(name))
    section = key = ""
    for number, line in code_lines(file):
        text = re.split(r" +--hash| *\\$", line.strip())[0]
        if is_conda:
            text = re.sub(r"(?<=\w)=(\d[\d.]*\d)\S*", _conda_version, text.strip("- \"'"))
            text = text.rpartition("::")[2]
        elif name == "setup.cfg" and not line[0].isspace():
            section = text if text.startswith("[") else section
            key, _, text = text.partition("=")
        place = f"{section} {key}" if name == "setup.cfg" else name
        # A bare name in any other text file is only a word.
        is_list = is_conda or _LISTS_REQUIREMENTS.search(f"{file.path.lower()} {place}")
        if is_list or re.search("[<>=]", text):
            for pin in _requirement(file, number, text, place):
                yield replace(
                    pin,
                    ecosystem="conda" if is_conda else "pip",
                    indirect=_is_indirect(file, number),
                )


def _conda_version(match: re.Match[str]) -> str:
    return f"=={match[1]}" if match[1].count(".") > 1 else f"=={match[1]}.*"


def _is_indirect(file: File, number: int) -> bool:
    """pip-compile says below each package who asked for it. `-r` means the project did."""
    below = takewhile(lambda line: line.startswith(" "), file.lines[number : number + 100])
    said = " ".join((file.lines[number - 1], *below)).partition("# via")[2]
    return bool(said) and not re.search(r"-r |\((pyproject\.toml|setup\.\w+)\)", said)
