"""The manual's pages, parsed as GitHub parses them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass
class Block:
    language: str
    marks: dict  # The words after the language, which are not rendered.
    text: str
    line: int


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page):
    for token in tokens(page):
        if token.type == "fence":
            language, *marks = token.info.split() or [""]
            yield Block(language, dict(mark.partition("=")[::2] for mark in marks), token.content, token.map[0] + 1)
