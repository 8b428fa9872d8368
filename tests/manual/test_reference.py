"""The reference pages say what the source and the published results say."""

import ast
import functools
import json
import re

import pytest

from tests.manual.pages import ROOT

SOURCE = ROOT / "src/fumehood"
# These run inside a sandbox, so the variables that they read are not the caller's.
GUEST_PROGRAMS = ("lab/guests", "audit/guests")
READERS = re.compile(r"(^|\.)(environ\.(get|pop|setdefault)|getenv|setting|_search_path)$")
VARIABLE = re.compile(r"[A-Za-z][A-Za-z0-9_]+")


@functools.cache
def trees():
    files = [*SOURCE.rglob("*.py"), *ROOT.glob("guests/python/**/*.py")]
    return {path: ast.parse(path.read_bytes()) for path in files if "_built" not in path.parts}


def texts(node):
    """Each string below a node. In an f-string an ellipsis stands for each field."""
    for each in ast.walk(node):
        if isinstance(each, ast.Constant) and isinstance(each.value, str):
            yield each.value
        elif isinstance(each, ast.JoinedStr):
            yield "".join(
                part.value if isinstance(part, ast.Constant) else "…" for part in each.values
            )


@functools.cache
def every_text():
    return {text for tree in trees().values() for text in texts(tree)}


def rows(page):
    """The cells of each row of a page's tables."""
    lines = (ROOT / "docs" / page).read_text(encoding="utf-8").splitlines()
    return [line.split("|")[1:-1] for line in lines if line.startswith("| ")]


def spans(cell):
    return re.findall(r"`(.+?)`", cell)


def variables_read(tree):
    """Those named in a read of the environment: directly, by a constant, or by a loop's name."""
    bound = {}
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant() | ast.Tuple() as value):
                bound.setdefault(name, set()).update(texts(value))
            case ast.For(ast.Name(name), ast.Tuple() as value):
                bound.setdefault(name, set()).update(filter(str.isupper, texts(value)))
    for node in ast.walk(tree):
        match node:
            case ast.Call(reader, [key, *_]) if READERS.search(ast.unparse(reader)):
                pass
            case ast.Call(ast.Name("map"), [reader, key]) if READERS.search(ast.unparse(reader)):
                pass
            case ast.Subscript(ast.Attribute(attr="environ"), key):
                pass
            case _:
                continue
        names = bound.get(key.id, ()) if isinstance(key, ast.Name) else texts(key)
        yield from filter(VARIABLE.fullmatch, names)


def test_each_way_of_reading_a_variable_is_found():
    program = """
D = "DD"
ES = ("E1", "E2")
os.environ.get("AA"), os.environ["BB"], os.getenv("CC"), os.environ.pop(D), map(os.environ.get, ES)
for name in ("FF",): os.environ.get(name)
options.get("GG")
"""
    assert set(variables_read(ast.parse(program))) == {"AA", "BB", "CC", "DD", "E1", "E2", "FF"}


def test_the_environment_page_has_every_variable_and_only_real_ones():
    page = rows("environment.md")
    listed = {name for row in page for name in spans(row[0])}
    mentioned = {name for row in page for cell in row for name in spans(cell)}
    read = {
        name
        for path, tree in trees().items()
        if path.is_relative_to(SOURCE) and not any(each in str(path) for each in GUEST_PROGRAMS)
        for name in variables_read(tree)
    }
    ours = {name for text in every_text() for name in re.findall(r"\bFUMEHOOD_\w+", text)}
    assert (read | ours) - mentioned == set()
    assert listed - read - ours == set()


@pytest.mark.parametrize(
    "message", [message for row in rows("troubleshooting.md") for message in spans(row[0])]
)
def test_each_message_in_troubleshooting_is_one_that_the_source_has(message):
    words = message.strip("… ")
    assert any(words in text for text in every_text())


def test_each_failure_in_the_comparison_is_in_the_published_results():
    published = json.loads((ROOT / "docs/results.json").read_bytes())["results"]
    failed = {
        (each["backend"], each["probe"])
        for each in published
        if (each["profile"], each["verdict"]) == ("default", "fail")
    }
    named = {
        (backend, probe)
        for row in rows("comparison.md")
        for backend in spans(row[0])
        for probe in spans(row[-1])
    }
    assert named
    assert named - failed == set()
