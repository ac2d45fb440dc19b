"""Every relative link leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, inline, name_of, tokens


def anchors(page):
    seen = Counter()
    for opening, content in pairwise(tokens(page)):
        if opening.type == "heading_open":
            title = "".join(child.content for child in content.children if child.type in ("text", "code_inline"))
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def links(page):
    for token in [*tokens(page), *inline(page)]:
        if token.type.startswith("html_"):
            yield from re.findall(r'(?:href|src|srcset)="([^"]+)"', token.content)
        elif target := token.attrGet("href") or token.attrGet("src"):
            yield target


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_the_contents_name_every_page():
    docs = ROOT / "docs"
    assert {docs / link for link in links(docs / "README.md")} == set(docs.glob("*/*.md"))


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text('# A `b`, c\n\n[1](#a-b-c) [2](a.md#d) ![3](e.svg) `[4](f.md)` <img src="g.png">\n')
    assert list(broken_links(page)) == ["a.md#d", "e.svg", "g.png"]
