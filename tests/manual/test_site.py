"""The site that MkDocs builds has all that the pages have, and needs no other host."""

import shutil
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from docsite.commands import COMMANDS, parser_of
from tests.manual.pages import ROOT, name_of

pytest.importorskip("material")
PAGES = sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/commands.md"})
STRUCTURE = ("h1", "h2", "h3", "ul", "ol", "li", "table", "tr", "td", "pre", "code", "strong", "em")


class Html(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def outline(self):
        return Counter(tag for tag, _ in self.tags if tag in STRUCTURE)

    def words(self):
        return self.text.replace("¶", "").split()


def build(project, site):
    argv = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(argv, cwd=project, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    built = build(ROOT, folder)
    assert built.returncode == 0, built.stderr
    return folder


def article(path):
    text = path.read_text(encoding="utf-8")
    return Html(text[text.index("<article") : text.index("</article>")])


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_page_reads_as_it_does_in_the_repository(site, page):
    """MkDocs's Markdown is not CommonMark: for one thing, a list needs a blank line above it."""
    expected = Html(MarkdownIt("commonmark").enable("table").render(page.read_text("utf-8")))
    built = article(site / f"{page.stem}.html")
    assert built.outline() == expected.outline()
    assert built.words() == expected.words()


def test_each_link_leads_to_a_file_and_nothing_is_loaded_from_another_host(site):
    addresses = {
        (path.parent, tag, attributes[name])
        for path in set(site.rglob("*.html")) - {site / "404.html"}
        for tag, attributes in Html(path.read_text(encoding="utf-8")).tags
        for name in ("href", "src")
        if name in attributes
    }
    for folder, tag, address in addresses:
        url = urlsplit(address)
        assert tag == "a" if url.netloc else (folder / unquote(url.path)).exists(), address


def test_a_link_to_a_source_file_shows_that_file(site):
    assert "source/examples/code_mode.py.html" in (site / "tools.html").read_text("utf-8")
    source = (ROOT / "examples/code_mode.py").read_text("utf-8")
    assert source in article(site / "source/examples/code_mode.py.html").text


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_has_the_whole_of_each_commands_help(site, command):
    def letters(text):
        return "".join(filter(str.isalnum, text))

    section = article(site / "commands.html").text.partition(f"fumehood {command}¶")[2]
    parser = parser_of(command)
    assert letters(parser.description) in letters(section)
    for action in parser._actions[1:]:  # After --help.
        text = parser._get_formatter()._format_action(action)
        assert letters(text) in letters(section.partition("¶")[0])


def test_a_dead_link_or_a_page_outside_the_navigation_fails_the_build(tmp_path):
    shutil.copytree(ROOT / "docsite", tmp_path / "docsite")
    settings = (ROOT / "mkdocs.yml").read_text().partition("\nnav:")[0]
    (tmp_path / "mkdocs.yml").write_text(settings + "\nnav: [index.md]")
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "CONTRIBUTING.md", "SECURITY.md"):
        (tmp_path / name).touch()
    (tmp_path / "docs/new.md").write_text("[a](../gone.py) [b](../README.md#nowhere)")
    built = build(tmp_path, tmp_path / "site")
    warnings = built.stderr.partition("WARNING")[2]
    assert built.returncode != 0
    assert all(each in warnings for each in ("- new.md", "gone.py", "#nowhere")), built.stderr
