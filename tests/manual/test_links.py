"""Every relative link leads to a file, and to a heading in it."""

import itertools
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.manual.pages import EVERY_PAGE, MANUAL, ROOT, inline, name_of, tokens


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for opening, heading in itertools.pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links(page):
    """The file and the anchor of each relative link and image."""
    for token in inline(page, "link_open", "image"):
        url = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not url.scheme:
            yield (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


@pytest.mark.parametrize("page", EVERY_PAGE, ids=name_of)
def test_each_link_resolves(page):
    assert [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert {page.resolve() for page in MANUAL if page != readme} <= dict(links(readme)).keys()
