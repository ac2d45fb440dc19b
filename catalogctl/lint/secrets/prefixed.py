"""Credentials that are known by their prefix."""

import re
from collections.abc import Iterator
from functools import cache

from catalogctl.lint.secrets import stock
from catalogctl.lint.secrets.candidate import Candidate
from catalogctl.lint.secrets.randomness import looks_random
from catalogctl.lint.secrets.shapes import SHAPES, Shape

_LONGEST_TOKEN = 16384
# The claims of the token that JWT tutorials print begin {"sub":"1234567890".
_TUTORIAL_CLAIMS = ".eyJzdWIiOiIxMjM0NTY3ODkwI"

_BY_PREFIX = sorted(
    ((prefix, shape) for shape in SHAPES for prefix in shape.prefixes.split()), key=lambda x: -len(x[0])
)
# Sorted, so that RE2 shares the beginnings.
_PREFIXES = "|".join(sorted({re.escape(prefix) for prefix, _ in _BY_PREFIX}))
SELECTOR = rf"(?:^|[^A-Za-z0-9]|%[0-9A-F]{{2}})(?:{_PREFIXES})[\w+/=.$%-]{{12,}}"

_WORD_START = re.compile(r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2}))(?=([A-Za-z0-9][\w./]))", re.ASCII)
_BASE64_BEFORE = re.compile(r"[A-Za-z0-9+/]{20}[+/]")
_BY_START: dict[str, list[tuple[str, Shape]]] = {}
for _entry in _BY_PREFIX:
    _BY_START.setdefault(_entry[0][:2], []).append(_entry)


def find(text: str, start: int, end: int) -> Iterator[Candidate]:
    judged_to = start
    for word in _WORD_START.finditer(text, start, end):
        position = word.start()
        if position < judged_to:
            continue
        for prefix, shape in _BY_START.get(word[1], ()):
            if not text.startswith(prefix, position):
                continue
            body = _body(shape.body).match(text, position + len(prefix), position + _LONGEST_TOKEN)
            if body and _is_real(text, position, body, shape):
                judged_to = body.end()
                yield Candidate(position, body.end(), shape.kind)
                break
            if body:
                # Passing over all but the end of a refused body keeps `sk-sk-sk-…` linear.
                judged_to = max(judged_to, body.end() - 256)


def _is_real(text: str, start: int, body: re.Match[str], shape: Shape) -> bool:
    value = text[start : body.end()]
    if _TUTORIAL_CLAIMS in value or _is_chance(text, start, body.start()):
        return False
    # After a prefix, little doubt is left; a short body needs the most allowance for chance.
    if not looks_random(body[0], tolerance=0.85 if len(body[0]) < 20 else 0.7):
        return False
    return not shape.detector or stock.confirms(shape.detector, value)


def _is_chance(text: str, start: int, body_start: int) -> bool:
    """Long base64, such as an image, holds every short prefix somewhere."""
    if not text[start:body_start].isalnum() or start < 21:
        return False
    before = text[start - 21 : start]
    return bool(_BASE64_BEFORE.fullmatch(before)) or (text.startswith(("+", "/"), start - 1) and body_start - start < 4)


@cache
def _body(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern})(?![A-Za-z0-9])", re.ASCII)
