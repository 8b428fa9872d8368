"""MkDocs hooks. The pages are written to be read in the repository, and these fit them to a site.

A link that leaves `docs/` would lead nowhere there. So each file or folder that is linked to
becomes a page, and the link is pointed at that. The site then needs no repository's address.
"""

import posixpath
import re
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # MkDocs loads this file by its path, outside its package.

from docsite import commands  # noqa: E402

_DOCS = ROOT / "docs"
_TOP_PAGES = {
    "index.md": ROOT / "README.md",
    "contributing.md": ROOT / "CONTRIBUTING.md",
    "reporting.md": ROOT / "SECURITY.md",
}
_COMMANDS_MARK = "<!-- docsite/commands.py writes the rest -->"
_LINK = re.compile(r"(?<=\]\()[^()\s#:]+(?=[#)])")  # A relative link's path, up to its anchor.


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for uri, path in _TOP_PAGES.items():
        files.append(File.generated(config, uri, content=path.read_text(encoding="utf-8")))
    linked = {
        target
        for page in files.documentation_pages()
        for link in _LINK.findall(page.content_string)
        if (target := _target(page.src_uri, link)) and _uri(target).startswith("source/")
    }
    for path in linked | {each for folder in linked for each in _below(folder)}:
        content, inclusion = _source_page(path), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, _uri(path), content=content, inclusion=inclusion))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    uri = page.file.src_uri
    if uri.startswith("source/"):
        return markdown

    def point(link: re.Match[str]) -> str:
        target = _target(uri, link[0])
        return _uri(target) if target else link[0]  # MkDocs reports one that leads nowhere.

    markdown = _LINK.sub(point, markdown)
    if _COMMANDS_MARK in markdown:
        return markdown.partition(_COMMANDS_MARK)[0] + commands.reference()
    return markdown


def _target(page_uri: str, link: str) -> Path | None:
    path = (_TOP_PAGES.get(page_uri, _DOCS / page_uri).parent / link).resolve()
    return path if path.exists() and path.is_relative_to(ROOT) else None


def _uri(path: Path) -> str:
    """Where a file or folder of the repository stands in the site."""
    for uri, top_page in _TOP_PAGES.items():
        if path == top_page:
            return uri
    if path.is_relative_to(_DOCS):
        return path.relative_to(_DOCS).as_posix()
    # MkDocs leaves out names that start with a dot.
    return f"source/{path.relative_to(ROOT).as_posix()}.md".replace("/.", "/dot-")


def _below(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )


def _source_page(path: Path) -> str:
    head = f"---\nsearch:\n  exclude: true\n---\n\n# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        here = posixpath.dirname(_uri(path))
        return head + "".join(
            f"- [`{each.relative_to(path)}`]({posixpath.relpath(_uri(each), here)})\n"
            for each in _below(path)
        )
    fence = "`" * 8  # Longer than any that the file holds.
    language = {".py": "python", ".toml": "toml", ".yml": "yaml"}.get(path.suffix, "text")
    return f"{head}{fence}{language}\n{path.read_text(encoding='utf-8')}{fence}\n"
