"""Puts users' text into Markdown, so that it stays text and does not fill the page."""

import re

from catalogctl.cli.terminal import escape_ci_commands, visible
from catalogctl.model.counts_and_lists import counted

_LONGEST_TEXT = 4_000


def markdown_code(text: str) -> str:
    text = escape_ci_commands(visible(shortened(text)))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def shortened(text: str) -> str:
    extra = len(text) - _LONGEST_TEXT
    return f"{text[:_LONGEST_TEXT]}… ({counted(extra, 'more character')})" if extra > 0 else text
