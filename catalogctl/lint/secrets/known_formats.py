"""Finds credentials whose format rules.yaml lists: by their prefix, or by a marker in or around them."""

import base64
import re
from collections.abc import Iterator
from functools import cache

from catalogctl.lint.secrets.placeholders import is_example_password, is_placeholder, is_tutorial_token
from catalogctl.lint.secrets.randomness import looks_random
from catalogctl.lint.secrets.rules import MarkerRule, PrefixRule, load_rules
from catalogctl.lint.secrets.secret import SecretSpan

_LONGEST_TOKEN = 16384
# A credential may start this far before its marker, and end this far after it.
_BEFORE_MARKER, _AFTER_MARKER = 100, 600
_WORD_START = re.compile(r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2}))(?=([A-Za-z0-9][\w./]))", re.ASCII)
_BASE64_BEFORE = re.compile(r"[A-Za-z0-9+/]{20}[+/]")


def prefix_selector() -> str:
    """Returns an RE2 pattern for the words that start with any known prefix."""
    # Sorting lets RE2 share the beginnings of the alternatives.
    prefixes = sorted({re.escape(prefix) for rule in load_rules().prefixed for prefix in rule.prefixes.split()})
    return rf"(?:^|[^A-Za-z0-9]|%[0-9A-F]{{2}})(?:{'|'.join(prefixes)})[\w+/=.$%-]{{12,}}"


def find_prefixed(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    checked_to = start
    for word in _WORD_START.finditer(text, start, end):
        position = word.start()
        if position < checked_to:
            continue
        for prefix, rule in _rules_by_first_two_characters().get(word[1], ()):
            if not text.startswith(prefix, position):
                continue
            pattern = _compiled(f"(?:{rule.body})(?![A-Za-z0-9])")
            body = pattern.match(text, position + len(prefix), position + _LONGEST_TOKEN)
            if body and _is_real_token(text, position, body):
                checked_to = body.end()
                yield SecretSpan(position, body.end(), rule.kind)
                break
            if body:
                # Skipping all but the end of a rejected body keeps the scan of `sk-sk-sk-…` linear.
                checked_to = max(checked_to, body.end() - 256)


@cache
def _rules_by_first_two_characters() -> dict[str, list[tuple[str, PrefixRule]]]:
    """Returns each prefix with its rule, the longest prefix first."""
    pairs = [(prefix, rule) for rule in load_rules().prefixed for prefix in rule.prefixes.split()]
    index: dict[str, list[tuple[str, PrefixRule]]] = {}
    for prefix, rule in sorted(pairs, key=lambda pair: -len(pair[0])):
        index.setdefault(prefix[:2], []).append((prefix, rule))
    return index


def _is_real_token(text: str, start: int, body: re.Match[str]) -> bool:
    if is_tutorial_token(text[start : body.end()]) or _is_inside_base64(text, start, body.start()):
        return False
    # A prefix leaves little doubt, so the test is lenient, most of all for a short body, which may resemble a word.
    return looks_random(body[0], tolerance=0.85 if len(body[0]) < 20 else 0.7)


def _is_inside_base64(text: str, start: int, body_start: int) -> bool:
    """Returns whether the prefix occurs by chance: long base64, such as an image, holds every short one somewhere."""
    if not text[start:body_start].isalnum() or start < 21:
        return False
    before = text[start - 21 : start]
    return bool(_BASE64_BEFORE.fullmatch(before)) or (text.startswith(("+", "/"), start - 1) and body_start - start < 4)


def marker_selector() -> str:
    """Returns an RE2 pattern for all known markers."""
    return "|".join(rule.marker for rule in load_rules().marked)


def find_marked(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    for rule in load_rules().marked:
        if not _compiled(rule.marker).match(text, start, end):
            continue
        pattern = _compiled(f"(?<![A-Za-z0-9]){rule.pattern}(?![A-Za-z0-9])")
        position = max(0, start - _BEFORE_MARKER)
        # Matches that end before this marker belong to an earlier one.
        while (found := pattern.search(text, position, end + _AFTER_MARKER)) and found.end() <= start:
            position = found.end()
        if found and found.start() < end and _passes_check(found[1], rule):
            yield SecretSpan(*found.span(1), rule.kind)


def _passes_check(value: str, rule: MarkerRule) -> bool:
    if rule.check == "basic-auth":
        return _holds_password(value)
    if rule.check == "random-last-segment":
        value = value.rpartition("/")[2]
    return looks_random(value, tolerance=0.7)


def _holds_password(encoded: str) -> bool:
    try:
        user, colon, password = base64.b64decode(encoded + "==").decode("ascii").partition(":")
    except ValueError:
        return False
    if not colon or not (user + password).isprintable():
        return False
    if len(user) >= 20 and looks_random(user):
        return True
    return (
        len(password) >= 4 and password != user and not is_placeholder(password) and not is_example_password(password)
    )


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)
