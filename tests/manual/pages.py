"""Reads the project's Markdown. CONTRIBUTING.md explains the comments that mark a block."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EVERY_PAGE = sorted({*MANUAL, *ROOT.glob("*.md")})
RUNNABLE = ("sh", "python")
_MARK = re.compile(r"<!-- (file|needs|not run): (.+) -->")


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    file: str | None
    needs: list[str]
    not_run: str | None
    sample: str
    """The `text` block that follows with nothing between, which shows what this one prints."""


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page, *kinds):
    """The links, code spans and the like in a page's paragraphs, headings and tables."""
    return [child for each in tokens(page) for child in each.children or () if child.type in kinds]


def blocks(page):
    every = tokens(page)
    for before, token, after in zip([None, *every], every, [*every[1:], None], strict=False):
        if token.type != "fence":
            continue
        marks = dict(_MARK.findall(before.content) if before else ())
        is_sample = after and after.type == "fence" and after.info == "text"
        yield Block(
            line=token.map[0] + 1,
            language=token.info,
            text=token.content,
            file=marks.get("file"),
            needs=marks["needs"].split(", ") if "needs" in marks else [],
            not_run=marks.get("not run"),
            sample=after.content if is_sample else "",
        )


def name_of(page):
    return page.name
